// Text for setup and admin paths: fmt support for ulnet's types, and errors with a message.
#pragma once

#include <fmt/format.h>

#include <string>
#include <system_error>
#include <type_traits>
#include <utility>

#include <ulnet/nid.hpp>
#include <ulnet/result.hpp>

namespace ulnet {

template <class... Args>
Error fail(Errc code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

inline std::string errno_text(int errno_value) {
  return std::generic_category().message(errno_value);
}

// The message ends in ": " and the errno's text.
template <class... Args>
Error fail_errno(int errno_value, fmt::format_string<Args...> format, Args&&... args) {
  return {errc_from_errno(errno_value),
          fmt::format(format, std::forward<Args>(args)...) + ": " + errno_text(errno_value)};
}

template <class T>
struct FormatAsString : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    const std::string text{to_string(value)};
    return fmt::formatter<fmt::string_view>::format(fmt::string_view{text}, context);
  }
};

}  // namespace ulnet

template <>
struct fmt::formatter<ulnet::Errc> : ulnet::FormatAsString<ulnet::Errc> {};
template <>
struct fmt::formatter<ulnet::Net> : ulnet::FormatAsString<ulnet::Net> {};
template <>
struct fmt::formatter<ulnet::Nid> : ulnet::FormatAsString<ulnet::Nid> {};
template <>
struct fmt::formatter<ulnet::ProcessId> : ulnet::FormatAsString<ulnet::ProcessId> {};

#if FMT_VERSION >= 110000
#include <fmt/ranges.h>  // From fmt 11 on, fmt::join is here.
#endif
