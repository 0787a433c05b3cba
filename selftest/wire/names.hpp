// The words for an enum in flags and JSON. The enum counts from 0, and its namespace has a
// function `names_of(Enum)` that returns them in order.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace ulnet::selftest {

template <class Enum>
constexpr std::string_view name_of(Enum value) {
  return names_of(value)[static_cast<std::size_t>(value)];
}

template <class Enum>
constexpr std::optional<Enum> from_name(std::string_view name) {
  const auto names = names_of(Enum{});
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (names[index] == name) return static_cast<Enum>(index);
  }
  return std::nullopt;
}

}  // namespace ulnet::selftest
