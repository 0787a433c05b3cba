#include "lnd_rdma/connect/contacts.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {

using Stage = Contact::Stage;

Contacts::~Contacts() {
  for (auto& [id, contact] : contacts_) {
    if (!contact.is_dialling()) ::rdma_disconnect(contact.cm_id.get());
  }
}

Contact& Contacts::add(const ProcessId& peer, unsigned worker) {
  const std::uint32_t id = free_ids_.empty() ? ++last_index_ : free_ids_.front();
  if (!free_ids_.empty()) free_ids_.pop_front();
  return with_reserve([&]() -> Contact& {
    Contact& contact = contacts_[id] = {id, peer, worker, worker == shared_.host.worker_of(peer)};
    peers_[peer].contacts.push_back(&contact);
    return contact;
  });
}

Contact* Contacts::find(std::uint32_t id) {
  const auto found = contacts_.find(id);
  return found == contacts_.end() ? nullptr : &found->second;
}

Contacts::OfPeer* Contacts::of(const ProcessId& peer) {
  const auto found = peers_.find(peer);
  return found == peers_.end() ? nullptr : &found->second;
}

std::size_t Contacts::count_open(const ProcessId& peer, unsigned worker) {
  const OfPeer* known = of(peer);
  const auto counts = [&](const Contact* each) {
    return each->is_open() && each->worker == worker;
  };
  return known == nullptr ? 0 : std::ranges::count_if(known->contacts, counts);
}

void Contacts::remove(Contact& contact) {
  contact.queues.reset();
  if (contact.cm_id) port_.end_id(std::move(contact.cm_id));
  enter(contact, Stage::broken);
  auto& others = peers_.at(contact.peer).contacts;
  std::erase(others, &contact);
  if (others.empty()) peers_.erase(contact.peer);
  with_reserve([&] { free_ids_.push_back(contact.id + connection_indexes); });
  contacts_.erase(std::uint32_t{contact.id});
}

void Contacts::disconnect(Contact& contact) {
  if (port_.device()->port_is_active()) ::rdma_disconnect(contact.cm_id.get());
}

void Contacts::release(Contact& contact) {
  disconnect(contact);
  remove(contact);
}

void Contacts::enter(Contact& contact, Stage stage, std::optional<Duration> limit) {
  deadlines_.erase({contact.deadline, contact.id});
  if (contact.ticket) handshakes_.leave(*std::exchange(contact.ticket, std::nullopt));
  contact.stage = stage;
  contact.deadline = limit ? now + *limit : TimePoint::max();
  if (limit) with_reserve([&] { deadlines_.emplace(contact.deadline, contact.id); });
}

TimePoint Contacts::next_deadline() const {
  return deadlines_.empty() ? TimePoint::max() : deadlines_.begin()->first;
}

Contact* Contacts::next_expired() {
  return next_deadline() <= now ? find(deadlines_.begin()->second) : nullptr;
}

void Contacts::await_handshake(Contact& contact, const Nid& address) {
  contact.ticket = with_reserve(
      [&] { return handshakes_.enter(address, std::make_shared<std::uint32_t>(contact.id)); });
  if (handshakes_.size() <= shared_.settings.admission.max_handshakes) return;
  ++shared_.connector_tally.callers_over_limit;
  break_off(*find(handshakes_.next_to_leave()),
            {Errc::limit_reached, lnd::Health::remote_dropped,
             "it had not finished its handshake when another came (max_handshakes)"});
}

Result<void> Contacts::make_queues(Contact& contact, unsigned queue_depth) {
  auto made = port_.make_queues(contact.worker, contact.id, queue_depth);
  if (!made) return made.error();
  contact.queues = std::move(*made);
  return {};
}

Result<void> Contacts::make_dc_queues(Contact& contact) {
  auto made = port_.make_dc_queues(contact.worker, contact.id, *contact.cm_id);
  if (!made) return made.error();
  contact.queues = std::move(*made);
  contact.uses_dc = true;
  return {};
}

void Contacts::hand_over(Contact& contact, const Terms& terms) {
  if (contact.uses_dc) ++shared_.connector_tally.dc_connections;
  if (!terms.alias) known_limits.learn(terms);
  contact.peer_incarnation = terms.outgoing.destination_stamp;
  enter(contact, Stage::accepting, shared_.settings.handshake_time());
  shared_.tell(contact.worker, notice::Opened{std::move(contact.queues), terms});
}

void Contacts::establish(Contact& contact) {
  enter(contact, Stage::connected);
  shared_.tell(contact.worker, notice::Changed{contact.id, notice::Changed::established});
}

void Contacts::break_off(Contact& contact, Cause cause) {
  if (contact.stage == Stage::broken) return;
  if (!contact.is_dialling()) {
    enter(contact, Stage::broken);
    return shared_.tell(contact.worker,
                        notice::Changed{contact.id, notice::Changed::broken, std::move(cause)});
  }
  if (cause.status != Errc::ok) {
    ++shared_.connector_tally.connect_failures;
    cause.why = [&] {
      return fmt::format("cannot connect to {}: {}", contact.peer.nid, cause.why.text());
    };
    shared_.log(LogLevel::warning, cause.why);
  }
  if (contact.at_home) {
    shared_.tell(contact.worker, notice::DialEnded{contact.peer.nid.nid4(), std::move(cause)});
  }
  remove(contact);
}

// `doomed` must spare one of the peer's contacts, or only choose open ones.
template <class Doomed>
void Contacts::break_off_if(ProcessId peer, const Cause& cause, Doomed doomed) {
  const auto& all = peers_.at(peer).contacts;
  for (std::size_t i = all.size(); i-- != 0;) {
    if (doomed(*all[i])) break_off(*all[i], cause);
  }
}

void Contacts::break_off_earlier_incarnations(const ProcessId& peer, std::uint64_t incarnation) {
  break_off_if(
      peer, {Errc::connection_lost, lnd::Health::remote_dropped, "it has restarted"},
      [&](Contact& each) { return each.is_open() && each.peer_incarnation != incarnation; });
}

// The home worker reports a peer as lost when it has no connection left, so others must not go on.
void Contacts::stopped(Contact& contact, bool peer_misbehaved) {
  enter(contact, Stage::broken);
  if (peer_misbehaved) {
    break_off_if(
        contact.peer,
        {Errc::protocol_error, lnd::Health::remote_error, "it broke the protocol on another"},
        [](Contact& each) { return each.is_open(); });
  } else if (contact.at_home && count_open(contact.peer, contact.worker) == 0) {
    break_off_if(contact.peer,
                 {Errc::connection_lost, lnd::Health::remote_dropped, "its first connection ended"},
                 [](Contact& each) { return !each.at_home; });
  }
}

void Contacts::break_off_all(const Cause& cause, bool forget) {
  for (auto next = contacts_.begin(); next != contacts_.end();) {
    Contact& contact = next++->second;
    forget && !contact.is_dialling() ? release(contact) : break_off(contact, cause);
  }
}

}  // namespace ulnet::rdma
