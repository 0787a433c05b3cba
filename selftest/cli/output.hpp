// What the commands print.
#pragma once

#include <string>

#include "selftest/cli/options.hpp"

namespace ulnet::selftest {

// Prints the error, and returns the exit status: wrong usage for an invalid argument.
int complain(const Error& error);

// Before a measurement, so that it is not lost to a wrong name.
Result<void> check_outputs(const Options& options);

// Prints and saves. Returns the exit status: failure if that fails.
int publish(const Options& options, std::span<const Results> all);
// For new results, which it dates. It also fails if they have problems.
int present(const Options& options, Results results);
// Returns the exit status.
int complain_of(const std::vector<std::string>& problems);

// One line on the standard error, if that is a terminal. It is gone once this is.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(const std::string& label, double fraction);
  void clear();

 private:
  bool shown_ = false;
};

}  // namespace ulnet::selftest
