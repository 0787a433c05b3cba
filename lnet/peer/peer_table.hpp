#pragma once

#include <unordered_map>

#include "lnet/peer/records.hpp"

namespace ulnet::core {

// Which NIDs belong to which peer. Every call is under Network::mutex.
class PeerTable {
 public:
  static constexpr std::size_t max_nids = 1 << 20;
  static constexpr std::size_t max_configured_nids_per_peer = 128;
  static constexpr std::size_t max_former_nids_per_peer = 128;

  explicit PeerTable(Runtime& runtime) : runtime_(runtime) {}

  // Null unless the NID belongs to a peer.
  PeerNi* find(const Nid& nid) const;
  // An unknown NID becomes a peer of its own. Null once the table is full.
  PeerNi* find_or_add(const Nid& nid);
  Link& link(LocalNi& local, PeerNi& remote, std::uint32_t pid);

  // Takes the NI from the peer that has it. The NI has then vouched for nothing. A peer left
  // with no NI is gone.
  static void move_to(const std::shared_ptr<Peer>& peer, PeerNi& ni);
  // The NI belongs to no peer until it is used again.
  static void detach(PeerNi& ni);
  static void dissolve(Peer& peer);
  // Makes the workers look at the peer again.
  static void touch(const Peer& peer);
  static bool is_gateway(const Peer& peer);
  // Something has come from it, by a link that has not been lost since.
  static bool is_in_touch(const Peer& peer);

  Result<void> configure(const control::PeerConfig& config);
  Result<void> remove(const Nid& primary_nid, const std::vector<Nid>& nids, bool force);

  // Records, of peers or not, keep their slots. A free slot is null.
  std::size_t nid_count() const { return by_nid_.size(); }
  std::size_t slot_count() const { return records_.size(); }
  PeerNi* slot(std::size_t index) { return records_[index].get(); }
  void erase(PeerNi& ni);

  template <class Visit>
  void for_each_record(Visit visit) {
    // By index: the visitor may add records.
    for (std::size_t i = 0; i < records_.size(); ++i) {  // NOLINT(modernize-loop-convert)
      if (records_[i]) visit(*records_[i]);
    }
  }
  template <class Visit>
  void for_each_peer(Visit visit) {
    for_each_record([&](PeerNi& ni) {
      const auto peer = ni.peer;
      if (peer && peer->nis.front() == &ni) visit(peer);
    });
  }

 private:
  Runtime& runtime_;
  std::vector<std::shared_ptr<PeerNi>> records_;
  std::vector<std::size_t> free_slots_;
  std::unordered_map<Nid, std::size_t> by_nid_;
};

}  // namespace ulnet::core
