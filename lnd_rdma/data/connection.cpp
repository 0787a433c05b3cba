#include "lnd_rdma/data/connection.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {

Connection::Connection(WorkerState& worker, TransferPool& pool, notice::Opened opened,
                       lnd::Channel* channel)
    : worker_(worker),
      id_(opened.queues->id()),
      own_receives_(opened.queues->receives()),
      drain_(worker, std::move(opened.queues)),
      out_(worker, *this, drain_.queues(), opened.terms, channel),
      transfers_(worker, pool, *this, out_.codec.peer()),
      sinks_(out_, transfers_, sources_, opened.terms.limits.max_fragments),
      receiver_(out_, transfers_, sources_, sinks_, opened.terms),
      terms_(opened.terms) {
  worker_.tick_soon();
}

void Connection::open() {
  state_ = State::open;
  stall_.reset();
  last_sent_ = worker_.now;
  if (terms_.initiator) sender_.greet(terms_.features);  // It sends first, as iWARP demands.
  out_.wake();
}

void Connection::pump_backlog() {
  if (state_ != State::open) return;
  out_.loan ? pump_on_loan() : post_backlog();
}

void Connection::pump_on_loan() {
  if (!out_.loan->borrow()) return;
  post_backlog();
  if (state_ == State::open) out_.loan->pumped();
}

inline void Connection::post_backlog() {
  if (out_.queue.error() == 0 && sender_.pump()) {
    last_sent_ = worker_.now;
    worker_.tick_soon();
  }
  if (out_.queue.error() != 0) fail_locally(out_.queue.error(), "a send");
}

void Connection::take_frame(Bytes frame, const std::uint32_t* invalidated_key) {
  if (!deaf_) took(receiver_.take_frame(frame, invalidated_key, state_ == State::open));
}

void Connection::repost_receives() {
  if (state_ != State::open) return;
  ++worker_.tally.receive_posts;
  if (const int cause = own_receives_->repost()) fail_locally(cause, "receive buffers");
}

void Connection::sends_completed(std::uint32_t position) {
  stall_.reset();
  sender_.completed(position);
  if (out_.loan && !copies_.holds_any()) out_.loan->settle();
}

TimePoint Connection::tick() {
  const Settings& settings = worker_.shared.settings;
  const TimePoint now = worker_.now;
  // On iWARP and DC only the caller's first message ends the handshake, which the connector cannot
  // see. Ticks, unlike the clock, leave out the time in which this worker did not look.
  if (state_ == State::pending) {
    stall_.check();
    if (stall_.waited() <= settings.handshake_time()) return now;
    time_out(lnd::Health::remote_timeout, "it did not send a message");
  }
  if (state_ != State::open) return TimePoint::max();

  const bool sending = !out_.queue.empty();
  const Transfers::Delay delay = transfers_.check_time(last_heard_);
  const bool stalled = sending && stall_.check();
  if (sending && out_.loan && stall_.waited() != Duration{}) {
    worker_.device->initiators.count_stalled();
  }
  if (sending && stall_.waited() > settings.timeout) {
    time_out(lnd::Health::network_timeout, "it has acknowledged nothing");
  } else if (delay == Transfers::Delay::overdue) {
    time_out(lnd::Health::remote_timeout, "it has not finished a transfer");
  } else if (sending) {
    if (stalled)
      worker_.shared.tell(worker_.shared.host.worker_of(peer()), notice::Stalled{peer()});
    if (out_.queue.settled()) sender_.ask_for_probe();  // Its completion covers the tail.
  } else if (delay == Transfers::Delay::long_enough_to_probe) {
    probe();
  }
  if (sending || copies_.holds_any() || delay != Transfers::Delay::untimed) return now;

  if (settings.keepalive == Duration::zero()) return TimePoint::max();
  if (now - last_sent_ >= settings.keepalive) {
    ++worker_.tally.keepalives_sent;
    sender_.ask_for_noop();
    last_sent_ = now;
  }
  return last_sent_ + settings.keepalive;
}

