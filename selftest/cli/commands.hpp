// Each returns the exit status.
#pragma once

#include "selftest/cli/options.hpp"

namespace ulnet::selftest {

int run_command(const Options& options);
int compare_command(const Options& options);
int techniques_command(const Options& options);
int serve_command(const Options& options);
int survey_command(const Options& options);
int report_command(const Options& options);
int diff_command(const Options& options);

}  // namespace ulnet::selftest
