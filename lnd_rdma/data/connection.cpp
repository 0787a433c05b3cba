// A connection's life: opening, timers and closing.
#include <ulnet/support/format.hpp>

#include "lnd_rdma/data/worker_state.hpp"

namespace ulnet::rdma {
namespace {

// A drain's marker may never come. With nothing to poll, waiting only delays the release of memory.
constexpr std::chrono::milliseconds idle_drain_time{150};
constexpr std::chrono::seconds drain_time{1};
constexpr std::chrono::seconds sink_patience{1};  // Then a probe shows whether the source is dead.

unsigned high_water(const Settings& settings, unsigned queue_depth) {
  return queue_depth * settings.peer_credits_hiw / settings.peer_credits;
}

// The core limits the time of sends, and nobody else that of these.
bool is_timed(const Transfer& transfer) {
  return transfer.abandoned || transfer.state == Transfer::State::awaiting_put_done;
}

}  // namespace

Connection::Connection(WorkerState& worker, std::shared_ptr<Link> link, const Terms& terms)
    : worker_(worker),
      tally_(worker.tally),
      link_(std::move(link)),
      credits_(terms.limits.queue_depth,
               high_water(worker.shared.settings, terms.limits.queue_depth)),
      codec_(terms.outgoing, terms.alias),
      send_queue_(*link_, worker.batch, worker.shared.live, tally_),
      max_inline_(link_->queue_pair().max_inline()),
      max_gather_(link_->queue_pair().max_gather()),
      gathers_inline_(worker.device->can.gathers_inline),
      terms_(terms),
      // Soft-RoCE never reports it, and leaves a destroyed queue pair's completions in place.
      awaits_last_receive_(link_->receives() == nullptr && !worker.device->can.soft_roce) {
  if (link_->receives() != nullptr) tally_.receive_buffer_bytes += link_->receives()->size_bytes();
  worker_.tick_soon();
}

void Connection::open() {
  state_ = State::open;
  stalled_ticks_ = 0;
  last_sent_ = worker_.now;
  if (!terms_.initiator) return;
  // The initiator always sends first, as iWARP demands.
  extended_ = confirmation_due_ = terms_.features.has_value();
  noop_due_ = true;
  mark_dirty();
}

TimePoint Connection::tick() {
  const Settings& settings = worker_.shared.settings;
  const TimePoint now = worker_.now;
  // On iWARP only the caller's first message ends the handshake, which the connector cannot see.
  // Ticks, unlike the clock, leave out the time in which this worker did not look.
  if (state_ == State::pending) {
    if (stalled_ticks_++ * tick_interval <= settings.handshake_time()) return now;
    time_out(lnd::Health::remote_timeout, "it did not send a message");
  }
  if (state_ != State::open) return TimePoint::max();

  if (!send_queue_.empty()) {
    if (stalled_ticks_++ * tick_interval > settings.timeout) {
      time_out(lnd::Health::network_timeout, "it has acknowledged nothing");
      return TimePoint::max();
    }
    if (is_time_to_report_stall(stalled_ticks_)) worker_.host.peer_stalled(peer());
    if (send_queue_.settled()) {  // A probe's completion retires the unsignalled tail.
      probe_due_ = true;
      mark_dirty();
    }
  }
  if (transfers_are_overdue()) {
    time_out(lnd::Health::remote_timeout, "it has not finished a transfer");
    return TimePoint::max();
  }
  if (!send_queue_.empty() || std::any_of(transfers_.begin(), transfers_.end(), is_timed)) {
    return now;
  }

  if (settings.keepalive == Duration::zero()) return TimePoint::max();
  if (now - last_sent_ >= settings.keepalive) {
    ++tally_.keepalives_sent;
    noop_due_ = true;
    last_sent_ = now;
    mark_dirty();
  }
  return last_sent_ + settings.keepalive;
}

// A source serves sinks in the order in which it got them, so a sink's time starts again whenever
// an earlier one ends. An abandoned transfer holds none of the application's memory, and may wait
// for as long as the peer shows any life.
bool Connection::transfers_are_overdue() {
  const Duration timeout = worker_.shared.settings.timeout;
  const std::uint64_t earliest_done = std::exchange(earliest_sink_done_, UINT64_MAX);
  for (Transfer& transfer : transfers_) {
    if (!is_timed(transfer)) continue;
    if (transfer.abandoned) {
      transfer.deadline = std::max(transfer.deadline, last_heard_ + timeout);
    } else if (earliest_done < transfer.sink_number) {
      transfer.deadline = worker_.now + timeout;
    }
    if (worker_.now >= transfer.deadline) return true;
    if (worker_.now >= transfer.deadline - timeout + sink_patience) probe();
  }
  return false;
}

void Connection::probe() {
  const bool just_heard = heard_ && worker_.now - last_heard_ < tick_interval;
  if (state_ != State::open || just_heard || !send_queue_.empty()) return;
  probe_due_ = true;
  mark_dirty();
}

void Connection::abort(lnd::Send& send, bool expired) {
  if (deferred_.remove(send) || sends_.remove(send)) {
    mark_dirty();  // What waited behind it may be able to go.
    return worker_.host.sent(send, {Errc::cancelled, lnd::Health::local_aborted, true});
  }
  const auto transfer = std::find_if(transfers_.begin(), transfers_.end(),
                                     [&](const Transfer& each) { return each.send == &send; });
  if (transfer != transfers_.end() && detach(*transfer)) {
    transfer->send = nullptr;
    return worker_.host.sent(send, {Errc::cancelled, lnd::Health::ok});
  }
  if (!expired) return;
  // Nothing less than closing stops a late read or write.
  time_out(send_queue_.settled() ? lnd::Health::remote_timeout : lnd::Health::network_timeout,
           "a message did not finish");
}

void Connection::abort_receive(Transfer& transfer) {
  if (transfer.state == Transfer::State::exposing) {
    put_acks_.remove(transfer);
    mark_dirty();
    return refuse_put(transfer, Errc::cancelled);
  }
  if (detach(transfer)) {
    worker_.host.received(*std::exchange(transfer.receive, nullptr), Errc::cancelled);
  }
}

// Lets a transfer run on without the application's memory. False if a device may still touch that.
bool Connection::detach(Transfer& transfer) {
  if (transfer.state == Transfer::State::preparing) {
    fail_writing(transfer, Errc::cancelled, lnd::Health::ok);
    mark_dirty();
  } else if (transfer.state != Transfer::State::awaiting_put_ack &&
             !transfer.source.lease.has_bounce() && !transfer.exposure.lease.has_bounce()) {
    return false;
  }
  transfer.abandoned = true;
  transfer.deadline = worker_.now + worker_.shared.settings.timeout;
  worker_.tick_soon();
  ++tally_.transfers_abandoned;
  return true;
}

void Connection::time_out(lnd::Health health, const char* what) {
  if (state_ >= State::closing) return;
  ++tally_.timeouts;
  close({Errc::timed_out, health, [&] { return fmt::format("{} in time", what); }});
}

void Connection::refuse_message(Fault fault) {
  deaf_ = true;
  if (fault == out_of_memory) return close({Errc::no_memory, lnd::Health::local_dropped, fault});
  ++tally_.protocol_errors;
  close({Errc::protocol_error, lnd::Health::remote_error,
         [&] { return fmt::format("it sent {}", fault); }});
}

void Connection::completion_failed(ibv_wc_status status) {
  if (state_ >= State::closing) return;
  ++tally_.completion_errors;
  Cause cause{Errc::connection_lost, lnd::Health::remote_dropped, [&] {
                return fmt::format("a work request failed: {}", ::ibv_wc_status_str(status));
              }};
  if (status == IBV_WC_RETRY_EXC_ERR) {
    cause.health = lnd::Health::network_timeout;
  } else if (status == IBV_WC_LOC_QP_OP_ERR || status == IBV_WC_LOC_PROT_ERR ||
             status == IBV_WC_MW_BIND_ERR) {
    cause.health = lnd::Health::local_dropped;
  }
  close(std::move(cause));
}

void Connection::close(Cause cause) {
  if (state_ >= State::closing) return;
  cause_ = std::move(cause);
  cause_.why = [&] {
    return fmt::format("lost a connection to {}: {}", peer().nid, cause_.why.text());
  };
  state_ = State::closing;
  with_reserve([this] { worker_.closing.push_back(this); });
  worker_.shared.ask(request::Stop{worker_.index, link_});
}

void Connection::abandon(Cause cause) {
  close(std::move(cause));
  if (state_ < State::releasing) {
    link_->stop();
    give_up_link();
  }
  link_->dismantle();
  state_ = State::released;
}

void Connection::stopped(bool flushes) {
  if (state_ != State::closing) return;
  state_ = flushes ? State::draining : State::drained;
  drain_start_ = worker_.now;
  if (flushes && !awaits_last_receive_) start_drain();
}

// Destroying the queue pair sooner could lose shared buffers along with their completions.
void Connection::last_receive_reached() {
  if (std::exchange(awaits_last_receive_, false) && state_ == State::draining) start_drain();
}

// bnxt_re before rdma-core 47 takes no post in the error state.
void Connection::start_drain() {
  lacks_marker_ = worker_.device->can.flushes_by_firmware || !send_queue_.post_drain_marker();
}

void Connection::completions_ran_out() {
  if (state_ != State::draining) return;
  if (lacks_marker_ || worker_.now >= drain_start_ + idle_drain_time) state_ = State::drained;
}

bool Connection::may_release() const {
  return state_ == State::drained ||
         (state_ == State::draining && worker_.now >= drain_start_ + drain_time);
}

void Connection::release() {
  give_up_link();
  state_ = State::releasing;
}

void Connection::give_up_link() {
  for (Transfer& transfer : transfers_) {
    if (transfer.exposure.window) link_->add_bound_window(std::move(transfer.exposure.window));
  }
  if (link_->receives() != nullptr) tally_.receive_buffer_bytes -= link_->receives()->size_bytes();
  worker_.shared.ask(request::Release{worker_.index, link_});
}

void Connection::tear_down() {
  ++tally_.connections_closed;

  const lnd::Outcome failure{cause_.status, cause_.health};
  while (!send_queue_.empty()) {
    const Posted& posted = send_queue_.retire();
    if (posted.slot != nullptr) worker_.device->slots.give(*posted.slot);
    if (posted.send != nullptr) worker_.host.sent(*posted.send, failure);
  }
  while (!transfers_.empty()) {
    Transfer& transfer = transfers_.front();
    // One that was only waiting for its window to close has its result, and now that too.
    if (transfer.state != Transfer::State::revoking) transfer.outcome = failure;
    finish(transfer);
  }
  fail_unsent(deferred_);
  fail_unsent(sends_);

  worker_.wake_starved();
  if (dirty) worker_.dirty.remove(*this);
}

void Connection::fail_unsent(Queue<lnd::Send>& sends) {
  while (lnd::Send* send = sends.pop_front()) {
    worker_.host.sent(*send, {cause_.status, cause_.health, true});
  }
}

lnd::Outcome Connection::outcome_of_status(std::int32_t negative_status) {
  constexpr std::int32_t max_errno = 4095;
  const Errc status =
      negative_status < -max_errno ? Errc::protocol_error : errc_from_errno(-negative_status);
  // The peer's application has given up, which says nothing of the path.
  const bool path_is_sound = negative_status == -ECANCELED;
  return {status, path_is_sound ? lnd::Health::ok : lnd::Health::remote_error};
}

Transfer& Connection::start_transfer(Transfer::State state) {
  Transfer& transfer = worker_.transfers.take();
  transfer.state = state;
  transfer.connection = this;
  transfers_.push_back(transfer);
  return transfer;
}

// No device may be able to touch the transfer's memory any more.
void Connection::finish(Transfer& transfer) {
  lnd::Outcome outcome = transfer.outcome;
  lnd::Send* const send = transfer.send;
  lnd::Receive* const receive = transfer.receive;
  const bool frees_staging =
      transfer.exposure.lease.charged_bytes != 0 || transfer.source.lease.charged_bytes != 0;

  if (transfer.exposure.lease.charged_bytes != 0) --staged_sinks_;
  if (transfer.source.lease.charged_bytes != 0) --staged_sources_;
  BulkMemory& bulk = worker_.device->bulk;
  const bool filled = outcome.status == Errc::ok && !transfer.abandoned;
  const Errc delivery = bulk.conceal(transfer.exposure, filled ? transfer.sink : lnd::Payload{});
  if (delivery == Errc::protocol_error) [[unlikely]] {
    outcome = {delivery, lnd::Health::remote_error};
    worker_.shared.log(LogLevel::warning, [&] {
      return fmt::format("{} said that it had written {} bytes, and had left some out", peer().nid,
                         transfer.sink.size());
    });
  } else if (delivery != Errc::ok) [[unlikely]] {
    outcome = {delivery, lnd::Health::local_error};
  }
  bulk.release(transfer.source);
  transfers_.erase(TransferList::s_iterator_to(transfer));
  worker_.transfers.give(transfer);
  if (frees_staging) worker_.wake_starved();

  if (send != nullptr) worker_.host.sent(*send, outcome);
  if (receive != nullptr) worker_.host.received(*receive, outcome.status);
}

}  // namespace ulnet::rdma
