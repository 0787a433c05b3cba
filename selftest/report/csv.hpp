#pragma once

#include <span>
#include <string>

#include "selftest/report/results.hpp"

namespace ulnet::selftest {

// One table with the same columns for every kind of result; `record` says what a row is.
std::string to_csv(std::span<const Results> all);

}  // namespace ulnet::selftest
