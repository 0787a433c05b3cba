#include "lnd_rdma/data/transfers.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {

lnd::Outcome Transfers::outcome_of_status(std::int32_t negative_status) {
  constexpr std::int32_t max_errno = 4095;
  const Errc status =
      negative_status < -max_errno ? Errc::protocol_error : errc_from_errno(-negative_status);
  // The peer's application has given up, which says nothing of the path.
  const bool path_is_sound = negative_status == -ECANCELED;
  return {status, path_is_sound ? lnd::Health::ok : lnd::Health::remote_error};
}

Transfer& Transfers::start(Transfer::State state) {
  Transfer& transfer = pool_.take();
  transfer.state = state;
  transfer.connection = &connection_;
  list_.push_back(transfer);
  return transfer;
}

Transfer* Transfers::find(std::uint64_t cookie, Transfer::State state) const {
  Transfer* found = pool_.find(cookie);
  const bool fits = found != nullptr && found->connection == &connection_ && found->state == state;
  return fits ? found : nullptr;
}

Transfer* Transfers::find(const lnd::Send& send) {
  const auto found = std::ranges::find(list_, &send, &Transfer::send);
  return found == list_.end() ? nullptr : &*found;
}

bool Transfers::detach(Transfer& transfer) {
  if (transfer.state == Transfer::State::preparing) {
    transfer.fail_writing(Errc::cancelled, lnd::Health::ok);
  } else if (transfer.state != Transfer::State::awaiting_put_ack &&
             !transfer.source.lease.has_bounce() && !transfer.exposure.lease.has_bounce()) {
    return false;
  }
  transfer.abandoned = true;
  transfer.deadline = worker_.now + worker_.shared.settings.timeout;
  worker_.tick_soon();
  ++worker_.tally.transfers_abandoned;
  return true;
}

void Transfers::finish(Transfer& transfer) {
  lnd::Outcome outcome = transfer.outcome;
  lnd::Send* const send = transfer.send;
  lnd::Receive* const receive = transfer.receive;
  const bool staged_sink = transfer.exposure.lease.charged_bytes != 0;
  const bool staged_source = transfer.source.lease.charged_bytes != 0;
  if (staged_sink) --staged_sinks;
  if (staged_source) --staged_sources;
  if (transfer.exposure.window) --worker_.windows_bound;

  BulkMemory& bulk = worker_.device->bulk;
  const bool filled = outcome.status == Errc::ok && !transfer.abandoned;
  const Errc delivery = bulk.conceal(transfer.exposure, filled ? transfer.sink : lnd::Payload{});
  if (delivery == Errc::protocol_error) [[unlikely]] {
    outcome = {delivery, lnd::Health::remote_error};
    worker_.shared.log(LogLevel::warning, [&] {
      return fmt::format("{} said that it had written {} bytes, and had left some out", peer_.nid,
                         transfer.sink.size());
    });
  } else if (delivery != Errc::ok) [[unlikely]] {
    outcome = {delivery, lnd::Health::local_error};
  }
  bulk.release(transfer.source);
  list_.erase(list_.iterator_to(transfer));
  pool_.give(transfer);
  if (staged_sink || staged_source) worker_.wake_starved();

  if (send != nullptr) worker_.host.sent(*send, outcome);
  if (receive != nullptr) worker_.host.received(*receive, outcome.status);
}

// The core limits the time of sends, so only sinks of PUTs and abandoned transfers are timed here.
// A source serves sinks in the order in which it got them, so a sink's time starts again whenever
// an earlier one ends. An abandoned transfer holds none of the application's memory, and may wait
// for as long as the peer shows any life.
Transfers::Delay Transfers::check_time(TimePoint last_heard) {
  constexpr std::chrono::seconds patience{1};
  const Duration timeout = worker_.shared.settings.timeout;
  const std::uint64_t earliest_done = std::exchange(earliest_sink_done, UINT64_MAX);
  Delay longest = Delay::untimed;
  for (Transfer& transfer : list_) {
    if (transfer.abandoned) {
      transfer.deadline = std::max(transfer.deadline, last_heard + timeout);
    } else if (transfer.state != Transfer::State::awaiting_put_done) {
      continue;
    } else if (earliest_done < transfer.sink_number) {
      transfer.deadline = worker_.now + timeout;
    }
    if (worker_.now >= transfer.deadline) return Delay::overdue;
    const bool slow = worker_.now >= transfer.deadline - timeout + patience;
    longest = std::max(longest, slow ? Delay::long_enough_to_probe : Delay::timed);
  }
  return longest;
}

void Transfers::surrender_windows(ConnectionQueues& queues) {
  for (Transfer& transfer : list_) {
    if (!transfer.exposure.window) continue;
    queues.add_bound_window(std::move(transfer.exposure.window));
    --worker_.windows_bound;
  }
}

void Transfers::fail_all(const lnd::Outcome& failure) {
  while (!list_.empty()) {
    Transfer& transfer = list_.front();
    // A transfer that was only waiting for its window to close keeps its result.
    if (transfer.state != Transfer::State::revoking) transfer.outcome = failure;
    finish(transfer);
  }
}

}  // namespace ulnet::rdma
