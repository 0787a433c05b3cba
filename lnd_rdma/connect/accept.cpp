// The acceptor's side of a connection.
#include <arpa/inet.h>

#include <cerrno>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/connect/connector.hpp"

namespace ulnet::rdma {

void Connector::answer_request(Owned<rdma_cm_id> cm_id, Bytes private_data) {
  if (!device_) return;
  Hello request;
  if (const Fault fault = decode_hello(private_data, request)) {
    ++tally_.protocol_errors;
    return refuse(*cm_id, {{}, fmt::format("it sent {}", fault)});
  }
  const sockaddr_in origin = cm_id->route.addr.dst_sin;
  const auto peer = identify(request, origin);
  if (!peer) {
    ++tally_.callers_denied;
    return refuse(*cm_id, {{}, peer.error().detail});
  }

  auto verdict = judge_request(identity_, request, describe(*peer));
  if (const auto* refusal = std::get_if<Refusal>(&verdict)) {
    if (refusal->peer_restarted)
      break_off_earlier_incarnations(*peer, request.envelope.source_stamp);
    if (refusal->reject.reason == RejectReason::race) {
      ++tally_.connection_races;
      ++peers_.at(*peer).races_lost;
    }
    return refuse(*cm_id, *refusal);
  }
  if (const auto limit = admission_.obstacle(origin.sin_addr.s_addr)) {
    ++tally_.callers_over_limit;
    return refuse(*cm_id, {reject_from(identity_, RejectReason::no_resources), *limit});
  }
  auto& terms = std::get<Terms>(verdict);
  if (is_user_process(*peer)) terms.alias = *peer;
  if (terms.alias && request.role == Role::node) {
    shared_.host.log(LogLevel::warning,
                     fmt::format("{} takes the caller from {} for the user process {}: only a "
                                 "port below 1024 speaks for a NID (require_privileged_port)",
                                 shared_.nid, to_text(origin), *peer));
  }
  accept(std::move(cm_id), *peer, terms);
}

// Who the caller is to this node, or why it may not connect.
Result<ProcessId> Connector::identify(const Hello& request, const sockaddr_in& origin) const {
  const bool any_user = ntohs(origin.sin_port) >= IPPORT_RESERVED;
  if (any_user && settings_.high_ports == HighPorts::rejected) {
    return fail(Errc::permission_denied, "it did not use a privileged port");
  }
  const Nid claimed = Nid::from_nid4(request.envelope.source_nid);
  const bool believed = !any_user || settings_.high_ports == HighPorts::believed;
  const Nid nid = settings_.check_address || !believed
                      ? Nid{shared_.nid.net(), ntohl(origin.sin_addr.s_addr)}
                      : claimed;
  if (settings_.check_address && nid != claimed && request.role == Role::node) {
    return fail(
        Errc::permission_denied,
        "it claims to be {}, which is not its address on {}; behind NAT, set check_address=0",
        claimed, nid.net());
  }
  if (!settings_.allowed_nids.contains(nid)) {
    return fail(Errc::permission_denied, "{} is not in allow_nids", nid);
  }
  if (request.role == Role::node && believed) return ProcessId{nid};

  const std::uint64_t incarnation = request.envelope.source_stamp;
  const ProcessId alias = alias_of(nid, incarnation);
  const auto alias_holder = describe(alias).incarnation;
  // A user process cannot have restarted, since its name would have changed.
  if (alias_holder.value_or(incarnation) != incarnation) {
    return fail(Errc::permission_denied, "another process is {}", alias);
  }
  const bool nid_is_taken =
      nid == shared_.nid || describe({nid}).incarnation.value_or(incarnation) != incarnation;
  const bool needs_alias = !believed || request.role == Role::anonymous || nid != claimed ||
                           nid_is_taken || alias_holder;
  return needs_alias ? alias : ProcessId{nid};
}

Requester Connector::describe(const ProcessId& peer) const {
  Requester requester{.reads_rejects = !on_iwarp()};
  const auto known = peers_.find(peer);
  if (known == peers_.end()) return requester;
  requester.races_lost = known->second.races_lost;
  for (const Contact* contact : known->second.contacts) {
    if (contact->is_open()) requester.incarnation = contact->peer_incarnation;
    // A dial that is still resolving may never get through: not every peer can be dialled.
    if (contact->stage == Stage::requesting) requester.being_dialled = true;
  }
  return requester;
}

void Connector::accept(Owned<rdma_cm_id> cm_id, const ProcessId& peer, const Terms& terms) {
  const auto private_data = encode_hello(accept_of(terms));
  Contact& contact = add_contact(peer, shared_.host.worker_of(peer));
  cm_id->context = reinterpret_cast<void*>(std::uintptr_t{contact.id});
  contact.cm_id = std::move(cm_id);
  peers_.at(peer).races_lost = 0;

  const auto ready = or_no_memory([&] {
    auto made = make_link(contact, terms.limits.queue_depth);
    return made ? contact.link->start(*contact.cm_id, terms.limits.queue_depth) : made;
  });
  if (!ready) {
    if_memory_allows([&] {
      refuse(*contact.cm_id,
             {reject_from(identity_, RejectReason::no_resources), ready.error().message()});
    });
    return remove_contact(contact);
  }

  rdma_conn_param answer = parameters(*contact.link, private_data);
  hand_over(contact, terms);
  contact.admitted_from = contact.cm_id->route.addr.dst_sin.sin_addr.s_addr;
  with_reserve([&] { admission_.add_handshake(*contact.admitted_from); });
  ++tally_.connections_accepted;
  if (terms.alias) ++tally_.callers_anonymous;
  if (::rdma_accept(contact.cm_id.get(), &answer) != 0) {
    break_off(contact, {Errc::connection_lost, lnd::Health::local_dropped, [cause = errno] {
                          return fail_errno(cause, "cannot accept its connection").detail;
                        }});
  }
}

void Connector::refuse(rdma_cm_id& cm_id, const Refusal& refusal) {
  // The other reasons are steps of a negotiation.
  const RejectReason reason = refusal.reject.reason;
  const bool fails = reason == RejectReason::fatal || reason == RejectReason::no_resources;
  shared_.host.log(fails ? LogLevel::warning : LogLevel::debug,
                   fmt::format("{} rejected a connection from {}: {}", shared_.nid,
                               to_text(cm_id.route.addr.dst_sin), refusal.why));
  ++tally_.rejects_sent;
  const auto private_data = encode_reject(refusal.reject);
  ::rdma_reject(&cm_id, private_data.data(), static_cast<std::uint8_t>(private_data.size()));
}

}  // namespace ulnet::rdma
