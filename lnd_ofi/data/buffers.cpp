#include "lnd_ofi/data/buffers.hpp"

namespace ulnet::ofi {
namespace {

constexpr std::size_t frames_per_slab = 32, max_receive_buffers = 128;

Pages map_or_throw(std::size_t size_bytes) {
  auto pages = Pages::map(size_bytes);
  if (!pages) throw std::bad_alloc{};
  return *std::move(pages);
}

}  // namespace

Slab::Slab(std::size_t frames) : pages(map_or_throw(frames * stride_bytes)) {}

void FramePool::grow() {
  Slab& slab = slabs_.emplace_back(frames_per_slab);
  for (std::size_t i = 0; i < frames_per_slab; ++i) {
    free_.push_back(frames_.emplace_back(slab, slab.frame(i)));
  }
}

ReceiveBuffers::ReceiveBuffers(const Provider& provider)
    : frame_bytes_(provider.frame_bytes),
      count_(std::min(max_receive_buffers, provider.info->rx_attr->size)),
      slab_(count_) {
  for (std::size_t i = 0; i < count_; ++i) buffers_.emplace_back(slab_.frame(i));
  spent_.reserve(count_);
}

Result<void> ReceiveBuffers::post_all(Fabric& fabric) {
  if (auto registered = slab_.register_with(fabric); !registered) return registered;
  spent_.clear();
  for (Buffer& each : buffers_) give_back(each);
  post_spent(fabric);
  return {};
}

void ReceiveBuffers::post_spent(Fabric& fabric) {
  void* descriptor = slab_.registration.descriptor();
  while (!spent_.empty() && fi_recv(fabric.endpoint(), spent_.back()->data, frame_bytes_,
                                    descriptor, FI_ADDR_UNSPEC, &spent_.back()->context) == 0) {
    spent_.pop_back();
  }
}

Pages StagingPool::take() {
  if (spare_.empty()) return map_or_throw(max_message_bytes);
  Pages pages = std::move(spare_.back());
  spare_.pop_back();
  return pages;
}

void StagingPool::give_back(Pages& pages) {
  Pages taken = std::move(pages);
  if (taken.size() != 0 && spare_.size() < max_spare) spare_.push_back(std::move(taken));
}

std::span<std::byte> first_run(const lnd::Payload& payload) {
  std::byte* const first = (*payload.begin()).data();
  std::size_t size = 0;
  for (const auto piece : payload) {
    if (piece.data() != first + size) break;
    size += piece.size();
  }
  return {first, size};
}

std::size_t count_runs(lnd::Payload payload) {
  std::size_t count = 0;
  for (; !payload.empty(); ++count) payload = payload.from(first_run(payload).size());
  return count;
}

}  // namespace ulnet::ofi
