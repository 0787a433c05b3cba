#include "tests/chaos/canvas.hpp"

#include <algorithm>
#include <cstring>

namespace ulnet::chaos {
namespace {

constexpr int guard = 0xa5;
constexpr std::size_t widest_gap = 32, pattern_offsets = 65521;

}  // namespace

Bytes pattern() {
  static const auto words = [] {
    std::vector<std::uint64_t> all((max_message_bytes + pattern_offsets) / 8 + 1);
    std::generate(all.begin(), all.end(), Random{1});
    return all;
  }();
  return std::as_bytes(std::span{words});
}

std::size_t pattern_offset(std::uint64_t serial) { return serial * 40503 % pattern_offsets; }

std::size_t size_class_of(std::size_t size_bytes) {
  return std::lower_bound(size_classes.begin(), size_classes.end(), size_bytes) -
         size_classes.begin();
}

Canvas::Canvas(Node& node, std::size_t capacity_bytes, bool registered) {
  const std::size_t size = capacity_bytes + (max_fragments + 1) * widest_gap;
  if (registered) {
    registered_ = value_of(node.allocate(size));
    memory_ = registered_.bytes().first(size);
  } else {
    unregistered_.resize(size);
    memory_ = unregistered_;
  }
  std::memset(memory_.data(), guard, size);
  fragments_.reserve(max_fragments);
}

std::span<const Fragment> Canvas::lay_out(std::size_t size_bytes, Random& random) {
  const std::size_t most = std::array<std::size_t, 4>{1, 4, 20, max_fragments}[below(random, 4)];
  fragments_.clear();
  std::byte* next = memory_.data();
  for (std::size_t left = 1 + below(random, most); left > 0; --left) {
    const std::size_t size =
        left == 1 ? size_bytes : std::min(size_bytes, below(random, 2 * size_bytes / left + 2));
    next += 1 + below(random, widest_gap);
    fragments_.push_back({next, size});
    next += size;
    size_bytes -= size;
  }
  if (one_in(random, 4)) std::shuffle(fragments_.begin(), fragments_.end(), random);
  return fragments_;
}

template <class Visit>
void Canvas::for_each_piece(std::size_t size_bytes, Visit visit) const {
  std::size_t done = 0;
  for (const Fragment& fragment : fragments_) {
    const std::size_t size = std::min(fragment.size, size_bytes - done);
    visit(fragment.data, done, size);
    done += size;
  }
}

void Canvas::fill(Bytes bytes) {
  for_each_piece(bytes.size(), [&](void* piece, std::size_t offset, std::size_t size) {
    std::memcpy(piece, bytes.data() + offset, size);
  });
}

bool Canvas::holds(Bytes bytes) const {
  bool same = true;
  for_each_piece(bytes.size(), [&](void* piece, std::size_t offset, std::size_t size) {
    same = same && std::memcmp(piece, bytes.data() + offset, size) == 0;
  });
  return same;
}

bool Canvas::wipe(std::size_t size_bytes) {
  for_each_piece(size_bytes, [](void* piece, std::size_t, std::size_t size) {
    std::memset(piece, guard, size);
  });
  std::byte* const start = memory_.data();
  if (*start == std::byte{guard} && std::memcmp(start, start + 1, memory_.size() - 1) == 0) {
    return true;
  }
  std::memset(start, guard, memory_.size());
  return false;
}

}  // namespace ulnet::chaos
