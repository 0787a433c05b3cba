// A PUT or GET at its initiator: from the call, through attempts, to its result and release.
#include <ulnet/support/no_memory.hpp>

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

// The low bits of an operation's id.
constexpr unsigned get_tag = 1, foreign_tag = 2;

// A response is welcome only from the process that was asked, under any of its NIDs. Through a
// router the source is only a claim, and the router may have chosen a NID that we do not know.
bool is_senders_cookie(const wire::Handle& handle, const PeerView& source, const Link& arrival) {
  const std::uint64_t cookie = handle.node_cookie & wire::handle_bit::secret;
  return cookie == arrival.cookie || arrival.remote == nullptr || source.id != arrival.next_hop ||
         std::find(source.cookies.begin(), source.cookies.end(), cookie) != source.cookies.end();
}

}  // namespace

Result<OperationId> Worker::submit(MessageType type, const PutRequest& request, bool exact_size,
                                   Operation::Reach reach, const Steering* steering) {
  if (request.portal >= portal_count || request.handler == nullptr || request.target.nid.is_any() ||
      request.target.pid == any_pid || request.timeout < Duration{}) {
    return Errc::invalid_argument;
  }
  const bool own = is_own_thread();
  std::unique_lock lock{foreign_mutex_, std::defer_lock};
  if (!own) lock.lock();
  if (node_.is_stopping()) return Errc::shut_down;
  auto& slab = own ? operations_ : foreign_operations_;
  Operation* taken = slab.take();
  if (taken == nullptr) return slab.shortage();
  Operation& operation = *taken;
  Errc status =
      operation.fragments.assign(request.fragments, node_.memory.on_device(request.fragments));
  if (status == Errc::ok && operation.fragments.size_bytes() > max_message_bytes) {
    status = Errc::too_large;
  }
  if (status != Errc::ok) {
    slab.give(operation);
    return status;
  }

  const bool get = type == MessageType::get;
  const auto size = static_cast<std::uint32_t>(operation.fragments.size_bytes());
  wire::Header& header = operation.header;
  header.destination = operation.target = request.target;
  header.source = {operation.source = request.source, lustre_pid};
  header.type = type;
  header.payload_bytes = get ? 0 : size;
  header.length_bytes = get ? size : 0;
  header.match_bits = request.match_bits;
  header.header_data = request.header_data;
  header.portal = request.portal;
  header.offset = request.offset;
  operation.exact_size = exact_size;
  operation.timeout = request.timeout;
  operation.handler = request.handler;
  operation.user_data = request.user_data;
  operation.reach = request.source.is_any() ? reach : Operation::Reach::same_nid;
  operation.wants_response = get || request.ack;
  operation.allow_repeats = (get || request.allow_repeats) && !request.at_most_once;
  operation.progress = {};
  if (steering != nullptr &&
      (steering->other_nid || !steering->through.is_any() || !steering->avoid.is_any())) {
    operation.steering = *steering;
    operation.progress.steered = true;
  }
  operation.refusal.reset();
  operation.view = nullptr;
  operation.result_bytes = 0;
  operation.bulk_bytes =
      static_cast<std::uint32_t>(std::min<std::uint64_t>(request.expected_bulk_bytes, 1 << 30));
  operation.resends = 0;
  operation.link = nullptr;
  operation.home = static_cast<std::uint8_t>(index_);
  operation.stage = Stage::start;
  operation.aborted.store(false, std::memory_order_relaxed);
  const std::uint64_t id = SlotId::make(++operation.generation, operation.slot, index_,
                                        (get ? get_tag : 0) | (own ? 0 : foreign_tag));
  operation.id.store(id, std::memory_order_release);

  if (own) [[likely]] {
    if (!in_turn_ && posted_.empty()) {
      last_turn_was_idle_ = false;  // The time until the next turn is the application's work.
      wake_self();
    }
    posted_.push_back(operation);
  } else {
    ReadyQueue one;
    one.push_back(operation);
    send_home(std::move(one));
  }
  return OperationId{id};
}

Operation* Worker::find_operation(std::uint64_t id) {
  const bool foreign = (SlotId::tag(id) & foreign_tag) != 0;
  return (foreign ? foreign_operations_ : operations_).find(SlotId::slot(id));
}

void Worker::free_operation(Operation& operation) {
  const std::uint64_t id = operation.id.load(std::memory_order_relaxed);
  operation.id.store(0, std::memory_order_relaxed);
  --counters_.messages;
  if (operation.wants_response) --counters_.awaiting_responses;
  unload_link(operation);
  if (PeerView* view = operation.view) {
    --view->unanswered;
    if (!view->backlog.empty()) [[unlikely]] {
      advance_backlog(*view);
    }
  }
  if ((SlotId::tag(id) & foreign_tag) == 0) return operations_.give(operation);
  const std::lock_guard lock{foreign_mutex_};
  foreign_operations_.give(operation);
}

void Worker::start(Operation& operation) {
  keep_current();
  count_new_message();
  Duration timeout = operation.timeout;
  if (timeout == Duration{}) timeout = std::chrono::seconds{settings_.transaction_timeout};
  if (operation.wants_response) {
    ++counters_.awaiting_responses;
    const unsigned tracking_bit = operation.header.type == MessageType::get ? 1 : 2;
    if ((settings_.response_tracking & tracking_bit) == 0 && operation.timeout == Duration{} &&
        operation.header.portal != wire::ping_portal) {
      timeout = Duration::max();
    }
  }
  operation.started = now();
  operation_deadlines_.arm(operation, after(now(), timeout));
  if (!launch_directly(operation)) dispatch(operation);
}

