#pragma once

#include <ulnet/result.hpp>

namespace ulnet::selftest {

inline constexpr int exit_success = 0;
inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;

inline int exit_status_of(Errc code) {
  return code == Errc::ok                 ? exit_success
         : code == Errc::invalid_argument ? exit_usage
                                          : exit_failure;
}

}  // namespace ulnet::selftest
