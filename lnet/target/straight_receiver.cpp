#include "lnet/target/straight_receiver.hpp"

namespace ulnet::core {

bool StraightReceiver::take(WorkerLink& arrival, const wire::Header& header,
                            const std::byte* payload, EventQueue::Entry& entry) {
  if (header.portal - 1 >= portal_count - 1) return false;
  const PeerView& source = *arrival.view;
  Event& event = entry.event;
  event.type = EventType::put;
  event.portal = header.portal;
  event.requested_bytes = event.size_bytes = header.payload_bytes;
  event.match_bits = header.match_bits;
  event.header_data = header.header_data;
  event.target = header.destination;
  event.source = header.source;
  event.initiator.nid = source.primary;
  event.initiator.pid = header.source.pid;
  event.sender = header.source.nid;
  if (header.handle.is_none()) return table_.place(header, payload, *source.nids, entry);
  return take_with_handle(arrival, header, payload, entry);
}

bool StraightReceiver::take_with_handle(WorkerLink& arrival, const wire::Header& header,
                                        const std::byte* payload, EventQueue::Entry& entry) {
  if (wire::wants_ack(header.handle)) {
    entry.ack_by = &arrival;
    entry.handle = header.handle;
  }
  const auto place = [&] { return table_.place(header, payload, *arrival.view->nids, entry); };
  if (!wire::has_any(header.handle, wire::handle_bit::numbered | wire::handle_bit::addressee)) {
    return place();
  }
  if (!guard_.is_addressee(header.handle)) return false;
  if (!wire::has_any(header.handle, wire::handle_bit::numbered)) return place();
  // A numbered PUT that wants an ACK needs a record, since its copy must not be acknowledged before
  // the original's handler has run.
  return !wire::wants_ack(header.handle) && ledger_.place_once(header.handle, loop_.now(), place);
}

void StraightReceiver::acknowledge(const EventQueue::Entry& entry) {
  WorkerLink& by = *entry.ack_by;
  const wire::Header header{.destination = by.link.next_hop,
                            .source = {by.link.local.nid},
                            .type = MessageType::ack,
                            .handle = entry.handle,
                            .match_bits = entry.event.match_bits,
                            .portal = entry.event.portal,
                            .length_bytes = entry.event.size_bytes};
  if (transmitter_.send_copy(by, header, {})) return;
  Message* ack = intake_.admit(header, by);
  if (ack == nullptr) return void(intake_.drop(header, by, DropCause::no_room));
  ack->role = Role::answered;
  ack->outgoing() = {};
  transmitter_.send_by(*ack, by.link);
}

}  // namespace ulnet::core
