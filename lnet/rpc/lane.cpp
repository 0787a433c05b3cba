#include "lnet/rpc/lane.hpp"

namespace ulnet::rpc {
namespace {

// An answer that is given up, or left out, is made up for when the client asks again.
constexpr std::chrono::seconds answer_timeout{60};
constexpr unsigned max_refusals_under_way = 16384;

// Call it under the history's lock, which keeps the exchange running.
template <class Action>
void tell(Exchange& exchange, Action action) {
  Lane& lane = exchange.lane();
  lane.worker.post_for_certain([home = boost::intrusive_ptr<Lane>{&lane}, &exchange, action,
                                generation = exchange.generation()] {
    if (exchange.generation() == generation) action(exchange);
  });
}

void tell_to_cancel(Exchange& exchange) {
  tell(exchange, [](Exchange& running) { running.cancel(); });
}

}  // namespace

Lane::Lane(Worker& worker, std::shared_ptr<ServiceState> state)
    : Home(worker),
      shared(std::move(state)),
      places(shared->options.max_requests, worker.node().draw_secret()),
      inboxes_(*this, *this, shared->options.portal,
               wire::header_bytes + shared->options.max_request_bytes),
      refusals_(max_refusals_under_way, worker.node().draw_secret()) {}

void Lane::close() {
  closed_ = true;
  while (in_handler_ && !worker.is_own_thread()) std::this_thread::yield();
  worker.post_for_certain([this] {
    inboxes_.close();
    intrusive_ptr_release(this);
  });
}

void Lane::add_counters(Counters& counters) const {
  counters["requests"] += requests_.get();
  counters["duplicates"] += duplicates_.get();
  counters["busy"] += busy_.get();
  counters["rejected"] += rejected_.get();
  counters["in_progress"] += in_progress_.get();
}

void Lane::arrived(const Event& event, std::span<const std::byte> message, bool had_room) {
  const RequestId id{event.header_data, event.match_bits & ~wire::cancel_bit};
  Exchange* exchange = nullptr;
  try {
    if (id.call != event.match_bits) [[unlikely]] {
      return cancel(id);
    }
    if (!had_room) [[unlikely]] {
      return refuse(event, id, {wire::Answer::Kind::busy});
    }
    const auto header =
        event.requested_bytes > message.size() ? Errc::too_large : wire::decode_header(id, message);
    if (!header) [[unlikely]] {
      return refuse(event, id, wire::Answer::failure(header.code()));
    }
    exchange = admit(event, id, *header, message.subspan(wire::header_bytes));
  } catch (const std::bad_alloc&) {
    return;  // The client asks again.
  }
  if (exchange != nullptr) run_handler(*exchange);
}

// Returns the exchange of a request that is new, and has room.
Exchange* Lane::admit(const Event& event, const RequestId& id, const wire::Header& header,
                      std::span<const std::byte> body) {
  const std::uint64_t sequence = wire::sequence_of(id);
  Exchange* exchange = nullptr;
  {
    auto slot = shared->history.slot(id);
    const History::Record* record = slot.record();
    const bool is_new = record == nullptr || record->sequence < sequence;
    if (!is_new) [[unlikely]] {
      ++duplicates_;
      if (record->sequence != sequence) return nullptr;
      if (record->running != nullptr) {
        tell(*record->running,
             [path = Path::of(event)](Exchange& running) { running.redirect(path); });
        return nullptr;
      }
    } else if (record != nullptr && record->running != nullptr) [[unlikely]] {
      tell_to_cancel(*record->running);
    }
    exchange = take_exchange(event.initiator, body);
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
    ++in_progress_;
    if (is_new) return exchange;
    exchange->repeat(record->answer, record->payload);
  }
  exchange->end_hold();
  return nullptr;
}

Exchange* Lane::take_exchange(const ProcessId& client, std::span<const std::byte> body) {
  if (closed_.load(std::memory_order_relaxed) || !places.has_room_for(client.nid)) return nullptr;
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

void Lane::end_exchange(Exchange& exchange, std::size_t places_taken) {
  places.give(exchange.client().nid, places_taken);
  --in_progress_;
  exchanges_.give(exchange);
}

void Lane::run_handler(Exchange& exchange) {
  in_handler_ = true;
  if (closed_) [[unlikely]] {
    // The request has not run, so its client may wait for the next service.
    exchange.repeat({wire::Answer::Kind::busy}, {});
    exchange.end_hold();
  } else {
    ++requests_;
    shared->handler(exchange.handle());
  }
  in_handler_.store(false, std::memory_order_release);
}

void Lane::cancel(const RequestId& id) {
  const auto slot = shared->history.slot(id);
  const History::Record* record = slot.record();
  if (record != nullptr && record->running != nullptr &&
      record->sequence == wire::sequence_of(id)) {
    tell_to_cancel(*record->running);
  }
}

// A client takes each refusal to mean that its latest copy has not run, so an answer must not
// allow repeats.
bool Lane::answer(const Path& path, const RequestId& id, wire::Answer answer, Fragment payload,
                  EventHandler& handler) {
  return static_cast<bool>(worker.put({.target = path.client,
                                       .portal = client_portal,
                                       .match_bits = wire::match_bits(id, wire::Channel::reply),
                                       .fragments = {&payload, 1},
                                       .header_data = answer.bits(),
                                       .source = path.local,
                                       .timeout = answer_timeout,
                                       .handler = &handler}));
}

void Lane::refuse(const Event& event, const RequestId& id, wire::Answer why) {
  ++(why.kind == wire::Answer::Kind::busy ? busy_ : rejected_);
  if (!refusals_.has_room_for(event.source.nid) || !answer(Path::of(event), id, why, {}, *this)) {
    return;
  }
  refusals_.take(event.source.nid);
  intrusive_ptr_add_ref(this);
}

void Lane::on_event(const Event& event) {
  if (!event.released) return;
  refusals_.give(event.target.nid);
  intrusive_ptr_release(this);
}

}  // namespace ulnet::rpc
