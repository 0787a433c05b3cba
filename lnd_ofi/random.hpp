#pragma once

#include <sys/random.h>

#include <cstdint>

namespace ulnet::ofi {

// A number that no peer can guess from the others that it has seen. Never 0.
inline std::uint64_t random_secret() {
  std::uint64_t value = 0;
  while (::getrandom(&value, sizeof value, 0) != sizeof value || value == 0) continue;
  return value;
}

}  // namespace ulnet::ofi
