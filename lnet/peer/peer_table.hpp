#pragma once

#include <deque>
#include <unordered_map>

#include "lnet/peer/records.hpp"

namespace ulnet::core {

// Which NIDs belong to which peer. Every call is under Network::mutex.
class PeerTable {
 public:
  static constexpr std::size_t max_nids = 1 << 20;
  static constexpr std::size_t max_configured_nids_per_peer = 128;

  // Null unless the NID belongs to a peer.
  PeerNi* find(const Nid& nid) const;
  // An unknown NID becomes a peer of its own. Null once the table is full.
  PeerNi* find_or_add(const Nid& nid);
  static Link& link(LocalNi& local, PeerNi& remote, std::uint32_t pid);

  // Takes the NI from the peer that has it. A peer left with none is gone, and those who waited
  // for its discovery wait for the new owner's.
  static void move_to(const std::shared_ptr<Peer>& peer, PeerNi& ni);
  // The NI belongs to no peer until it is used again.
  static void detach(PeerNi& ni);
  static void dissolve(Peer& peer);
  // Makes the workers look at the peer again.
  static void touch(const Peer& peer);
  static bool is_gateway(const Peer& peer);

  Result<void> configure(const control::PeerConfig& config);
  Result<void> remove(const Nid& primary_nid, const std::vector<Nid>& nids, bool force);

  // Records in the order they were made, of peers or not.
  std::size_t size() const { return records_.size(); }
  PeerNi& operator[](std::size_t index) { return records_[index]; }

  template <class Visit>
  void for_each_peer(Visit visit) {
    // By index: the visitor may add records.
    for (std::size_t i = 0; i < records_.size(); ++i) {
      const auto peer = records_[i].peer;
      if (peer && peer->nis.front() == &records_[i]) visit(peer);
    }
  }

 private:
  std::deque<PeerNi> records_;
  std::unordered_map<Nid, PeerNi*> by_nid_;
};

}  // namespace ulnet::core
