#pragma once

#include "lnet/peer/records.hpp"

namespace ulnet::core {

// Drops the records that are of no more use, so that neither peers that come and go nor NIDs that
// a peer makes up can fill the node. Growth sets it off, so an idle node needs no timer. First each
// worker lets go of the views that it has not used since the last time; then what no view holds can
// go. Every call is under Network::mutex.
class Forgetting {
 public:
  // What discovery has learnt is kept, until the node knows so many NIDs.
  static constexpr std::size_t nids_with_lost_peers = 1 << 14;
  static constexpr std::size_t nids_with_routed_peers = 1 << 19;

  explicit Forgetting(Node& node) : node_(node) {}

  // A view or a NID was added.
  void note_growth();

 private:
  void sweep_table();
  bool may_go(const Peer& peer, std::size_t nids) const;

  Node& node_;
  std::size_t growth_ = 0, growth_allowed_ = 0;
  std::size_t views_left_ = 0;
  unsigned workers_to_sweep_ = 0;
};

}  // namespace ulnet::core
