#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include <ulnet/memory.hpp>
#include <ulnet/result.hpp>

namespace ulnet::rpc {

// Appends the fragments that are not empty, and adds their length to `total_bytes`.
inline Errc append_fragments(std::vector<Fragment>& list, std::span<const Fragment> fragments,
                             std::uint64_t& total_bytes) {
  for (const Fragment& fragment : fragments) {
    if (fragment.size == 0) continue;
    if (fragment.data == nullptr) return Errc::invalid_argument;
    if (__builtin_add_overflow(total_bytes, fragment.size, &total_bytes)) return Errc::too_large;
    list.push_back(fragment);
  }
  return Errc::ok;
}

// As much of a long list as one message or buffer can hold.
struct Run {
  std::span<const Fragment> fragments() const { return {list.data(), count}; }

  std::array<Fragment, max_fragments> list;
  std::size_t count = 0;
  std::uint64_t size_bytes = 0;
};

// A place in a list that has no empty fragment. The caller knows how many bytes are left.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(const Fragment* first) : fragment_(first) {}

  // The next bytes that lie together, at most so many.
  Fragment next(std::uint64_t most_bytes) {
    const Fragment piece{static_cast<std::byte*>(fragment_->data) + skip_,
                         std::min<std::size_t>(fragment_->size - skip_, most_bytes)};
    skip_ += piece.size;
    if (skip_ == fragment_->size) {
      ++fragment_;
      skip_ = 0;
    }
    return piece;
  }

  // So many bytes, or fewer if they have too many fragments.
  void take(std::uint64_t size_bytes, Run& run) {
    run.count = run.size_bytes = 0;
    while (run.size_bytes < size_bytes && run.count < max_fragments) {
      run.size_bytes += (run.list[run.count++] = next(size_bytes - run.size_bytes)).size;
    }
  }

  void skip(std::uint64_t size_bytes) {
    while (size_bytes != 0) size_bytes -= next(size_bytes).size;
  }

 private:
  const Fragment* fragment_ = nullptr;
  std::size_t skip_ = 0;
};

}  // namespace ulnet::rpc
