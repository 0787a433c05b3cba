#include "lnet/initiator/operations.hpp"

#include "lnet/initiator/attempts.hpp"

namespace ulnet::core {

Result<OperationId> Operations::put(const PutRequest& request) {
  return loop_.is_own_thread() ? post(MessageType::put, request, {}, true)
                               : submit(MessageType::put, request, {});
}

Result<OperationId> Operations::submit(MessageType type, const PutRequest& request,
                                       const SubmitOptions& options) {
  const auto no_stop = loop_.hold_off_stop();
  return post(type, request, options, !no_stop);
}

inline Result<OperationId> Operations::post(MessageType type, const PutRequest& request,
                                            const SubmitOptions& options, bool own) {
  if (request.portal >= portal_count || request.handler == nullptr || request.target.nid.is_any() ||
      request.target.pid == any_pid || request.timeout < Duration{}) {
    return Errc::invalid_argument;
  }
  if (loop_.runtime.is_stopping()) return Errc::shut_down;
  auto& slab = own ? own_ : foreign_;
  Operation* taken = slab.take();
  if (taken == nullptr) return slab.shortage();
  Operation& operation = *taken;
  if (const Errc status = take_payload(operation, request, options.copies_payload);
      status != Errc::ok) {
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
  operation.exact_size = options.exact_size;
  operation.timeout = request.timeout;
  operation.handler = request.handler;
  operation.user_data = request.user_data;
  operation.reach = request.source.is_any() ? options.reach : Reach::same_nid;
  operation.wants_response = get || request.ack;
  operation.allow_repeats = (get || request.allow_repeats) && !request.at_most_once;
  operation.urgent = request.urgent;
  operation.needs_service = request.needs_service;
  operation.progress = {};
  if (options.steering != nullptr || !request.gateway.is_any()) [[unlikely]] {
    operation.steering =
        options.steering != nullptr ? *options.steering : Steering{.through = request.gateway};
    operation.progress.steered = true;
    operation.progress.pinned_to_gateway = options.steering == nullptr;
  }
  operation.view = nullptr;
  operation.bulk_bytes =
      static_cast<std::uint32_t>(std::min<std::uint64_t>(request.expected_bulk_bytes, 1 << 30));
  operation.resends = 0;
  operation.link = nullptr;
  operation.home = static_cast<std::uint8_t>(loop_.index);
  operation.aborted.store(false, std::memory_order_relaxed);
  operation.sink_due.store(TimePoint::max(), std::memory_order_relaxed);
  const std::uint64_t id =
      SlotId::make(++operation.generation, operation.slot, loop_.index,
                   (get ? Operation::get_tag : 0) | (own ? 0 : Operation::foreign_tag));
  operation.id.store(id, std::memory_order_release);

  if (own) [[likely]] {
    if (posted_.empty()) loop_.note_work();
    posted_.push_back(operation);
  } else {
    operation.stage = Stage::start;
    ReadyQueue one;
    one.push_back(operation);
    loop_.send_home(std::move(one));
  }
  return OperationId{id};
}

Errc Operations::take_payload(Operation& operation, const PutRequest& request, bool copies) {
  FragmentList& fragments = operation.fragments;
  const Errc status = fragments.assign(request.fragments, memory_.on_device(request.fragments));
  if (status != Errc::ok) return status;
  if (!copies) [[likely]] {
    return fragments.size_bytes() <= max_message_bytes ? Errc::ok : Errc::too_large;
  }
  if (fragments.on_device()) return Errc::not_supported;
  auto& bytes = operation.own_payload;
  if (!if_memory_allows([&] { bytes.resize(fragments.size_bytes()); })) return Errc::no_memory;
  fragments.all().copy_to(bytes.data());
  const Fragment whole{bytes.data(), bytes.size()};
  return fragments.assign({&whole, 1}, false);
}

Operation* Operations::find_slot(std::uint64_t id) const {
  const Operations* owner = all_[SlotId::worker(id)];
  if (owner == nullptr) return nullptr;
  const bool foreign = (SlotId::tag(id) & Operation::foreign_tag) != 0;
  return (foreign ? owner->foreign_ : owner->own_).find(SlotId::slot(id));
}

Operation* Operations::find_running(OperationId given) const {
  const auto id = static_cast<std::uint64_t>(given);
  Operation* operation = id != 0 && SlotId::worker(id) == loop_.index ? find_slot(id) : nullptr;
  return operation != nullptr && operation->id == id ? operation : nullptr;
}

void Operations::start_posted() {
  copy_.keep_current();
  while (Message* message = posted_.pop_front()) begin(static_cast<Operation&>(*message));
}

inline void Operations::begin(Operation& operation) {
  loop_.counters.count_new_message();
  Duration timeout = operation.timeout;
  if (timeout == Duration{}) {
    const unsigned tracking_bit = operation.header.type == MessageType::get ? 1 : 2;
    const bool is_tracked = (copy_.settings.response_tracking & tracking_bit) != 0 ||
                            !operation.wants_response || operation.is_on_portal_zero();
    timeout = is_tracked ? copy_.transaction_timeout() : Duration::max();
  }
  if (operation.wants_response) ++loop_.counters.awaiting_responses;
  operation.started = loop_.now();
  deadlines_.arm(operation, after(loop_.now(), timeout));
  attempts_.begin(operation);
}

void Operations::left(Operation& operation) {
  operation.progress.sending = false;
  const lnd::Outcome& outcome = operation.outcome;
  if (outcome.status != Errc::ok) return attempts_.failed(operation, outcome);
  if (operation.progress.has_result) return finish_if_done(operation);
  if (!operation.wants_response &&
      !operation.progress.loads_link) {  // Nothing else can be pending.
    operation.result = Errc::ok;
    operation.result_bytes = operation.header.payload_bytes;
    operation.disarm_deadline();
    return report(operation, true);
  }
  if (outcome.replied) {
    ++loop_.counters.received;
    loop_.counters.received_bytes += outcome.reply_bytes;
    return succeed(operation, outcome.reply_bytes);
  }
  if (!operation.wants_response) return succeed(operation, operation.header.payload_bytes);
  if (!operation.progress.response_open || operation.link_epoch != operation.link->epoch.get()) {
    attempts_.failed(operation, answer_lost);
  }
}

void Operations::succeed(Operation& operation, std::uint32_t size_bytes) {
  if (!operation.progress.has_result) operation.result_bytes = size_bytes;
  if (PeerView* view = operation.view; operation.progress.routed && view != nullptr) {
    if (operation.progress.loads_link) view->note_answer(operation.gateway, loop_.now());
    if (operation.instance == view->instance) view->instance_seen = loop_.now();
  }
  sample_rate(operation);
  settle(operation, Errc::ok);
}

void Operations::sample_rate(const Operation& operation) {
  // The time of a small message says nothing of a link's rate.
  if (operation.progress.loads_link &&
      operation.weight_bytes() >= 2 * LinkLoad::bytes_per_message) {
    operation.link->load.add_sample(operation.bytes_ahead, loop_.now() - operation.launched,
                                    loop_.now());
  }
}

void Operations::settle(Operation& operation, Errc status) {
  if (!std::exchange(operation.progress.has_result, true)) operation.result = status;
  operation.close_response();
  finish_if_done(operation);
}

void Operations::finish_if_done(Operation& operation) {
  if (operation.progress.sending || operation.progress.response_open) return;
  operation.disarm_deadline();
  report(operation, true);
}

void Operations::report(Operation& operation, bool released) {
  WorkerCounters& counters = loop_.counters;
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
    (get ? counters.get_latency : counters.put_latency).add(loop_.now() - operation.started);
  }
  if (first && operation.resends != 0)
    ++(ok ? counters.successful_resends : counters.failed_resends);
  EventHandler& handler = *operation.handler;
  if (released) free(operation);
  handler.on_event(event);
}

void Operations::free(Operation& operation) {
  const std::uint64_t id = operation.id.load(std::memory_order_relaxed);
  operation.id.store(0, std::memory_order_relaxed);
  --loop_.counters.messages;
  if (operation.wants_response) --loop_.counters.awaiting_responses;
  attempts_.end(operation);
  if ((SlotId::tag(id) & Operation::foreign_tag) == 0) return own_.give(operation);
  const std::lock_guard lock{loop_.foreign_mutex};
  foreign_.give(operation);
}

// This runs up to three times for one operation. The first run asks for an abort. The second gives
// the result a turn later, by when most sends have ended, so that result and release are one event.
// The third forces the abort.
void Operations::due(Operation& operation) {
  auto& progress = operation.progress;
  if (!progress.has_result) {
    if (operation.awaits_response()) {
      ++loop_.counters.response_timeouts;
      // A gateway is not at fault for a silent node behind it.
      if (!progress.routed)
        transmitter_.blame(*operation.link, {Errc::timed_out, lnd::Health::remote_timeout});
    }
    progress.has_result = true;
    operation.result = Errc::timed_out;
  }
  operation.close_response();
  if (!progress.sending && !progress.response_open) {
    operation.wait_hook.unlink();
    return report(operation, true);
  }
  if (!std::exchange(progress.abort_asked, true)) {
    ask_abort(operation, false);
    deadlines_.arm(operation, loop_.now());
  } else if (!progress.reported) {
    operation.sink_due = loop_.now() + lnd::release_grace;
    deadlines_.arm(operation, operation.sink_due);
    recall_.start_sweeps();
    report(operation, false);
  } else {
    ask_abort(operation, true);
  }
}

void Operations::ask_abort(Operation& operation, bool expired) {
  if (!operation.progress.sending || operation.link == nullptr) return;
  transmitter_.abort_soon(operation, expired,
                          [&operation, id = operation.id.load()] { return operation.id == id; });
}

void Operations::cancel(OperationId id) {
  Operations* owner = all_[SlotId::worker(static_cast<std::uint64_t>(id))];
  if (owner == nullptr) return;
  if (!owner->loop_.is_own_thread())
    return owner->loop_.post_task([owner, id] { owner->cancel(id); });
  Operation* operation = owner->find_running(id);
  if (operation == nullptr || std::exchange(operation->progress.has_result, true)) return;
  operation->result = loop_.runtime.is_stopping() ? Errc::shut_down : Errc::cancelled;
  // One that is not armed has not started.
  if (operation->disarm_deadline()) owner->deadlines_.arm(*operation, owner->loop_.now());
  owner->loop_.note_work();
}

void Operations::cancel_all() {
  deadlines_.for_each([](Message& each) {
    auto& operation = static_cast<Operation&>(each);
    if (!std::exchange(operation.progress.has_result, true)) operation.result = Errc::shut_down;
  });
  deadlines_.hurry_all();
}

bool Operations::has_left(OperationId id) {
  const Operation* operation = find_running(id);
  return operation != nullptr && operation->progress.response_open && !operation->progress.sending;
}

void Operations::forgo_response(OperationId id) {
  Operation* operation = find_running(id);
  if (operation == nullptr) return;
  if (!operation->progress.response_open) return cancel(id);
  sample_rate(*operation);  // The answer may have come through another gateway.
  if (!operation->progress.has_result) operation->result_bytes = 0;
  settle(*operation, Errc::ok);
}

}  // namespace ulnet::core
