// The limits that each peer last agreed to. A kernel rejects a higher proposal and logs an error,
// so a later dial starts from these.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include <ulnet/support/no_memory.hpp>

#include "lnd_rdma/wire/handshake.hpp"

namespace ulnet::rdma {

class KnownLimits {
 public:
  std::optional<Limits> of(std::uint64_t peer_nid) const {
    const auto found = agreed_.find(peer_nid);
    return found == agreed_.end() ? std::nullopt : std::optional{found->second.limits};
  }

  void learn(const Terms& terms) {
    const Envelope& ends = terms.outgoing;
    // A peer that has restarted may take more now, which a dial from the old limits did not ask.
    const auto found = agreed_.find(ends.destination_nid);
    if (terms.initiator && found != agreed_.end() && found->second.limits == terms.limits &&
        found->second.incarnation != ends.destination_stamp) {
      agreed_.erase(found);
      return;
    }
    if (agreed_.size() == max_peers) agreed_.erase(agreed_.begin());
    if_memory_allows([&] {
      agreed_[ends.destination_nid] = {terms.limits, ends.destination_stamp};
    });
  }

 private:
  static constexpr std::size_t max_peers = 65536;

  struct Agreed {
    Limits limits;
    std::uint64_t incarnation = 0;
  };

  std::unordered_map<std::uint64_t, Agreed> agreed_;
};

}  // namespace ulnet::rdma
