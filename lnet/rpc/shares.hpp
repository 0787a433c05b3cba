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
