// Small pieces of parsing that NIDs, patterns and tunables share.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace ulnet {

// The whole text must be a number that fits T.
template <class T>
std::optional<T> parse_number(std::string_view text, int base = 10) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

template <class T>
std::optional<T> parse_decimal_or_hex(std::string_view text) {
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  return hex ? parse_number<T>(text.substr(2), 16) : parse_number<T>(text);
}

inline std::string to_lower(std::string_view text) {
  std::string lower{text};
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace ulnet
