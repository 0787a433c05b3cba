#pragma once

#include <string>

#include "selftest/report/results.hpp"

namespace ulnet::selftest {

// How to read a cell that change_text() made.
inline constexpr std::string_view change_legend =
    "Changes are in per cent, with their 95% confidence interval. ~ is no difference of 5% or "
    "more; an inconclusive interval is too wide to tell.";

// "Ran on ...", with the stamp_text() of the results if they have one.
std::string place_and_time(const std::string& where, const std::string& stamp);

// For a terminal.
std::string to_text(const Results& results);

}  // namespace ulnet::selftest
