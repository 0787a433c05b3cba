#include "lnd_rdma/verbs/send_slots.hpp"

#include <algorithm>

#include "lnd_rdma/verbs/receive_queue.hpp"

namespace ulnet::rdma {

Result<void> SendSlots::grow() {
  constexpr std::size_t first_chunk_bytes = 256 << 10;
  const std::size_t size = std::clamp(size_bytes_, first_chunk_bytes, Pages::huge_page_bytes);
  auto chunk = device_.allocate(size, IBV_ACCESS_LOCAL_WRITE | lasting_access);
  if (!chunk) return chunk.error();
  const PinnedMemory& memory = chunks_.emplace_back(std::move(*chunk));
  size_bytes_ += size;
  for (std::size_t index = size / frame_stride_bytes; index-- != 0;) {
    give(slots_.emplace_back(
        SendSlot{memory.pages.data() + index * frame_stride_bytes, memory.region->lkey}));
  }
  return {};
}

}  // namespace ulnet::rdma
