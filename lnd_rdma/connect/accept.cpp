// The acceptor's side of a connection.
#include <arpa/inet.h>

#include <cerrno>

#include "lnd_rdma/connect/connector.hpp"
#include "lnet/base/format.hpp"

namespace ulnet::rdma {

void Connector::take_request(const CmEvent& event) {
  Owned<rdma_cm_id> cm_id{event.cm_id};
  if (!device_) return;
  if (settings_.require_privileged_port &&
      ntohs(cm_id->route.addr.dst_sin.sin_port) >= IPPORT_RESERVED) {
    return refuse(*cm_id, {{}, "it did not use a privileged port"});
  }
  Hello request;
  if (const Fault fault = decode_hello(event.private_data, request)) {
    ++tally_.protocol_errors;
    return refuse(*cm_id, {{}, fmt::format("it sent {}", fault)});
  }

  const std::uint64_t peer_nid = request.envelope.source_nid;
  const auto verdict = judge_request(identity_, request, describe(peer_nid));
  if (const auto* terms = std::get_if<Terms>(&verdict)) return accept(std::move(cm_id), *terms);

  const auto& refusal = std::get<Refusal>(verdict);
  if (refusal.peer_restarted)
    break_off_earlier_incarnations(peer_nid, request.envelope.source_stamp);
  if (refusal.reject.reason == RejectReason::race) {
    ++tally_.connection_races;
    ++peers_.at(peer_nid).races_lost;
  }
  refuse(*cm_id, refusal);
}

Requester Connector::describe(std::uint64_t peer_nid) const {
  Requester requester{.reads_rejects = device_->capabilities().transport != Transport::iwarp};
  const auto known = peers_.find(peer_nid);
  if (known == peers_.end()) return requester;
  requester.races_lost = known->second.races_lost;
  for (const Contact* contact : known->second.contacts) {
    if (contact->is_open()) requester.incarnation = contact->peer_incarnation;
    // A dial that is still resolving may never get through: not every peer can be dialled.
    if (contact->stage == Stage::requesting) requester.being_dialled = true;
  }
  return requester;
}

void Connector::accept(Owned<rdma_cm_id> cm_id, const Terms& terms) {
  const std::uint64_t peer_nid = terms.outgoing.destination_nid;
  Contact& contact = add_contact(peer_nid, shared_.host.worker_of({Nid::from_nid4(peer_nid)}));
  cm_id->context = reinterpret_cast<void*>(std::uintptr_t{contact.id});
  contact.cm_id = std::move(cm_id);
  peers_.at(peer_nid).races_lost = 0;

  auto ready = make_link(contact, terms.limits.queue_depth);
  if (ready) ready = contact.link->start(*contact.cm_id, terms.limits.queue_depth);
  if (!ready) {
    refuse(*contact.cm_id,
           {reject_from(identity_, RejectReason::no_resources), ready.error().message()});
    return remove_contact(contact);
  }

  const auto private_data = encode_hello(accept_of(terms));
  rdma_conn_param answer = parameters(*contact.link, private_data);
  hand_over(contact, terms);
  ++tally_.connections_accepted;
  if (::rdma_accept(contact.cm_id.get(), &answer) != 0) {
    break_off(contact, {Errc::connection_lost, lnd::Health::local_dropped,
                        fail_errno(errno, "cannot accept its connection").detail});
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
