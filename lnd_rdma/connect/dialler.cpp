#include "lnd_rdma/connect/dialler.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cerrno>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {
namespace {

constexpr std::chrono::milliseconds resolve_time{5000};
constexpr std::chrono::milliseconds race_pause{5};
constexpr unsigned max_dial_tries = 32;  // Above the races that an acceptor lets us lose.
constexpr std::size_t max_spread_workers = 8;
constexpr int rejected_as_stale = 10;  // By the peer's connection manager, not its software.

sockaddr_in address_of_peer(const ProcessId& peer, std::uint16_t port) {
  return socket_address({htonl(static_cast<std::uint32_t>(peer.nid.nid4()))}, port);
}

}  // namespace

void Dialler::dial(const ProcessId& peer, unsigned worker) {
  Contact& contact = contacts_.add(peer, worker);
  if (!settings_.admission.allowed_nids.contains(contact.peer.nid)) {
    return contacts_.break_off(
        contact, {Errc::permission_denied, lnd::Health::remote_error, "it is not in allow_nids"});
  }
  // A kernel tells its own depth only when it rejects a deeper one. On iWARP the buffers for the
  // whole proposal would have to be posted first.
  Identity self = port_.identity();
  if (port_.device() != nullptr && !port_.on_iwarp())
    self.limits.queue_depth = self.deepest_queue();
  self.limits = contacts_.known_limits.of(peer.nid.nid4()).value_or(self.limits);
  contact.proposal.emplace(self, peer.nid.nid4());
  try_again(contact);
}

void Dialler::spread(const ProcessId& peer) {
  const unsigned home = shared_.host.worker_of(peer);
  const std::size_t workers = shared_.workers.size();
  if (contacts_.count_open(peer, home) == 0) return;
  for (std::size_t step = 1; step < std::min(workers, max_spread_workers); ++step) {
    const auto worker = static_cast<unsigned>((home + step) % workers);
    const auto& known = contacts_.of(peer)->contacts;
    if (std::ranges::count(known, worker, &Contact::worker) == 0) dial(peer, worker);
  }
}

void Dialler::try_again(Contact& contact) {
  if (port_.device() == nullptr || !shared_.link_up) {
    return contacts_.break_off(contact, port_.link_down_cause());
  }
  const bool peer_won = std::ranges::any_of(contacts_.of(contact.peer)->contacts, [&](auto* other) {
    return other->is_open() && !other->proposal && other->worker == contact.worker;
  });
  if (contact.tries++ != 0 && peer_won) return contacts_.break_off(contact, {});
  contacts_.enter(contact, Contact::Stage::resolving, 2 * resolve_time);
  if (const auto started = or_no_memory([&] { return resolve(contact); }); !started) {
    contacts_.break_off(contact, {started.code(), lnd::Health::local_dropped, started.error()});
  }
}

Result<void> Dialler::resolve(Contact& contact) {
  auto made = port_.make_id(contact.id);
  if (!made) return made.error();
  contact.cm_id = std::move(*made);
  if (auto bound = bind_source(*contact.cm_id); !bound) return bound;
  sockaddr_in target = address_of_peer(contact.peer, settings_.service);
  if (::rdma_resolve_addr(contact.cm_id.get(), nullptr, reinterpret_cast<sockaddr*>(&target),
                          resolve_time.count()) != 0) {
    return fail_errno(errno, "cannot resolve its address");
  }
  return {};
}

// A kernel peer may insist on a privileged port. Connections can share one, but on iWARP it is
// their TCP port.
Result<void> Dialler::bind_source(rdma_cm_id& cm_id) {
  if (may_bind_privileged_) {
    int on = 1;
    if (!port_.on_iwarp())
      ::rdma_set_option(&cm_id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on);
    int cause = EADDRINUSE;
    for (std::uint16_t port = IPPORT_RESERVED - 1; port >= 512 && cause == EADDRINUSE; --port) {
      if (port != settings_.service) cause = bind_to(cm_id, settings_.address, port);
    }
    if (cause == 0) return {};
    if (cause == EACCES) may_bind_privileged_ = false;
  }
  if (const int cause = bind_to(cm_id, settings_.address, 0)) {
    return fail_errno(cause, "cannot bind to {}", to_text(socket_address(settings_.address, 0)));
  }
  return {};
}

void Dialler::take(Contact& contact, const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_REJECTED) return take_reject(contact, event);
  const auto advanced = or_no_memory([&] { return advance(contact, event); });
  if (advanced) return;
  Cause cause{advanced.code(), lnd::Health::local_dropped, advanced.error()};
  if (cause.status == Errc::unreachable) cause.health = lnd::Health::network_timeout;
  if (cause.status == Errc::protocol_error) cause.health = lnd::Health::remote_dropped;
  // A peer that goes away takes back its answer, and the kernel then calls every step invalid.
  if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE && cause.status == Errc::invalid_argument) {
    cause = {Errc::connection_lost, lnd::Health::remote_dropped, cause.why};
  }
  contacts_.break_off(contact, std::move(cause));
}

