// Whether the CPU may touch an application's memory. The library sets no signal handler, so code
// that copies such memory itself asks first. Each call is a system call, and faults the pages in.
//
// The answer is only of the moment, and before Linux 5.14 it is always yes.
#pragma once

#include <cstddef>
#include <span>

namespace ulnet {

#pragma GCC visibility push(default)

bool can_read(std::span<const std::byte> bytes);
bool can_write(std::span<std::byte> bytes);

#pragma GCC visibility pop

}  // namespace ulnet
