// Owns one worker's connections, from the connector's hand-over until their drain is over, and
// finds the connection of each completion.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "lnd_rdma/data/peers.hpp"

namespace ulnet::rdma {

class ConnectionTable {
 public:
  ConnectionTable(WorkerState& worker, Peers& peers) : worker_(worker), peers_(peers) {}

  const auto& all() const { return by_id_; }
  // Null if the connection is unknown, or takes no completions any more.
  Connection* find(const ibv_wc& completion) const {
    const WorkId id = WorkId::from(completion.wr_id);
    return id.kind == WorkKind::shared_receive ? find_sender(completion.qp_num)
                                               : find(id.connection_id);
  }
  // By ConnectionQueues::sender().
  Connection* find_sender(std::uint32_t sender) const {
    const auto found = by_sender_.find(sender);
    return found == by_sender_.end() ? nullptr : found->second;
  }
  Connection* find(std::uint32_t id) const {
    const std::uint32_t index = id % connection_indexes;
    Connection* const found = index < by_index_.size() ? by_index_[index] : nullptr;
    return found != nullptr && found->id() == id ? found : nullptr;
  }

  void adopt(notice::Opened opened);
  void take(const notice::Changed& changed);
  // Releases the connections that have drained, and removes those that have been released. Returns
  // whether it removed any.
  bool reap();
  // Closes and removes all at once, without the connector and without waiting for completions.
  void abandon_all(const Cause& cause);

 private:
  void unlist(Connection& connection);

  WorkerState& worker_;
  Peers& peers_;
  TransferPool transfers_;
  std::unordered_map<std::uint32_t, std::unique_ptr<Connection>> by_id_;
  std::vector<Connection*> by_index_;
  std::unordered_map<std::uint32_t, Connection*> by_sender_;  // For a shared receive queue.
};

}  // namespace ulnet::rdma
