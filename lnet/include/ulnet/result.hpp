// Errors as values. Setup and admin calls explain themselves in text; the data path returns a
// bare code.
#pragma once

#include <cassert>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace ulnet {

#pragma GCC visibility push(default)

// Each value is the Linux errno of the same meaning. It also holds any errno that has no name here:
// `Errc{ENOSPC}`. Later releases may add names.
enum class Errc : int {
  ok = 0,
  not_permitted = 1,
  not_found = 2,
  io_error = 5,
  no_memory = 12,
  permission_denied = 13,
  bad_address = 14,
  busy = 16,
  exists = 17,
  no_device = 19,
  invalid_argument = 22,
  limit_reached = 24,
  no_service = 49,
  no_match = 61,
  protocol_error = 71,
  truncated = 74,
  corrupt = 84,
  too_large = 90,
  not_supported = 95,
  address_in_use = 98,
  network_down = 100,
  no_route = 101,
  connection_lost = 104,
  shut_down = 108,
  timed_out = 110,
  connection_refused = 111,
  unreachable = 113,
  cancelled = 125,
};

std::string_view to_string(Errc code);

// For the errno of a system call. One that means the same as a named code becomes that code, as
// EPIPE becomes connection_lost; any other keeps its value. What is no errno gives io_error.
Errc errc_from_errno(int errno_value);

struct Error {
  Errc code = Errc::ok;
  std::string detail;  // Empty on the data path.
  // The code is the one that a service's handler gave to Request::fail(). Otherwise it comes from
  // the library or the network.
  bool from_handler = false;

  std::string message() const { return detail.empty() ? std::string{to_string(code)} : detail; }
};

template <class T = void>
class [[nodiscard]] Result {
 public:
  template <class U = T>
  requires(std::is_convertible_v<U&&, T> && !std::is_same_v<std::decay_t<U>, Errc> &&
           !std::is_same_v<std::decay_t<U>, Error> && !std::is_same_v<std::decay_t<U>, Result>)
      Result(U&& value)  // NOLINT(bugprone-forwarding-reference-overload)
      : value_(std::forward<U>(value)) {}
  Result(Error error) : error_(std::move(error)) { assert(error_.code != Errc::ok); }
  Result(Errc code) : error_{code, {}} { assert(code != Errc::ok); }

  explicit operator bool() const { return value_.has_value(); }
  Errc code() const { return error_.code; }
  const Error& error() const { return error_; }

  // Only for a result that holds a value.
  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T&& operator*() && { return *std::move(value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  std::optional<T> value_;
  Error error_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}
  Result(Errc code) : error_{code, {}} {}

  explicit operator bool() const { return error_.code == Errc::ok; }
  Errc code() const { return error_.code; }
  const Error& error() const { return error_; }

 private:
  Error error_;
};

#pragma GCC visibility pop

}  // namespace ulnet
