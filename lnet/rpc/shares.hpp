#pragma once

#include <array>

#include "lnet/rpc/wire.hpp"

namespace ulnet::rpc {

// Divides a limit among NIDs: one gets more while more is free than it has. NIDs are counted by a
// secret hash, so a peer cannot pick one that shares its count with another's.
class Shares {
 public:
  Shares(std::size_t limit, std::uint64_t secret) : limit_(limit), secret_(secret) {}

  bool has_room_for(const Nid& nid) { return of(nid) + taken_ < limit_; }
  // Work of high priority may go an eighth beyond the limit, and of low priority gets half of it.
  bool has_room_for(const Nid& nid, Priority priority) {
    if (priority == Priority::normal) [[likely]] {
      return has_room_for(nid);
    }
    return of(nid) + taken_ < (priority == Priority::low ? (limit_ + 1) / 2 : limit_ * 9 / 8 + 2);
  }
  // It may include what other NIDs have.
  std::size_t taken_by(const Nid& nid) { return of(nid); }
  void take(const Nid& nid, std::size_t amount = 1) {
    of(nid) += amount;
    taken_ += amount;
  }
  void give(const Nid& nid, std::size_t amount = 1) {
    of(nid) -= amount;
    taken_ -= amount;
  }

 private:
  std::uint32_t& of(const Nid& nid) {
    return shares_[wire::mix(nid.hash() ^ secret_) % shares_.size()];
  }

  const std::size_t limit_;
  const std::uint64_t secret_;
  std::size_t taken_ = 0;
  std::array<std::uint32_t, 4096> shares_{};
};

}  // namespace ulnet::rpc
