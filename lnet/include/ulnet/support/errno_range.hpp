#pragma once

#include <ulnet/result.hpp>

namespace ulnet {

inline constexpr int largest_errno = 4095;

// The code with the very same value, or io_error for a number that is no errno.
inline Errc exact_errc(int errno_value) {
  return errno_value > 0 && errno_value <= largest_errno ? Errc{errno_value} : Errc::io_error;
}

}  // namespace ulnet
