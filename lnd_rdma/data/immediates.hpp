// Posts sends whose payload fits their frame: inline, chained, copied, or beside other tiny ones.
#pragma once

#include "lnd_rdma/data/transmitter.hpp"

namespace ulnet::rdma {

// Appends the pieces of `payload` to `count` gather entries, and merges those that adjoin.
// `entry_of(piece, entry)` may refuse a piece. Returns the bytes that found a place.
template <class EntryOf>
[[gnu::always_inline]] inline std::uint32_t gather(const lnd::Payload& payload, ibv_sge* entries,
                                                   unsigned& count, unsigned max_count,
                                                   EntryOf entry_of) {
  std::uint32_t size = 0;
  for (const auto piece : payload) {
    ibv_sge entry{address_of(piece.data()), static_cast<std::uint32_t>(piece.size()), 0};
    if (!entry_of(piece, entry)) break;
    ibv_sge* const last = size != 0 ? &entries[count - 1] : nullptr;
    if (last != nullptr && last->lkey == entry.lkey && last->addr + last->length == entry.addr) {
      last->length += entry.length;
    } else if (count == max_count) {
      break;
    } else {
      entries[count++] = entry;
    }
    size += entry.length;
  }
  return size;
}

// An `entry_of` for memory in the node's regions.
class InRegions {
 public:
  InRegions(RegionView& regions, bool& unregistered) : regions_(regions), missing_(unregistered) {
    regions.refresh();
  }
  [[gnu::always_inline]] bool operator()(Bytes piece, ibv_sge& entry) const {
    const RegionKey* region = regions_.find(piece);
    if (region == nullptr) return !(missing_ = true);
    entry.addr += region->shift;
    entry.lkey = region->lkey;
    return true;
  }

 private:
  RegionView& regions_;
  bool& missing_;
};

bool can_chain(Transmitter& out, const lnd::Payload& payload);
// Posts `send` in one frame, and with it the tiny ones at the front of `later` if it is tiny too.
// There must be a credit, and room for one request.
[[gnu::flatten]] void post_immediate(Transmitter& out, lnd::Send& send, Queue<lnd::Send>& later);

}  // namespace ulnet::rdma
