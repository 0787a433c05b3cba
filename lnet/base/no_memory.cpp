#include <ulnet/support/no_memory.hpp>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace ulnet {
namespace {

// The heap is the process's, so its nodes share one reserve. The blocks are never touched.
struct Reserve {
  static constexpr std::size_t block_bytes = 1 << 20;

  ~Reserve() {
    for (auto& block : blocks) std::free(block.exchange(nullptr));
  }

  std::array<std::atomic<void*>, 16> blocks{};
  std::atomic<bool> is_full{false};
} reserve;

}  // namespace

void spend_reserve() {
  reserve.is_full = false;
  for (auto& block : reserve.blocks) {
    if (void* taken = block.exchange(nullptr)) return std::free(taken);
  }
  std::fputs("ulnet: out of memory, and the reserve for the node's own records is spent\n", stderr);
  std::abort();
}

void refill_reserve() {
  if (reserve.is_full.load(std::memory_order_relaxed) || reserve.is_full.exchange(true)) return;
  for (auto& block : reserve.blocks) {
    if (block == nullptr) std::free(block.exchange(std::malloc(Reserve::block_bytes)));
    if (block == nullptr) reserve.is_full = false;
  }
}

}  // namespace ulnet
