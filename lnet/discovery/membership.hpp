#pragma once

#include <string>

#include "lnet/peer/network.hpp"

namespace ulnet::core {

class Discovery;
class TableSweeper;

// Decides from ping buffers which NIDs are one peer. A buffer is evidence only for the NID that it
// came from. The other NIDs that it lists are claimed: their messages count as the peer's, but they
// carry nothing for it until they have answered for themselves. Every call is under Network::mutex,
// and may be repeated if it runs out of memory.
class Membership {
 public:
  Membership(Network& network, Discovery& discovery, TableSweeper& sweeper)
      : network_(network), discovery_(discovery), sweeper_(sweeper) {}

  // The buffer came from this NI, and lists it. Returns the NIs whose evidence it contradicts.
  std::vector<PeerNi*> take_evidence(PeerNi& ni, const wire::PingBuffer& buffer);
  // Whether a message for this NID may go to another NID of its peer.
  bool may_name_peer(const PeerNi& ni) const;
  // Whether messages from this NID count as its peer's.
  bool is_attributed(const PeerNi& ni) const;
  // Whether another live node lists this NID too, so that the address may answer as either.
  bool is_disputed(const PeerNi& ni) const;
  // One sentence for each NID that two nodes list.
  std::vector<std::string> conflicts() const;

 private:
  using PeerRef = std::shared_ptr<Peer>;

  bool has_same_protection(const Nid& one, const Nid& other) const;
  PeerRef find_owner(const PeerNi& ni, const wire::PingBuffer& buffer) const;
  void check_configured(PeerNi& ni, const wire::PingBuffer& buffer);
  void stand_alone(PeerNi& ni);
  void claim_nids(PeerNi& speaker, const wire::PingBuffer& buffer, std::vector<PeerNi*>& contested);
  void drop_unlisted(PeerNi& speaker, const std::vector<PeerNi*>& listed, bool same_instance);
  const PeerNi* rival_of(const PeerNi& ni) const;
  std::string conflict_over(const PeerNi& ni) const;
  void report_conflict(PeerNi& ni);

  Network& network_;
  Discovery& discovery_;
  TableSweeper& sweeper_;
};

}  // namespace ulnet::core
