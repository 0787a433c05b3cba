#pragma once

#include <array>
#include <span>
#include <vector>

#include <ulnet/lnd/payload.hpp>
#include <ulnet/result.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet::core {

// The library's copy of a caller's fragment list. It lives in a reused slot and keeps its
// storage, so a long list allocates only the first time.
class FragmentList {
 public:
  [[nodiscard]] Errc assign(std::span<const Fragment> fragments, bool on_device) {
    if (fragments.size() > max_fragments) return Errc::too_large;
    first_ = few_.data();
    if (fragments.size() > few_.size()) {
      if (many_.size() < fragments.size() && !make_room(fragments.size())) return Errc::no_memory;
      first_ = many_.data();
    }
    Fragment* out = first_;
    std::size_t total = 0;
    for (const Fragment& fragment : fragments) {
      if (fragment.size == 0) continue;
      if (fragment.data == nullptr) return Errc::invalid_argument;
      if (__builtin_add_overflow(total, fragment.size, &total)) return Errc::too_large;
      *out++ = fragment;
    }
    size_bytes_ = total;
    on_device_ = on_device;
    return Errc::ok;
  }

  std::size_t size_bytes() const { return size_bytes_; }
  bool on_device() const { return on_device_; }
  lnd::Payload range(std::size_t offset, std::size_t size) const {
    return {first_, offset, size, on_device_};
  }
  lnd::Payload all() const { return range(0, size_bytes_); }
  // The list has room for the bytes.
  void write(std::size_t offset, const std::byte* bytes, std::size_t size) const {
    if (size == 0) return;
    if (offset + size > first_->size) [[unlikely]] {
      return write_scattered(offset, bytes, size);
    }
    std::memcpy(static_cast<std::byte*>(first_->data) + offset, bytes, size);
  }

 private:
  [[gnu::noinline]] void write_scattered(std::size_t offset, const std::byte* bytes,
                                         std::size_t size) const {
    range(offset, size).copy_from(bytes);
  }
  [[gnu::noinline]] bool make_room(std::size_t count) {
    return if_memory_allows([&] { many_.resize(count); });
  }

  Fragment* first_ = nullptr;
  std::size_t size_bytes_ = 0;
  bool on_device_ = false;
  std::array<Fragment, 4> few_;
  std::vector<Fragment> many_;
};

}  // namespace ulnet::core
