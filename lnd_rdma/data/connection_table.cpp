#include "lnd_rdma/data/connection_table.hpp"

#include <algorithm>

namespace ulnet::rdma {

void ConnectionTable::adopt(notice::Opened opened) {
  const Terms& terms = opened.terms;
  Peer& peer = peers_.find_or_add(
      terms.alias.value_or(ProcessId{Nid::from_nid4(terms.outgoing.destination_nid)}));
  ConnectionQueues& queues = *opened.queues;
  const std::size_t index = queues.id() % connection_indexes;
  Connection* const connection = with_reserve([&] {
    by_index_.resize(std::max(by_index_.size(), index + 1));
    auto& owner = by_id_[queues.id()];
    Connection*& by_sender = by_sender_[queues.sender()];
    owner = std::make_unique<Connection>(worker_, transfers_, std::move(opened),
                                         peer.at_home ? &peer : nullptr);
    return by_index_[index] = by_sender = owner.get();
  });
  peers_.add(peer, *connection);
}

void ConnectionTable::take(const notice::Changed& changed) {
  const auto found = by_id_.find(changed.connection_id);
  if (found == by_id_.end()) return;
  Connection& connection = *found->second;
  if (changed.change == notice::Changed::established) return peers_.open(connection);
  if (changed.change == notice::Changed::broken) return connection.close(changed.cause);
  connection.drain().take(changed.change);
}

// A new connection may have the index and the queue pair's number as soon as this one is released.
void ConnectionTable::unlist(Connection& connection) {
  Connection*& listed = by_index_[connection.id() % connection_indexes];
  if (listed != &connection) return;
  listed = nullptr;
  by_sender_.erase(connection.drain().queues().sender());
  connection.surrender_windows();
}

bool ConnectionTable::reap() {
  auto& closing = worker_.closing;
  for (Connection* connection : closing) {
    if (!connection->drain().may_release()) continue;
    unlist(*connection);
    connection->drain().release();
  }
  const auto over = std::partition(closing.begin(), closing.end(),
                                   [](Connection* each) { return !each->drain().is_over(); });
  if (over == closing.end()) return false;
  std::for_each(over, closing.end(), [this](Connection* each) {
    peers_.remove(*each);
    by_id_.erase(each->id());
  });
  closing.erase(over, closing.end());
  return true;
}

void ConnectionTable::abandon_all(const Cause& cause) {
  for (const auto& [id, connection] : by_id_) {
    connection->close(cause);
    unlist(*connection);
    connection->drain().cut_short();
  }
  reap();
}

}  // namespace ulnet::rdma
