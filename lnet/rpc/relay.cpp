#include "lnet/rpc/relay.hpp"

#include "lnet/rpc/dispatcher.hpp"

namespace ulnet::rpc {
namespace {

// The next server lags by one chunk, and each chunk costs it a message.
std::uint64_t chunk_bytes_for(std::uint64_t size_bytes) {
  return std::clamp<std::uint64_t>(std::bit_floor(size_bytes / 8), 128 << 10, max_message_bytes);
}

Call inheriting(Call call, const Exchange& exchange) {
  if (call.trace_id == 0) call.trace_id = exchange.header().trace_id;
  if (call.priority == Priority::normal) call.priority = exchange.header().priority;
  if (exchange.deadline() != TimePoint::max()) {
    const Duration left = exchange.deadline() - exchange.dispatcher().node.now();
    call.timeout = std::min(timeout_or_default(call.timeout), std::max(left, Duration{1}));
  }
  return call;
}

}  // namespace

Forwarding Relay::forward(Exchange& exchange, Caller& caller, const Call& next,
                          std::span<const Fragment> buffer, std::uint64_t offset) {
  Dispatcher& dispatcher = exchange.dispatcher();
  Relay* relay = dispatcher.relays.take();
  Errc status = Errc::no_memory;
  if_memory_allows([&] {
    if (relay == nullptr) relay = &dispatcher.relays.adopt(std::make_unique<Relay>(dispatcher));
    status = relay->prepare(exchange, buffer, offset);
  });
  if (status != Errc::ok) {
    if (relay != nullptr) dispatcher.relays.give(*relay);
    exchange.note_failure(status);
    return {detail::refused(status), detail::refused<Reply>(status)};
  }
  Call call = inheriting(next, exchange);
  call.bulk_source = buffer;
  const auto prepared = caller.prepare(call, {.source_grows = true});
  Forwarding forwarding{Pending<>{relay->begin(dispatcher)},
                        prepared ? (*prepared)->launch() : detail::refused<Reply>(prepared.code())};
  if (prepared) {
    relay->caller_ = &caller;
    relay->next_call_ = *prepared;
    relay->next_call_use_ = (*prepared)->use();
  }
  exchange.hold();
  run_on(dispatcher.worker, [relay] { relay->advance(); });
  return forwarding;
}

Errc Relay::prepare(Exchange& exchange, std::span<const Fragment> buffer, std::uint64_t offset) {
  fragments_.clear();
  size_bytes_ = asked_bytes_ = chunks_started_ = chunks_passed_on_ = 0;
  if (const Errc status = append_fragments(fragments_, buffer, size_bytes_); status != Errc::ok) {
    return status;
  }
  const std::uint64_t source_bytes = exchange.header().source.size_bytes;
  if (offset > source_bytes || size_bytes_ > source_bytes - offset) return Errc::too_large;
  exchange_ = &exchange;
  unread_ = Cursor{fragments_.data()};
  offset_ = offset;
  result_ = Errc::ok;
  return Errc::ok;
}

void Relay::return_to_pool() { dispatcher_.relays.give(*this); }

// The chunks that are under way end by themselves.
void Relay::cancel() {
  if (result_ == Errc::ok) result_ = Errc::cancelled;
}

template <class Action>
void Relay::tell_next_call(const Action& action) {
  if (caller_ == nullptr || !caller_->is_usable()) return;
  run_on(caller_->worker, [caller = caller_, call = next_call_, use = next_call_use_, action] {
    if (call->is_running(use)) action(*call);
  });
}

void Relay::advance() {
  if (std::exchange(is_advancing_, true)) return;  // A chunk has ended inside read_chunk().
  for (;;) {
    const Chunk& oldest = chunks_[chunks_passed_on_ % chunks_.size()];
    const std::uint64_t under_way = chunks_started_ - chunks_passed_on_;
    if (under_way != 0 && !oldest.is_reading) {
      ++chunks_passed_on_;
      if (result_ != Errc::ok) continue;
      tell_next_call([ready = oldest.end_bytes](OutgoingCall& call) { call.grow_source(ready); });
    } else if (under_way < chunks_.size() && asked_bytes_ < size_bytes_ && result_ == Errc::ok) {
      read_chunk();
    } else {
      break;
    }
  }
  is_advancing_ = false;
  if (chunks_passed_on_ != chunks_started_) return;
  Exchange& exchange = *exchange_;
  if (result_ != Errc::ok) {
    exchange.note_failure(result_);
    tell_next_call([](OutgoingCall& call) { call.stop(Errc::cancelled); });
  }
  caller_.reset();
  end({result_});
  exchange.end_hold();
}

void Relay::read_chunk() {
  Run& run = dispatcher_.run;
  unread_.take(std::min(size_bytes_ - asked_bytes_, chunk_bytes_for(size_bytes_)), run);
  const std::uint64_t offset = offset_ + asked_bytes_;
  asked_bytes_ += run.size_bytes;
  Chunk& chunk = chunks_[chunks_started_++ % chunks_.size()] = {asked_bytes_, true};
  exchange_->transfer(wire::Channel::source, run.fragments(), offset)
      .then([this, &chunk](const Result<void>& result) {
        chunk.is_reading = false;
        if (result_ == Errc::ok) result_ = result.code();
        advance();
      });
}

}  // namespace ulnet::rpc
