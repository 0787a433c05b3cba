// Words as people type them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/result.hpp>

namespace ulnet::config {

inline constexpr std::string_view blanks = " \t\n";

std::string_view trim(std::string_view text);

// Cuts at any of the separators outside () and []. Pieces are trimmed, and empty ones left out.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

// Whether the word is one of a list that is separated by spaces.
bool is_one_of(std::string_view word, std::string_view list);

// Keys are compared in this form: lower case, with '_' for each run of '-', '_' and spaces.
std::string key_form(std::string_view key);

// "; did you mean 'WORD'?", or nothing if no known word is near.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& known);

std::optional<bool> parse_boolean(std::string_view text);

// Decimal or 0x. A range of 0 to 1 also takes booleans. The error names the key.
Result<std::int64_t> parse_integer(std::string_view key, std::string_view text, std::int64_t min,
                                   std::int64_t max);

}  // namespace ulnet::config