void Worker::operation_left(Operation& operation) {
  operation.progress.sending = false;
  const lnd::Outcome& outcome = operation.outcome;
  if (outcome.status != Errc::ok) return attempt_failed(operation, outcome);
  if (operation.progress.has_result) return finish_if_done(operation);
  if (outcome.replied) {
    ++counters_.received;
    counters_.received_bytes += operation.result_bytes = outcome.reply_bytes;
    note_success(operation);
    return settle(operation, Errc::ok);
  }
  if (!operation.wants_response) {
    operation.result_bytes = operation.header.payload_bytes;
    note_success(operation);
    return settle(operation, Errc::ok);
  }
  if (!operation.progress.response_open || operation.link_epoch != operation.link->epoch.get()) {
    attempt_failed(operation, answer_lost);
  }
}

Operation* Worker::claim_response(const wire::Header& header, const PeerView& source,
                                  const Link& arrival) {
  if (!is_senders_cookie(header.handle, source, arrival)) return nullptr;
  const std::uint64_t id = header.handle.object_cookie;
  const bool answers_get = (SlotId::tag(id) & get_tag) != 0;
  if (SlotId::worker(id) >= outboxes_.size() ||
      (answers_get != (header.type == MessageType::reply) && !wire::refusal_in(header))) {
    return nullptr;
  }
  Operation* operation = node_.workers[SlotId::worker(id)]->find_operation(id);
  std::uint64_t ticket = ticket_for(header.handle);
  const bool claimed =
      operation != nullptr && operation->response_ticket.compare_exchange_strong(ticket, 0);
  return claimed ? operation : nullptr;
}

void Worker::response_arrived(Message& response) {
  Operation& operation = *response.operation;
  const wire::Header& header = response.header;
  const Errc status = response.outcome.status;
  const std::uint32_t size =
      header.type == MessageType::reply ? header.payload_bytes : header.length_bytes;
  if (status == Errc::ok && (operation.refusal = wire::refusal_in(header))) [[unlikely]] {
    operation.refuser_uptime = wire::time_in_refusal(header);
  }
  if (status == Errc::ok && header.type == MessageType::reply &&
      wire::has_any(header.handle, wire::handle_bit::numbered)) [[unlikely]] {
    answer_only(response, static_cast<std::uint32_t>(wire::Refusal::receipt));
    respond(response, MessageType::ack);
  } else {
    pass_to<Stage::recycle>(response.home, response);
  }
  operation.progress.response_open = false;
  if (status == Errc::bad_address) return settle(operation, status);  // No other path would help.
  if (status != Errc::ok || operation.refusal) {
    // While it is sending, operation_left() finds the response closed.
    if (!operation.progress.sending) attempt_failed(operation, {status, answer_lost.health});
    return;
  }
  if (size > operation.fragments.size_bytes()) return settle(operation, Errc::protocol_error);
  if (!operation.progress.has_result) operation.result_bytes = size;
  note_success(operation);
  settle(operation, Errc::ok);
}

void Worker::note_success(Operation& operation) {
  if (PeerView* view = operation.view; view != nullptr && operation.progress.routed) {
    if (operation.progress.loads_link) view->note_answer(operation.gateway, now());
    if (operation.instance == view->instance) view->instance_seen = now();
  }
  sample_rate(operation);
}

void Worker::sample_rate(const Operation& operation) {
  // The time of a small message says nothing of a link's rate.
  if (operation.progress.loads_link &&
      operation.weight_bytes() >= 2 * LinkLoad::bytes_per_message) {
    operation.link->load.add_sample(operation.bytes_ahead, now() - operation.launched, now());
  }
}

void Worker::settle(Operation& operation, Errc status) {
  if (!std::exchange(operation.progress.has_result, true)) operation.result = status;
  operation.close_response();
  finish_if_done(operation);
}

void Worker::finish_if_done(Operation& operation) {
  if (operation.progress.sending || operation.progress.response_open) return;
  operation_deadlines_.disarm(operation);
  report(operation, true);
}

void Worker::report(Operation& operation, bool released) {
  const wire::Header& header = operation.header;
  const bool get = header.type == MessageType::get;
  const bool first = !std::exchange(operation.progress.reported, true);
  const bool ok = operation.result == Errc::ok;
  const EventType type = get                        ? EventType::reply
                         : operation.wants_response ? EventType::ack
                                                    : EventType::send;
  const Event event{.type = first ? type : EventType::unlink,
                    .released = released,
                    .status = first ? operation.result : Errc::ok,
                    .user_data = operation.user_data,
                    .portal = header.portal,
                    .requested_bytes = header.payload_bytes + header.length_bytes,
                    .size_bytes = first && ok ? operation.result_bytes : 0,
                    .offset = 0,
                    .match_bits = header.match_bits,
                    .header_data = header.header_data,
                    .target = header.destination,
                    .source = header.source,
                    .initiator = header.source,
                    .sender = header.source.nid};
  if (first && ok && operation.wants_response) {
    (get ? counters_.get_latency : counters_.put_latency).add(now() - operation.started);
  }
  if (first && operation.resends != 0) {
    ++(ok ? counters_.successful_resends : counters_.failed_resends);
  }
  EventHandler& handler = *operation.handler;
  if (released) free_operation(operation);
  handler.on_event(event);
}

}  // namespace ulnet::core
