#include "lnet/initiator/straight_sender.hpp"

namespace ulnet::core {
namespace {

// More than any channel copies.
constexpr std::size_t unfit_bytes = max_message_bytes + 1;

// Returns `unfit_bytes` or more for a list that needs the checks and the tidying of an operation.
std::size_t plain_size(std::span<const Fragment> fragments) {
  constexpr std::size_t most_fragments = 8;
  if (fragments.size() == 1) [[likely]] {
    return fragments[0].size != 0 && fragments[0].data != nullptr ? fragments[0].size : unfit_bytes;
  }
  if (fragments.size() > most_fragments) return unfit_bytes;
  std::size_t size = 0;
  for (const Fragment& each : fragments) {
    if (each.size - 1 >= max_message_bytes || each.data == nullptr) return unfit_bytes;
    size += each.size;
  }
  return size;
}

}  // namespace

// The messages of one batch share a rail, so that they can share the device's work.
inline WorkerLink* StraightSender::choose_rail(PeerView& view) {
  if (view.batch != ports_.batch()) {
    const PeerView::Path* path = chooser_.take_turn(view);
    view.batch = ports_.batch();
    view.batch_link =
        path != nullptr && path->link->worker == loop_.index ? &path->link->home : nullptr;
  }
  return view.batch_link;
}

// Finds the link for the request, and puts its two ends into the header.
inline bool StraightSender::resolve(const PutRequest& request) {
  run_view_ = nullptr;
  PeerView* view = views_.find_current(request.target);
  if (view == nullptr || !view->takes_straight || view->discovery_asked || !view->backlog.empty())
    return false;
  if (!request.source.is_any() &&
      !(view->has_one_path && request.source == view->paths.front().link->local.nid)) {
    return false;
  }
  WorkerLink* by = view->has_one_path ? view->batch_link : choose_rail(*view);
  if (by == nullptr || !Transmitter::is_clear(*by)) return false;
  header_.destination = by->link.next_hop;
  header_.source.nid = by->link.local.nid;
  header_.handle = {};
  run_view_ = view;
  run_link_ = by;
  return true;
}

inline bool StraightSender::send(const PutRequest& request, std::size_t max_bytes) {
  if (!copy_.allows_straight_path() || operations_.has_posted() ||
      request.portal - 1 >= portal_count - 1 || !request.gateway.is_any() ||
      request.timeout < Duration{}) {
    return false;
  }
  const std::size_t size = plain_size(request.fragments);
  if (size > max_bytes || memory_.on_device(request.fragments)) return false;
  bool goes_on = false;
  if (run_view_ != nullptr) [[likely]] {
    goes_on =
        run_view_->id == request.target && request.source.is_any() && views_.is_current(*run_view_);
  }
  if (!goes_on && !resolve(request)) return false;

  PeerView& view = *run_view_;
  WorkerLink& by = *run_link_;
  header_.payload_bytes = static_cast<std::uint32_t>(size);
  header_.match_bits = request.match_bits;
  header_.header_data = request.header_data;
  header_.portal = request.portal;
  header_.offset = request.offset;
  if (!view.has_one_path) {
    // The number lets the target know a copy, should the driver give this one back.
    namespace bit = wire::handle_bit;
    header_.handle = {bit::from_ulnet | bit::numbered | bit::no_ack | view.ni->cookie |
                          (by.link.remote != view.ni ? view.addressee_tag : 0),
                      SlotId::make(view.next_put_number, 0, loop_.index, 0)};
    by.copied_for_instance = view.instance;
  }
  if (!transmitter_.copy(by, MessageType::put, header_, {request.fragments.data(), 0, size})) {
    end_run();
    return false;
  }
  if (!view.has_one_path) ++view.next_put_number;
  if (goes_on) return true;
  by.last_put_without_ack.set(loop_.now());
  transmitter_.flush_soon(by);
  loop_.note_work();
  if (loop_.is_in_turn()) end_run();
  return true;
}

Result<OperationId> StraightSender::put(const PutRequest& request) {
  if (request.ack || request.handler == nullptr || !loop_.is_own_thread() || !events_.has_room() ||
      !send(request, max_message_bytes)) {
    return put_as_operation(request);
  }
  EventQueue::Entry& entry = events_.next();
  entry.handler = request.handler;
  // The queue has only these events, so their other members keep their first values.
  Event& event = entry.event;
  event.type = EventType::send;
  event.released = true;
  event.user_data = request.user_data;
  event.portal = header_.portal;
  event.requested_bytes = event.size_bytes = header_.payload_bytes;
  event.match_bits = header_.match_bits;
  event.header_data = header_.header_data;
  event.target = header_.destination;
  event.source = event.initiator = header_.source;
  event.sender = header_.source.nid;
  events_.push();
  // No operation ever has this slot, so a cancel finds nothing.
  return OperationId{SlotId::make(++ids_given_, SlotId::max_slots, loop_.index, 0)};
}

Result<OperationId> StraightSender::put_as_operation(const PutRequest& request) {
  return operations_.put(request);
}

Errc StraightSender::inject(const PutRequest& request) {
  if (request.ack || request.handler != nullptr) return Errc::invalid_argument;
  return loop_.is_own_thread() && send(request, max_inject_bytes) ? Errc::ok
                                                                  : inject_as_operation(request);
}

Errc StraightSender::inject_as_operation(const PutRequest& request) {
  std::size_t size = 0;
  for (const Fragment& each : request.fragments) size += std::min(each.size, unfit_bytes);
  if (size > max_inject_bytes) return Errc::too_large;
  return waiting_.load(std::memory_order_relaxed) < max_waiting ? submit_copy(request).code()
                                                                : Errc::busy;
}

Result<OperationId> StraightSender::submit_copy(PutRequest request) {
  request.handler = this;
  ++waiting_;
  auto id = operations_.submit(MessageType::put, request, {.copies_payload = true});
  if (!id) --waiting_;
  return id;
}

// The user data says whether an earlier attempt may have arrived.
void StraightSender::on_event(const Event& event) {
  if (event.released) --waiting_;
  if (event.status == Errc::ok) return;
  if (loop_.runtime.is_stopping()) ++lost_in_stop_;
  drop_log_.add(
      {.destination = event.target,
       .source = event.source,
       .type = MessageType::put,
       .payload_bytes = event.requested_bytes,
       .match_bits = event.match_bits,
       .portal = event.portal},
      event.user_data != 0 ? DropCause::unreported_put_in_doubt : DropCause::unreported_put_failed,
      loop_.now());
}

void StraightSender::take_back(WorkerLink& by, const wire::Header& header, const std::byte* payload,
                               bool never_left) {
  const wire::Handle& handle = header.handle;
  if (wire::wants_ack(handle)) {
    // It has a record, which may now learn more than that its link is lost.
    Operation* operation = operations_.find_slot(handle.object_cookie);
    if (operation == nullptr || SlotId::worker(handle.object_cookie) != loop_.index ||
        operation->response_ticket != ticket_for(handle) || !operation->awaits_response() ||
        operation->link != &by.link) {
      return;
    }
    operation->progress.sending = true;
    operation->carrier = static_cast<std::uint8_t>(by.link.worker);
    operation->outcome = {answer_lost.status, answer_lost.health, never_left};
    return loop_.enqueue(*operation, Stage::left);
  }
  const bool numbered = !handle.is_none();
  if (!numbered && !never_left) return;  // Its target could not know a copy.
  // The secret in a handle is that of the NID that was named.
  ProcessId named = header.destination;
  if (PeerView* view = numbered ? views_.view(named) : nullptr;
      view != nullptr && view->ni != nullptr) {
    views_.paths(*view);
    for (const auto& member : view->members) {
      if (member.ni->cookie == (handle.node_cookie & wire::handle_bit::secret))
        named.nid = member.ni->nid;
    }
  }
  const PeerView* view = views_.view(named);
  const bool is_same_stream =
      !numbered || (view != nullptr && view->ni != nullptr &&
                    view->ni->cookie == (handle.node_cookie & wire::handle_bit::secret));
  const Fragment fragment{const_cast<std::byte*>(payload), header.payload_bytes};
  const auto id = !is_same_stream ? Errc::not_found
                                  : submit_copy({.target = named,
                                                 .portal = header.portal,
                                                 .match_bits = header.match_bits,
                                                 .fragments = {&fragment, 1},
                                                 .offset = header.offset,
                                                 .header_data = header.header_data,
                                                 .user_data = never_left ? 0U : 1U});
  if (!id && never_left && loop_.runtime.is_stopping()) ++lost_in_stop_;
  if (!id) return drop_log_.add(header, DropCause::unreported_put_in_doubt, loop_.now());
  if (!numbered) return;
  Operation& operation = *operations_.find_slot(static_cast<std::uint64_t>(*id));
  operation.progress.numbered = true;
  operation.progress.may_have_arrived = !never_left;
  operation.number = wire::sequence_of(handle);
  operation.instance = by.copied_for_instance;
  operation.first_launched = loop_.now();
}

}  // namespace ulnet::core
