#include "lnd_rdma/connect/acceptor.hpp"

#include <arpa/inet.h>

#include <cerrno>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {

void Acceptor::answer(Owned<rdma_cm_id> cm_id, Bytes private_data) {
  if (port_.device() == nullptr) return;
  Hello request;
  if (const Fault fault = decode_hello(private_data, request)) {
    ++shared_.connector_tally.protocol_errors;
    return refuse(*cm_id, {{}, fmt::format("it sent {}", fault)});
  }
  const sockaddr_in origin = cm_id->route.addr.dst_sin;
  const auto peer = identify(request, origin);
  if (!peer) {
    ++shared_.connector_tally.callers_denied;
    return refuse(*cm_id, {{}, peer.error().detail});
  }

  Requester requester = describe(*peer);
  requester.suits_dc = port_.suits_dc(*cm_id);
  auto verdict = judge_request(port_.identity(), request, requester);
  if (const auto* refusal = std::get_if<Refusal>(&verdict)) {
    if (refusal->peer_restarted)
      contacts_.break_off_earlier_incarnations(*peer, request.envelope.source_stamp);
    if (refusal->reject.reason == RejectReason::race) {
      ++shared_.connector_tally.connection_races;
      ++contacts_.of(*peer)->races_lost;
    }
    return refuse(*cm_id, *refusal);
  }
  const Nid address{shared_.nid.net(), ntohl(origin.sin_addr.s_addr)};
  auto permit = admission_.admit(address, peer->nid);
  if (!permit) {
    ++shared_.connector_tally.callers_over_limit;
    return refuse(
        *cm_id, {reject_from(port_.identity(), RejectReason::no_resources), permit.error().detail});
  }
  auto& terms = std::get<Terms>(verdict);
  if (is_user_process(*peer)) terms.alias = *peer;
  if (terms.alias && request.role == Role::node) {
    shared_.host.log(LogLevel::warning,
                     fmt::format("{} takes the caller from {} for the user process {}: only a "
                                 "port below 1024 speaks for a NID (require_privileged_port)",
                                 shared_.nid, to_text(origin), *peer));
  }
  Contact& contact = contacts_.add(*peer, choose_worker(*peer));
  cm_id->context = reinterpret_cast<void*>(std::uintptr_t{contact.id});
  contact.cm_id = std::move(cm_id);
  contact.permit = *std::move(permit);
  contacts_.of(*peer)->races_lost = 0;
  accept(contact, terms, address);
}

// Who the caller is to this node, or why it may not connect.
Result<ProcessId> Acceptor::identify(const Hello& request, const sockaddr_in& origin) const {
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
  if (!settings_.admission.allowed_nids.contains(nid)) {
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

Requester Acceptor::describe(const ProcessId& peer) const {
  Requester requester{.reads_rejects = !port_.on_iwarp()};
  const Contacts::OfPeer* known = contacts_.of(peer);
  if (known == nullptr) return requester;
  requester.races_lost = known->races_lost;
  for (const Contact* contact : known->contacts) {
    if (contact->is_open()) requester.incarnation = contact->peer_incarnation;
    // A dial that is still resolving may never get through: not every peer can be dialled.
    if (contact->stage == Contact::Stage::requesting && contact->at_home)
      requester.being_dialled = true;
  }
  return requester;
}

// The worker that has the fewest of the peer's connections, counting from its home.
unsigned Acceptor::choose_worker(const ProcessId& peer) const {
  const unsigned home = shared_.host.worker_of(peer);
  unsigned chosen = home;
  for (std::size_t step = 1; step < shared_.workers.size(); ++step) {
    const auto worker = static_cast<unsigned>((home + step) % shared_.workers.size());
    if (contacts_.count_open(peer, worker) < contacts_.count_open(peer, chosen)) chosen = worker;
  }
  return chosen;
}

void Acceptor::accept(Contact& contact, const Terms& terms, const Nid& address) {
  std::vector<std::byte> private_data;
  const auto ready = or_no_memory([&] {
    auto made = terms.uses_dc() ? contacts_.make_dc_queues(contact)
                                : contacts_.make_queues(contact, terms.limits.queue_depth);
    if (!made) return made;
    private_data = encode_hello(accept_of(terms, contact.queues->dc_address()));
    return terms.uses_dc() ? made : contact.queues->start(*contact.cm_id, terms.limits.queue_depth);
  });
  if (!ready) {
    if_memory_allows([&] {
      refuse(*contact.cm_id,
             {reject_from(port_.identity(), RejectReason::no_resources), ready.error().message()});
    });
    return contacts_.remove(contact);
  }

  rdma_conn_param answer = port_.parameters(contact.queues->queue_pair().number(), private_data);
  contacts_.hand_over(contact, terms);
  contacts_.await_handshake(contact, address);
  ++shared_.connector_tally.connections_accepted;
  if (terms.alias) ++shared_.connector_tally.callers_anonymous;
  if (::rdma_accept(contact.cm_id.get(), &answer) != 0) {
    contacts_.break_off(contact,
                        {Errc::connection_lost, lnd::Health::local_dropped, [cause = errno] {
                           return fail_errno(cause, "cannot accept its connection").detail;
                         }});
  }
}

void Acceptor::refuse(rdma_cm_id& cm_id, const Refusal& refusal) {
  // The other reasons are steps of a negotiation.
  const RejectReason reason = refusal.reject.reason;
  const bool fails = reason == RejectReason::fatal || reason == RejectReason::no_resources;
  shared_.host.log(fails ? LogLevel::warning : LogLevel::debug,
                   fmt::format("{} rejected a connection from {}: {}", shared_.nid,
                               to_text(cm_id.route.addr.dst_sin), refusal.why));
  ++shared_.connector_tally.rejects_sent;
  const auto private_data = encode_reject(refusal.reject);
  ::rdma_reject(&cm_id, private_data.data(), static_cast<std::uint8_t>(private_data.size()));
}

}  // namespace ulnet::rdma
