#include "lnd_ofi/data/connection_table.hpp"

namespace ulnet::ofi {

Connection& ConnectionTable::add(const ProcessId& peer) {
  if (free_slots_.empty()) {
    slots_.emplace_back();
    free_slots_.reserve(slots_.capacity());
    free_slots_.push_back(slots_.size() - 1);
  }
  const ProcessId owner = is_user_process(peer) ? peer : ProcessId{peer.nid};
  const std::uint32_t slot = free_slots_.back();
  auto connection = std::make_unique<Connection>(worker_, agenda_, owner, slot);
  by_peer_[owner] = connection.get();
  free_slots_.pop_back();
  return *(slots_[slot] = std::move(connection));
}

void ConnectionTable::remove(const Connection& connection) {
  by_peer_.erase(connection.peer());
  free_slots_.push_back(connection.token().slot);
  slots_[free_slots_.back()].reset();
}

void ConnectionTable::take_call(const std::shared_ptr<Call>& call) {
  const Notice& hello = call->hello;
  const ProcessId caller = caller_of(hello);
  Connection* present = find(caller);
  if (present == nullptr) return add(caller).answer(std::move(*call));
  if (present->is_dialling()) {
    // Of two that dial each other, the lower NID gives its dial up.
    if (worker_.site.settings.nid < caller.nid) return present->answer(std::move(*call));
  } else if (present->is_open()) {
    const Notice& earlier = present->peer_hello();
    const bool is_same_process = earlier.incarnation == hello.incarnation;
    if (is_same_process && hello.serial < earlier.serial) return;  // The dial that was given up.
    if (!is_same_process && is_user_process(caller)) {
      ++worker_.tally.callers_refused;
      return worker_.site.refuse(call->line, Refusal::name_taken);
    }
    present->was_replaced(is_same_process ? "it has dialled again" : "it has restarted");
  }
  present->next_call = call;
}

}  // namespace ulnet::ofi