Result<void> Dialler::advance(Contact& contact, const CmEvent& event) {
  rdma_cm_id* cm_id = contact.cm_id.get();
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (auto set = set_type_of_service(*cm_id, settings_.tos); !set) return set;
      if (::rdma_resolve_route(cm_id, resolve_time.count()) != 0) {
        return fail_errno(errno, "cannot resolve a route");
      }
      return {};
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return send_request(contact);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:  // On iWARP.
      return take_accept(contact, event);
    default:
      return fail(Errc::unreachable, "{} is unreachable ({}, status {})",
                  to_text(address_of_peer(contact.peer, settings_.service)),
                  ::rdma_event_str(event.type), event.status);
  }
}

// Returns the number for the request.
Result<std::uint32_t> Dialler::prepare_queue_pair(Contact& contact) {
  const Hello& request = contact.proposal->request();
  if (request.dc == DcWish::required) return invent_queue_pair_number();
  if (auto made = contacts_.make_queues(contact, request.limits.queue_depth); !made)
    return made.error();
  // An iWARP device starts the queue pair itself when the answer comes. The depth can only go down.
  auto prepared = port_.on_iwarp()
                      ? contact.queues->start(*contact.cm_id, request.limits.queue_depth)
                      : contact.queues->initialise(*contact.cm_id);
  if (!prepared) return prepared.error();
  return contact.queues->queue_pair().number();
}

Result<void> Dialler::send_request(Contact& contact) {
  if (!port_.suits_dc(*contact.cm_id)) contact.proposal->forgo_dc();
  const auto number = prepare_queue_pair(contact);
  if (!number) return number.error();
  const auto private_data = encode_hello(contact.proposal->request());
  rdma_conn_param connect = port_.parameters(*number, private_data);
  if (::rdma_connect(contact.cm_id.get(), &connect) != 0) {
    return fail_errno(errno, "cannot send a connection request");
  }
  contacts_.enter(contact, Contact::Stage::requesting, settings_.handshake_time());
  return {};
}

Result<void> Dialler::take_accept(Contact& contact, const CmEvent& event) {
  const auto terms = contact.proposal->accepted(event.private_data);
  if (!terms) {
    ++shared_.connector_tally.protocol_errors;
    return terms.error();
  }
  if (terms->uses_dc()) {
    if (auto made = contacts_.make_dc_queues(contact); !made) return made;
  } else if (!port_.on_iwarp()) {
    auto started = contact.queues->start(*contact.cm_id, terms->limits.queue_depth);
    if (!started) return started;
  }
  contacts_.break_off_earlier_incarnations(contact.peer, terms->outgoing.destination_stamp);
  contacts_.hand_over(contact, *terms);
  if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE && ::rdma_establish(contact.cm_id.get()) != 0) {
    return fail_errno(errno, "cannot finish the handshake");
  }
  ++shared_.connector_tally.connections_dialled;
  contacts_.establish(contact);
  return {};
}

void Dialler::take_reject(Contact& contact, const CmEvent& event) {
  const std::optional<Reject> reject = decode_reject(event.private_data);
  if (reject) {
    ++shared_.connector_tally.rejects_received;
    const auto retry = or_no_memory([&] { return contact.proposal->rejected(*reject); });
    if (!retry) {
      return contacts_.break_off(contact,
                                 {retry.code(), lnd::Health::remote_dropped, retry.error()});
    }
  } else if (event.status != rejected_as_stale) {
    return contacts_.break_off(
        contact, {Errc::connection_refused, lnd::Health::network_timeout, [&] {
                    return fmt::format("no LNet node listens on {} (reject status {})",
                                       to_text(address_of_peer(contact.peer, settings_.service)),
                                       event.status);
                  }});
  }
  if (contact.tries >= max_dial_tries) {
    return contacts_.break_off(
        contact, {Errc::connection_refused, lnd::Health::remote_dropped,
                  [&] { return fmt::format("it rejected {} requests in a row", contact.tries); }});
  }

  // After a race, the winner's request should be about to arrive.
  const bool race = reject && reject->reason == RejectReason::race;
  if (race) ++shared_.connector_tally.connection_races;
  ++shared_.connector_tally.connect_retries;
  contact.queues.reset();
  contact.cm_id.reset();
  contacts_.enter(contact, Contact::Stage::pausing, race || !reject ? race_pause : Duration{});
}

}  // namespace ulnet::rdma
