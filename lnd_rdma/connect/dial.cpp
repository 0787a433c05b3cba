// The initiator's side of a connection.
#include <arpa/inet.h>

#include <algorithm>
#include <cerrno>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/connect/connector.hpp"

namespace ulnet::rdma {
namespace {

constexpr std::chrono::milliseconds resolve_time{5000};
constexpr std::chrono::milliseconds race_pause{5};
constexpr unsigned max_dial_tries = 32;  // Above the races that an acceptor lets us lose.
constexpr int rejected_as_stale = 10;    // By the peer's connection manager, not its software.

sockaddr_in address_of_peer(const ProcessId& peer, std::uint16_t port) {
  return socket_address({htonl(static_cast<std::uint32_t>(peer.nid.nid4()))}, port);
}

}  // namespace

void Connector::serve(const request::Dial& request) {
  Contact& contact = add_contact({Nid::from_nid4(request.peer_nid)}, request.worker);
  if (!settings_.allowed_nids.contains(contact.peer.nid)) {
    return end_dial(
        contact, {Errc::permission_denied, lnd::Health::remote_error, "it is not in allow_nids"});
  }
  // A kernel tells its own depth only when it rejects a deeper one. On iWARP the buffers for the
  // whole proposal would have to be posted first.
  Identity self = identity_;
  if (device_ && !on_iwarp()) self.limits.queue_depth = self.deepest_queue();
  self.limits = known_limits_.of(request.peer_nid).value_or(self.limits);
  contact.proposal.emplace(self, request.peer_nid);
  try_dial(contact);
}

void Connector::try_dial(Contact& contact) {
  if (!device_ || !shared_.link_up) return end_dial(contact, link_down_cause());
  const auto& others = peers_.at(contact.peer).contacts;
  const bool peer_won = std::any_of(others.begin(), others.end(), [&](const Contact* other) {
    return other->is_open() && !other->proposal && other->worker == contact.worker;
  });
  if (contact.tries++ != 0 && peer_won) return end_dial(contact, {});

  const auto start = [&]() -> Result<void> {
    rdma_cm_id* cm_id = nullptr;
    if (::rdma_create_id(channel_.get(), &cm_id,
                         reinterpret_cast<void*>(std::uintptr_t{contact.id}), RDMA_PS_TCP) != 0) {
      return fail_errno(errno, "cannot make an rdma_cm id");
    }
    contact.cm_id.reset(cm_id);
    if (auto bound = bind_source(*cm_id); !bound) return bound;
    sockaddr_in target = address_of_peer(contact.peer, settings_.service);
    if (::rdma_resolve_addr(cm_id, nullptr, reinterpret_cast<sockaddr*>(&target),
                            resolve_time.count()) != 0) {
      return fail_errno(errno, "cannot resolve its address");
    }
    return {};
  };
  enter(contact, Stage::resolving, now_ + 2 * resolve_time);
  if (const auto started = or_no_memory(start); !started) {
    end_dial(contact, {started.code(), lnd::Health::local_dropped, started.error()});
  }
}

// A kernel peer may insist on a privileged port. Connections can share one, but on iWARP it is
// their TCP port.
Result<void> Connector::bind_source(rdma_cm_id& cm_id) {
  if (may_bind_privileged_) {
    int on = 1;
    if (!on_iwarp())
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

Result<void> Connector::advance_dial(Contact& contact, const CmEvent& event) {
  rdma_cm_id* cm_id = contact.cm_id.get();
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (settings_.tos) {
        auto tos = static_cast<std::uint8_t>(*settings_.tos);
        if (::rdma_set_option(cm_id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos) != 0) {
          return fail_errno(errno, "cannot set the type of service");
        }
      }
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

Result<void> Connector::send_request(Contact& contact) {
  const Hello& request = contact.proposal->request();
  if (auto made = make_link(contact, request.limits.queue_depth); !made) return made;
  // An iWARP device starts the queue pair itself when the answer comes. The depth can only go down.
  auto prepared = on_iwarp() ? contact.link->start(*contact.cm_id, request.limits.queue_depth)
                             : contact.link->initialise(*contact.cm_id);
  if (!prepared) return prepared;
  const auto private_data = encode_hello(request);
  rdma_conn_param connect = parameters(*contact.link, private_data);
  if (::rdma_connect(contact.cm_id.get(), &connect) != 0) {
    return fail_errno(errno, "cannot send a connection request");
  }
  enter(contact, Stage::requesting, now_ + settings_.handshake_time());
  return {};
}

Result<void> Connector::take_accept(Contact& contact, const CmEvent& event) {
  const auto terms = contact.proposal->accepted(event.private_data);
  if (!terms) {
    ++tally_.protocol_errors;
    return terms.error();
  }
  if (!on_iwarp()) {
    auto started = contact.link->start(*contact.cm_id, terms->limits.queue_depth);
    if (!started) return started;
  }
  break_off_earlier_incarnations(contact.peer, terms->outgoing.destination_stamp);
  hand_over(contact, *terms);
  if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE && ::rdma_establish(contact.cm_id.get()) != 0) {
    return fail_errno(errno, "cannot finish the handshake");
  }
  ++tally_.connections_dialled;
  establish(contact);
  return {};
}

void Connector::take_reject(Contact& contact, const CmEvent& event) {
  const std::optional<Reject> reject = decode_reject(event.private_data);
  if (reject) {
    ++tally_.rejects_received;
    const auto retry = or_no_memory([&] { return contact.proposal->rejected(*reject); });
    if (!retry) {
      return end_dial(contact, {retry.code(), lnd::Health::remote_dropped, retry.error()});
    }
  } else if (event.status != rejected_as_stale) {
    return end_dial(contact, {Errc::connection_refused, lnd::Health::network_timeout, [&] {
                                return fmt::format(
                                    "no LNet node listens on {} (reject status {})",
                                    to_text(address_of_peer(contact.peer, settings_.service)),
                                    event.status);
                              }});
  }
  if (contact.tries >= max_dial_tries) {
    return end_dial(
        contact, {Errc::connection_refused, lnd::Health::remote_dropped,
                  [&] { return fmt::format("it rejected {} requests in a row", contact.tries); }});
  }

  // After a race, the winner's request should be about to arrive.
  const bool race = reject && reject->reason == RejectReason::race;
  if (race) ++tally_.connection_races;
  ++tally_.connect_retries;
  contact.link.reset();
  contact.cm_id.reset();
  enter(contact, Stage::pausing, race || !reject ? now_ + race_pause : now_);
}

void Connector::end_dial(Contact& contact, Cause cause) {
  if (cause.status != Errc::ok) {
    ++tally_.connect_failures;
    cause.why = [&] {
      return fmt::format("cannot connect to {}: {}", contact.peer.nid, cause.why.text());
    };
    shared_.log(LogLevel::warning, cause.why);
  }
  shared_.tell(contact.worker, notice::DialEnded{contact.peer.nid.nid4(), std::move(cause)});
  remove_contact(contact);
}

}  // namespace ulnet::rdma
