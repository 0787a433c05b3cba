#include "lnet/initiator/responses.hpp"

namespace ulnet::core {
namespace {

// A response is welcome only from the process that was asked, under any of its NIDs. Through a
// router the source is only a claim, and the router may have chosen a NID that we do not know.
bool is_senders_cookie(const wire::Handle& handle, const PeerView& source, const Link& arrival) {
  const std::uint64_t cookie = handle.node_cookie & wire::handle_bit::secret;
  return cookie == arrival.cookie || arrival.remote == nullptr || source.id != arrival.next_hop ||
         std::ranges::count(source.cookies, cookie) != 0;
}

// Takes the right to fill the operation's sink and to give it its result.
bool claim(Operation& operation, const wire::Handle& handle) {
  std::uint64_t ticket = ticket_for(handle);
  return operation.response_ticket.compare_exchange_strong(ticket, 0);
}

std::uint32_t bytes_moved(const wire::Header& response) {
  return response.type == MessageType::reply ? response.payload_bytes : response.length_bytes;
}

bool asks_for_receipt(const wire::Header& response) {
  return response.type == MessageType::reply &&
         wire::has_any(response.handle, wire::handle_bit::numbered);
}

}  // namespace

Operation* Responses::find(const wire::Header& header, const PeerView& source,
                           const Link& arrival) const {
  const std::uint64_t id = header.handle.object_cookie;
  const bool answers_get = (SlotId::tag(id) & Operation::get_tag) != 0;
  const bool fits = answers_get == (header.type == MessageType::reply) || wire::refusal_in(header);
  return fits && is_senders_cookie(header.handle, source, arrival) ? operations_.find_slot(id)
                                                                   : nullptr;
}

bool Responses::take_whole(const WorkerLink& arrival, const wire::Header& header,
                           const std::byte* payload, EventQueue::Entry& entry) {
  if (SlotId::worker(header.handle.object_cookie) != loop_.index || asks_for_receipt(header))
    return false;
  Operation* operation = find(header, *arrival.view, arrival.link);
  // The ticket comes first, since another thread may be filling in a slot that has none. A
  // refusal's length exceeds every sink's.
  if (operation == nullptr || operation->response_ticket.load() != ticket_for(header.handle) ||
      bytes_moved(header) > operation->fragments.size_bytes() || operation->fragments.on_device() ||
      !claim(*operation, header.handle)) {
    return false;
  }
  operation->fragments.write(0, payload, header.payload_bytes);
  entry.handler = this;
  entry.event.user_data = std::bit_cast<std::uintptr_t>(operation);
  entry.event.size_bytes = bytes_moved(header);
  return true;
}

void Responses::on_event(const Event& event) {
  Operation& operation = *std::bit_cast<Operation*>(std::uintptr_t{event.user_data});
  operation.progress.response_open = false;
  operations_.succeed(operation, event.size_bytes);
}

lnd::Verdict Responses::take(Message& response, const PeerView& source) {
  const wire::Header& header = response.header;
  const Link& link = response.arrival->link;
  response.role = Role::response;
  const bool is_notice = wire::refusal_in(header) && take_notice(header, link);
  Operation* operation = is_notice ? nullptr : find(header, source, link);
  if (operation == nullptr || !claim(*operation, header.handle)) [[unlikely]] {
    // On a slow path the answers to repeated pings come late as a matter of course.
    if (!is_notice && !wire::is_of_portal_zero(header.handle)) {
      intake_.drop(header, *response.arrival, DropCause::late_response);
    }
    intake_.recycle(response);
    return {lnd::Verdict::drop};
  }
  const FragmentList& sink = operation->fragments;
  const bool fits = header.payload_bytes <= sink.size_bytes();
  response.operation = operation;
  response.force_at = &operation->sink_due;
  response.incoming() = fits ? sink.range(0, header.payload_bytes) : lnd::Payload{};
  if (!sink.on_device() || link.local.carries_device_memory.get()) [[likely]] {
    return {lnd::Verdict::place, &response};
  }
  response.outcome.status = Errc::not_supported;
  loop_.enqueue(response, Stage::received);
  return {lnd::Verdict::drop};
}

// Acts on what a refusal says of the network. Returns whether no operation waits for it.
bool Responses::take_notice(const wire::Header& header, const Link& arrival) {
  if (arrival.remote == nullptr) return false;
  const auto refusal = wire::refusal_in(header);
  if (refusal == wire::Refusal::wrong_node) attempts_.doubt(header.source.nid);
  if (refusal >= wire::Refusal::recent_loss) {
    const std::lock_guard lock{network_.mutex};
    trials_.take_report(*arrival.remote, header);
    return true;
  }
  if ((SlotId::tag(header.handle.object_cookie) & Operation::get_tag) != 0 ||
      wire::wants_ack(header.handle)) {
    return false;
  }
  // The PUT has long had its result, so only the log can tell.
  loop_.runtime.log(LogLevel::warning, "a PUT without ACK to {} was lost: {}", header.source,
                    refusal == wire::Refusal::wrong_node ? "another node has that NID now"
                    : refusal == wire::Refusal::disputed_source
                        ? "another node lists the NID that it was sent from"
                        : "a router could not pass it on");
  return true;
}

void Responses::arrived(Message& response) {
  Operation& operation = *response.operation;
  const wire::Header& header = response.header;
  const Errc status = response.outcome.status;
  const std::uint32_t size = bytes_moved(header);
  if (const auto refusal = wire::refusal_in(header); refusal && status == Errc::ok) [[unlikely]] {
    operation.progress.refused = true;
    operation.refusal = *refusal;
    operation.refuser_uptime = wire::time_in_refusal(header);
  }
  if (status == Errc::ok && asks_for_receipt(header)) [[unlikely]] {
    response.answer_only(wire::Refusal::receipt);
    responder_.respond(response, MessageType::ack);
  } else if (loop_.keeps(response.home, response, Stage::recycle)) {
    intake_.recycle(response);
  }
  operation.progress.response_open = false;
  if (status == Errc::bad_address)
    return operations_.settle(operation, status);  // No other path would help.
  if (status != Errc::ok || operation.progress.refused) {
    // While it is sending, Operations::left() finds the response closed.
    if (!operation.progress.sending) attempts_.failed(operation, {status, answer_lost.health});
    return;
  }
  if (size > operation.fragments.size_bytes())
    return operations_.settle(operation, Errc::protocol_error);
  operations_.succeed(operation, size);
}

}  // namespace ulnet::core