void Connection::probe() {
  const bool just_heard = worker_.now < last_heard_ + lnd::check_interval;
  if (state_ == State::open && !just_heard && out_.queue.empty()) sender_.ask_for_probe();
}

void Connection::abort(lnd::Send& send, bool expired) {
  out_.wake();  // What waited behind the send may be able to go.
  if (sender_.withdraw(send)) {
    return worker_.host.sent(send, {Errc::cancelled, lnd::Health::local_aborted, true});
  }
  if (Transfer* transfer = transfers_.find(send); transfer && transfers_.detach(*transfer)) {
    transfer->send = nullptr;
    return worker_.host.sent(send, {Errc::cancelled, lnd::Health::ok});
  }
  if (!expired) return;
  // Nothing less than closing stops a late read or write.
  time_out(out_.queue.settled() ? lnd::Health::remote_timeout : lnd::Health::network_timeout,
           "a message did not finish");
}

void Connection::abort_receive(Transfer& transfer) {
  out_.wake();
  if (transfer.state == Transfer::State::exposing) return sinks_.cancel_put(transfer);
  if (transfers_.detach(transfer)) {
    worker_.host.received(*std::exchange(transfer.receive, nullptr), Errc::cancelled);
  }
}

void Connection::time_out(lnd::Health health, const char* what) {
  if (state_ == State::closing) return;
  ++worker_.tally.timeouts;
  close({Errc::timed_out, health, [&] { return fmt::format("{} in time", what); }});
}

void Connection::fail_locally(int errno_value, const char* what) {
  close({Errc::io_error, lnd::Health::local_dropped,
         [&] { return fail_errno(errno_value, "cannot post {}", what).detail; }});
}

void Connection::refuse(Fault fault) {
  deaf_ = true;
  if (fault == out_of_memory) return close({Errc::no_memory, lnd::Health::local_dropped, fault});
  ++worker_.tally.protocol_errors;
  close({Errc::protocol_error, lnd::Health::remote_error,
         [&] { return fmt::format("it sent {}", fault); }});
}

void Connection::completion_failed(ibv_wc_status status) {
  if (state_ == State::closing) return;
  ++worker_.tally.completion_errors;
  const bool local = status == IBV_WC_LOC_QP_OP_ERR || status == IBV_WC_LOC_PROT_ERR ||
                     status == IBV_WC_MW_BIND_ERR;
  close({Errc::connection_lost,
         local                            ? lnd::Health::local_dropped
         : status == IBV_WC_RETRY_EXC_ERR ? lnd::Health::network_timeout
                                          : lnd::Health::remote_dropped,
         [&] { return fmt::format("a work request failed: {}", ::ibv_wc_status_str(status)); }});
}

bool Connection::linger() {
  deaf_ = true;
  if (state_ != State::open || !copies_.any_unconfirmed()) return false;
  sender_.ask_for_probe();
  return true;
}

void Connection::close(Cause cause) {
  if (state_ == State::closing) return;
  cause_ = std::move(cause);
  cause_.why = [&] {
    return fmt::format("lost a connection to {}: {}", peer().nid, cause_.why.text());
  };
  state_ = State::closing;
  backlog = true;
  copies_.accept(false);
  with_reserve([this] { worker_.closing.push_back(this); });
  worker_.only_queue = nullptr;
  if (out_.loan) out_.loan->end(drain_.queues());
  drain_.begin(cause_.status == Errc::protocol_error);
}

void Connection::tear_down() {
  ++worker_.tally.connections_closed;
  sender_.fail_posted(cause_);
  transfers_.fail_all({cause_.status, cause_.health});
  sender_.fail_unposted(cause_);
  worker_.wake_starved();
  if (dirty) worker_.dirty.remove(*this);
}

}  // namespace ulnet::rdma
