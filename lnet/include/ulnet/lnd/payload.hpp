// A driver's view of the memory of one message.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <ulnet/memory.hpp>

namespace ulnet::lnd {

#pragma GCC visibility push(default)

// A range of bytes within a fragment list. Iterating gives its pieces in order, none empty.
class Payload {
 public:
  class Iterator {
   public:
    Iterator(const Fragment* fragment, std::size_t skip, std::size_t left)
        : fragment_(fragment), skip_(skip), left_(left) {}
    std::span<std::byte> operator*() const {
      return {static_cast<std::byte*>(fragment_->data) + skip_,
              std::min(fragment_->size - skip_, left_)};
    }
    Iterator& operator++() {
      left_ -= std::min(fragment_->size - skip_, left_);
      skip_ = 0;
      ++fragment_;
      return *this;
    }
    bool operator==(const Iterator& other) const { return left_ == other.left_; }

   private:
    const Fragment* fragment_;
    std::size_t skip_, left_;
  };

  Payload() = default;
  // The list has no empty fragment, holds at least offset + size bytes, and outlives the view.
  Payload(const Fragment* fragments, std::size_t offset, std::size_t size, bool on_device = false)
      : first_(fragments),
        skip_(offset),
        size_(static_cast<std::uint32_t>(size)),
        on_device_(on_device) {
    while (size_ != 0 && skip_ >= first_->size) skip_ -= first_++->size;
  }

  std::uint32_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  // Some of it is dmabuf memory, which the CPU must not touch. Only a driver whose interface
  // carries_device_memory() sees such a payload.
  bool on_device() const { return on_device_; }

  Iterator begin() const { return {first_, skip_, size_}; }
  Iterator end() const { return {nullptr, 0, 0}; }

  Payload slice(std::size_t offset, std::size_t size) const {
    return {first_, skip_ + offset, size, on_device_};
  }
  Payload from(std::size_t offset) const { return slice(offset, size_ - offset); }

  // Each moves size() bytes.
  void copy_to(std::byte* out) const {
    for (const auto piece : *this) {
      std::memcpy(out, piece.data(), piece.size());
      out += piece.size();
    }
  }
  void copy_from(const std::byte* in) const {
    for (const auto piece : *this) {
      std::memcpy(piece.data(), in, piece.size());
      in += piece.size();
    }
  }
  void copy_from(Payload source) const {
    for (const auto piece : *this) {
      source.slice(0, piece.size()).copy_to(piece.data());
      source = source.from(piece.size());
    }
  }

 private:
  const Fragment* first_ = nullptr;
  std::size_t skip_ = 0;
  std::uint32_t size_ = 0;
  bool on_device_ = false;
};

#pragma GCC visibility pop

}  // namespace ulnet::lnd
