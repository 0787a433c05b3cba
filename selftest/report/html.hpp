#pragma once

#include <span>
#include <string>

#include "selftest/report/results.hpp"

namespace ulnet::selftest {

// One page that has no script and loads nothing. The charts take the runs of all the results.
std::string to_html(std::span<const Results> all);

}  // namespace ulnet::selftest
