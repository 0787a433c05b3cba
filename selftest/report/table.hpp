// Rows of words, which text and HTML both show, and the words for numbers.
#pragma once

#include <string>
#include <vector>

#include "selftest/report/results.hpp"

namespace ulnet::selftest {

// The first row is the heading. A shorter row's last cell spans the remaining columns.
using Table = std::vector<std::vector<std::string>>;

// Aligned in columns.
std::string to_text(const Table& table);
// Without the control characters with which a peer's text could drive a terminal.
std::string printable(std::string text);

std::string number_text(double value);  // At least three digits of it: "12,345", "1.23".
std::string size_text(std::uint64_t bytes);
std::string bandwidth_text(double bytes_per_s);
std::string change_text(const Change& change);
std::string workload_text(const Workload& workload);

Table cpu_table(const RunResult& run);
Table node_table(const RunResult& run);
Table contest_table(const Comparison& comparison);
Table technique_table(const Comparison& comparison);
Table limit_table(const Comparison& comparison);
Table sweep_table(const std::vector<RunResult>& runs);
Table router_table(const Survey& survey);
// For a config file.
std::vector<std::string> threshold_lines(const Comparison& comparison);

}  // namespace ulnet::selftest
