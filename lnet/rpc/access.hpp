// RPC's checks of the application's bulk memory, which may be a mapping of a file that was cut
// short. The kernel reports such memory to a driver, but the CPU would raise a signal.
#pragma once

#include <algorithm>

#include <ulnet/memory.hpp>
#include <ulnet/support/accessible.hpp>

namespace ulnet::rpc {

// Before a checksum reads them. It costs a system call for each fragment.
inline bool can_read_all(std::span<const Fragment> fragments) {
  return std::all_of(fragments.begin(), fragments.end(), [](const Fragment& each) {
    return can_read({static_cast<const std::byte*>(each.data), each.size});
  });
}

// A driver copies a short message with the CPU, and the last piece of bulk is often short. No
// fragment is empty.
inline bool can_use_end(std::span<const Fragment> fragments, bool writes) {
  if (fragments.empty()) return true;
  const std::span last_byte{
      static_cast<std::byte*>(fragments.back().data) + fragments.back().size - 1, 1};
  return writes ? can_write(last_byte) : can_read(last_byte);
}

}  // namespace ulnet::rpc
