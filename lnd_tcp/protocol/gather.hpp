#pragma once

#include <sys/uio.h>

#include <cassert>
#include <cstddef>
#include <cstring>
#include <span>

namespace ulnet::tcp {

// Builds the vector of one system call in borrowed space. Small parts are packed into the staging
// bytes, where neighbours share an entry; large ones are referred to where they lie.
class Gather {
 public:
  Gather(std::span<iovec> entries, std::span<std::byte> staging)
      : entries_(entries), staging_(staging) {}

  bool has_room(std::size_t staged_bytes) const {
    return count_ < entries_.size() && staged_bytes <= staging_.size();
  }

  // Both need has_room().
  std::span<std::byte> stage(std::size_t size_bytes) {
    assert(has_room(size_bytes));
    const auto place = staging_.first(size_bytes);
    staging_ = staging_.subspan(size_bytes);
    refer(place);
    return place;
  }
  void refer(std::span<std::byte> bytes) {
    assert(has_room(0));
    if (count_ != 0 && bytes.data() == end_) {
      entries_[count_ - 1].iov_len += bytes.size();
    } else {
      entries_[count_++] = {bytes.data(), bytes.size()};
    }
    end_ = bytes.data() + bytes.size();
    size_bytes_ += bytes.size();
  }

  std::span<iovec> entries() const { return entries_.first(count_); }
  std::size_t staging_left() const { return staging_.size(); }
  std::size_t size_bytes() const { return size_bytes_; }

 private:
  std::span<iovec> entries_;
  std::span<std::byte> staging_;
  std::size_t count_ = 0, size_bytes_ = 0;
  const std::byte* end_ = nullptr;
};

}  // namespace ulnet::tcp
