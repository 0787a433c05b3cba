#include "lnet/rpc/dispatcher.hpp"

namespace ulnet::rpc {
namespace {

// An answer that is given up, or left out, is made up for when the client asks again.
constexpr std::chrono::seconds answer_timeout{60};
constexpr unsigned max_refusals_under_way = 16384;
// A handler may keep the requests of clients that have gone, but not without limit.
constexpr std::size_t max_unplaced_per_place = 16;

// Call it under the history's lock, which keeps the exchange running. The action takes that lock
// too, so it must never run at once, as post_to() would have it on a worker that has stopped.
template <class Action>
void tell(Exchange& exchange, Action action) {
  Dispatcher& dispatcher = exchange.dispatcher();
  const auto task = [owner = boost::intrusive_ptr{&dispatcher}, &exchange, action,
                     generation = exchange.generation()] {
    if (exchange.generation() == generation) action(exchange);
  };
  dispatcher.worker.post(Callback<void()>{task}.release());
}

void tell_to_cancel(Exchange& exchange) {
  tell(exchange, [](Exchange& running) { running.cancel(); });
}

}  // namespace

Dispatcher::Dispatcher(Worker& worker, std::shared_ptr<ServiceState> state)
    : WorkOwner(worker),
      shared(std::move(state)),
      worker_index(worker.index()),
      places(shared->options.max_requests, node.draw_secret()),
      meter(*this, Side::server, shared->options.monitor, gate_),
      inboxes_(*this, *this, shared->options.portal,
               wire::long_header_bytes + shared->options.max_request_bytes),
      refusals_(max_refusals_under_way, node.draw_secret()) {}

bool Dispatcher::close() {
  const bool is_outside_handler = gate_.close(worker);
  post_to(worker, [self = boost::intrusive_ptr{this}] { self->inboxes_.close(); });
  return is_outside_handler;
}

void Dispatcher::inboxes_closed() {
  can_receive_ = false;
  disarm();
  listed_hook.unlink();
  while (!running_drains.empty()) running_drains.front().finish(Errc::shut_down);
  for_running([](Exchange& exchange) { return exchange.header().missing_bytes != 0; },
              [](Exchange& exchange) { exchange.advance_transfers(); });
}

// The worker may be admitting a request just now, so its count is final only after its next task.
void Dispatcher::start_draining() {
  is_draining_ = true;
  post_to(worker, [self = boost::intrusive_ptr{this}] { self->has_seen_drain_ = true; });
}

void Dispatcher::abandon_all() {
  run_on(worker, [self = boost::intrusive_ptr{this}] {
    self->for_running([](Exchange& /*exchange*/) { return true; },
                      [](Exchange& exchange) { exchange.abandon(); });
  });
}

void Dispatcher::add_counters(Counters& counters) const {
  counters["requests"] += requests_.get();
  counters["duplicates"] += duplicates_.get();
  counters["busy"] += busy_.get();
  counters["rejected"] += rejected_.get();
  counters["in_progress"] += in_progress_;
  counters["abandoned"] += abandoned_.get();
}

void Dispatcher::arrived(const Event& event, std::span<const std::byte> message,
                         bool had_room) try {
  const RequestId id{event.header_data, event.match_bits};
  if ((id.call & wire::cancel_bit) != 0 || id.call == wire::heartbeat_call(event.portal))
      [[unlikely]] {
    return take_notice(event, message);
  }
  if (!had_room) [[unlikely]] {
    return refuse(event, id, {wire::Answer::Kind::busy});
  }
  auto header =
      event.requested_bytes > message.size() ? Errc::too_large : wire::decode_header(id, message);
  if (!header || message.size() - header->size_bytes() > shared->options.max_request_bytes)
      [[unlikely]] {
    auto failure = wire::Answer::failure(header ? Errc::too_large : header.code());
    if (wire::claims_long_header(message)) failure.set_details(false, {});
    return refuse(event, id, failure);
  }
  if (Exchange* exchange = admit(event, id, *header, message.subspan(header->size_bytes()))) {
    run_handler(*exchange);
  }
} catch (const std::bad_alloc&) {
  return;  // The client asks again.
}

// A message that is no request: a heartbeat, a goodbye, a cancellation, or the growth of a source.
void Dispatcher::take_notice(const Event& event, std::span<const std::byte> message) {
  const RequestId id{event.header_data, event.match_bits & ~wire::cancel_bit};
  if (id.call == event.match_bits) return shared->sessions->take_heartbeat(worker, event, message);
  if (id.call == wire::heartbeat_call(event.portal)) {
    return shared->sessions->take_goodbye(id.client);
  }
  const auto slot = shared->history.slot(id);
  const History::Record* record = slot.record();
  if (record == nullptr || record->running == nullptr ||
      record->sequence != wire::sequence_of(id)) {
    return;
  }
  if (event.requested_bytes == 0) return tell_to_cancel(*record->running);
  if (message.size() < sizeof(le64)) return;
  tell(*record->running, [ready_bytes = load<le64>(message)](Exchange& running) {
    running.grow_source(ready_bytes);
  });
}

// Returns the exchange of a request that is new, and has room.
Exchange* Dispatcher::admit(const Event& event, const RequestId& id, wire::Header& header,
                            std::span<const std::byte> body) {
  const std::uint64_t sequence = wire::sequence_of(id);
  Exchange* exchange = nullptr;
  wire::Answer earlier_answer;
  {
    auto slot = shared->history.slot(id);
    const History::Record* record = slot.record();
    bool is_new = record == nullptr || record->sequence < sequence;
    if (!is_new) [[unlikely]] {
      ++duplicates_;
      if (record->sequence != sequence) return nullptr;
      if (record->running != nullptr) {
        tell(*record->running, [path = Path::of(event), missing = header.missing_bytes](
                                   Exchange& running) { running.note_copy(path, missing); });
        return nullptr;
      }
      is_new = header.resent = record->may_run_again;
    } else if (record != nullptr && record->running != nullptr) [[unlikely]] {
      tell_to_cancel(*record->running);
    }
    if (is_new && is_draining_.load(std::memory_order_relaxed)) [[unlikely]] {
      refuse(event, id, {wire::Answer::Kind::busy, static_cast<std::int32_t>(Errc::no_service)});
      return nullptr;
    }
    exchange = take_exchange(event.initiator, header.priority, body);
    if (exchange == nullptr) [[unlikely]] {
      refuse(event, id, {wire::Answer::Kind::busy});
      return nullptr;
    }
    if (is_new) [[likely]] {
      try {
        slot.begin(sequence, *exchange);
      } catch (const std::bad_alloc&) {
        exchanges_.give(*exchange);
        throw;
      }
    }
    exchange->begin(event, id, header);
    places.take(event.initiator.nid);
    add_in_progress(1);
    if (is_new) return exchange;
    earlier_answer = record->answer;
    exchange->keep_payload(record->payload);
  }
  exchange->answer_unhandled(earlier_answer);
  return nullptr;
}

Exchange* Dispatcher::take_exchange(const ProcessId& client, Priority priority,
                                    std::span<const std::byte> body) {
  if (gate_.is_closed() || !places.has_room_for(client.nid, priority)) return nullptr;
  Exchange* exchange = exchanges_.take();
  try {
    if (exchange == nullptr) exchange = &exchanges_.adopt(std::make_unique<Exchange>(*this));
    exchange->take_body(body);
    return exchange;
  } catch (const std::bad_alloc&) {
    if (exchange != nullptr) exchanges_.give(*exchange);
    return nullptr;
  }
}

bool Dispatcher::free_place_early(const ProcessId& client) {
  ++abandoned_;
  if (unplaced_ >= max_unplaced_per_place * shared->options.max_requests) return false;
  ++unplaced_;
  places.give(client.nid);
  add_in_progress(-1);
  return true;
}

void Dispatcher::end_exchange(Exchange& exchange, bool has_place, std::size_t places_of_reply) {
  places.give(exchange.client().nid, places_of_reply + (has_place ? 1 : 0));
  has_place ? add_in_progress(-1) : void(--unplaced_);
  exchanges_.give(exchange);
}

void Dispatcher::run_handler(Exchange& exchange) {
  running_.push_back(exchange);
  if (shared->follows_all_clients) exchange.join_session();
  if (exchange.header().missing_bytes != 0) exchange.ask_for_growth();
  const bool has_run = gate_.run([&]() noexcept {
    ++requests_;
    shared->queue ? shared->queue->push(exchange)
                  : shared->handler(exchange.hand_to_handler(clock_));
  });
  // A request that has not run lets its client wait for the next service.
  if (!has_run) exchange.answer_unhandled({wire::Answer::Kind::busy});
  if (running_.empty() || is_armed() || !can_receive_) return;
  if (!listed_hook.is_linked()) node_state->of_worker(worker_index).call_lists.push_back(*this);
  worker.arm(*this, worker.now() + tick_period);
}

// An action runs the application's callbacks, which may answer any of the requests.
template <class Select, class Action>
void Dispatcher::for_running(const Select& select, const Action& action) {
  std::vector<std::pair<Exchange*, std::uint64_t>> selected;
  for (Exchange& exchange : running_) {
    if (!select(exchange)) continue;
    with_reserve([&] { selected.emplace_back(&exchange, exchange.generation()); });
  }
  for (const auto& [exchange, generation] : selected) {
    if (exchange->generation() == generation) action(*exchange);
  }
}

void Dispatcher::expire() {
  const TimePoint now = worker.now();
  for_running([&](Exchange& exchange) { return exchange.has_lost_client(now); },
              [](Exchange& exchange) { exchange.abandon(); });
  if (!running_.empty()) worker.arm(*this, now + tick_period);
}

void Dispatcher::describe_calls(TimePoint now, std::vector<CallRecord>& records) const {
  for (const Exchange& exchange : running_) records.push_back(exchange.describe(now));
}

// A client takes each refusal to mean that its latest copy has not run, so an answer must not
// allow repeats.
bool Dispatcher::answer(const Path& path, const RequestId& id, wire::Answer answer,
                        Fragment payload, EventHandler& handler, Priority priority) {
  return static_cast<bool>(worker.put({.target = path.client,
                                       .portal = client_portal,
                                       .match_bits = wire::match_bits(id, wire::Channel::reply),
                                       .fragments = {&payload, payload.size != 0 ? 1U : 0U},
                                       .header_data = answer.bits(),
                                       .source = path.local,
                                       .timeout = answer_timeout,
                                       .handler = &handler,
                                       .urgent = priority == Priority::high}));
}

void Dispatcher::refuse(const Event& event, const RequestId& id, wire::Answer why) {
  ++(why.kind == wire::Answer::Kind::busy ? busy_ : rejected_);
  if (!refusals_.has_room_for(event.source.nid) ||
      !answer(Path::of(event), id, why, {}, *this, Priority::normal)) {
    return;
  }
  refusals_.take(event.source.nid);
  intrusive_ptr_add_ref(this);
}

void Dispatcher::on_event(const Event& event) {
  if (!event.released) return;
  refusals_.give(event.target.nid);
  intrusive_ptr_release(this);
}

}  // namespace ulnet::rpc
