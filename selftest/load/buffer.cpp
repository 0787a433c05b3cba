#include "selftest/load/buffer.hpp"

#include <algorithm>

namespace ulnet::selftest {
namespace {

constexpr std::size_t gap_bytes = 64;
constexpr std::byte gap_filler{0xa5};

std::size_t round_up_to(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

std::size_t stride_of(const Workload& workload) {
  const std::size_t count = workload.fragments;
  return round_up_to((workload.data_bytes() + count - 1) / count + gap_bytes, gap_bytes);
}

std::size_t extent_of(const Workload& workload) {
  return round_up_to(workload.offset + stride_of(workload) * workload.fragments, lst::page_bytes);
}

}  // namespace

std::uint64_t Buffer::footprint_bytes(const Workload& workload) {
  return extent_of(workload) + 512 + 3 * sizeof(Fragment) * workload.fragments;
}

Result<Buffer> Buffer::make(Node& node, const Workload& workload) {
  Buffer buffer;
  buffer.size_ = workload.data_bytes();
  const std::size_t count = workload.fragments;
  const std::size_t stride = stride_of(workload), extent = extent_of(workload);

  if (workload.memory != MemoryKind::pool) {
    auto pages = Pages::map(extent);
    if (!pages) return pages.error();
    buffer.pages_ = *std::move(pages);
  }
  std::byte* memory = buffer.pages_.data();
  if (workload.memory != MemoryKind::unregistered) {
    auto registration =
        memory == nullptr ? node.allocate(extent) : node.register_memory(memory, extent);
    if (!registration) return registration.error();
    buffer.registration_ = *std::move(registration);
    memory = buffer.registration_.data();
  }

  // This also gives each page a frame of its own, where an untouched one would share the zero page.
  std::fill_n(memory, extent, gap_filler);
  for (std::size_t index = 0; index < count; ++index) {
    buffer.fragments_.push_back({memory + workload.offset + index * stride,
                                 buffer.size_ / count + (index < buffer.size_ % count ? 1 : 0)});
  }
  return buffer;
}

Result<std::vector<Buffer>> Buffer::make(Node& node, const Workload& workload, std::size_t count) {
  std::vector<Buffer> buffers;
  while (buffers.size() < count) {
    auto buffer = make(node, workload);
    if (!buffer) return buffer.error();
    buffers.push_back(*std::move(buffer));
  }
  return buffers;
}

void Buffer::write(std::span<const std::byte> data) const {
  for (const Fragment& fragment : fragments_) {
    std::copy_n(data.begin(), fragment.size, static_cast<std::byte*>(fragment.data));
    data = data.subspan(fragment.size);
  }
}

std::span<const std::byte> Buffer::read(std::vector<std::byte>& scratch) const {
  if (fragments_.size() == 1) return {static_cast<const std::byte*>(fragments_[0].data), size_};
  scratch.resize(size_);
  auto next = scratch.begin();
  for (const Fragment& fragment : fragments_) {
    next = std::copy_n(static_cast<const std::byte*>(fragment.data), fragment.size, next);
  }
  return scratch;
}

bool Buffer::gaps_intact() const {
  return std::all_of(fragments_.begin(), fragments_.end(), [](const Fragment& fragment) {
    const auto* gap = static_cast<const std::byte*>(fragment.data) + fragment.size;
    return std::count(gap, gap + gap_bytes, gap_filler) == gap_bytes;
  });
}

}  // namespace ulnet::selftest
