// Sets of transfer slots.
#pragma once

#include <bit>

#include "lnd_shm/ring/layout.hpp"

namespace ulnet::shm {

constexpr SlotMask bit_of(unsigned slot) { return SlotMask{1} << slot; }

template <class Visit>
void for_each_slot(SlotMask slots, Visit visit) {
  for (; slots != 0; slots &= slots - 1) visit(static_cast<unsigned>(std::countr_zero(slots)));
}

// The slot with the lowest ticket, of a set that is not empty.
template <class Transfers>
unsigned oldest_of(SlotMask slots, const Transfers& transfers) {
  unsigned oldest = std::countr_zero(slots);
  for_each_slot(slots, [&](unsigned slot) {
    if (transfers[slot].ticket < transfers[oldest].ticket) oldest = slot;
  });
  return oldest;
}

}  // namespace ulnet::shm
