// The connections of one worker, one for each peer, and which of a peer's calls become one.
#pragma once

#include <unordered_map>

#include "lnd_ofi/data/connection.hpp"

namespace ulnet::ofi {

class ConnectionTable {
 public:
  ConnectionTable(WorkerState& worker, Connection::Agenda& agenda)
      : worker_(worker), agenda_(agenda) {}

  bool empty() const { return by_peer_.empty(); }
  // A node's connection serves every PID on it.
  Connection* find(const ProcessId& peer) const {
    const auto found = by_peer_.find(is_user_process(peer) ? peer : ProcessId{peer.nid});
    return found != by_peer_.end() ? found->second : nullptr;
  }
  Connection* find(const FrameHeader& header) const {
    Connection* connection = header.slot < slots_.size() ? slots_[header.slot].get() : nullptr;
    return connection != nullptr && connection->token().secret == header.secret ? connection
                                                                                : nullptr;
  }
  // The visitor may remove the connection that it is given.
  template <class Visit>
  void for_each(Visit visit) {
    for (const auto& each : slots_) {
      if (each) visit(*each);
    }
  }

  Connection& add(const ProcessId& peer);
  void remove(const Connection& connection);
  void take_call(const std::shared_ptr<Call>& call);

 private:
  WorkerState& worker_;
  Connection::Agenda& agenda_;
  std::vector<std::unique_ptr<Connection>> slots_;
  std::vector<std::uint32_t> free_slots_;  // It has room for all, so that remove() cannot throw.
  std::unordered_map<ProcessId, Connection*> by_peer_;
};

}  // namespace ulnet::ofi
