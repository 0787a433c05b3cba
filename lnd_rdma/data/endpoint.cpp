// The endpoint's turn: sending, polling and waiting.
// Forcing the per-message steps inline saves a sixth of the instructions.
#include "lnd_rdma/data/endpoint.hpp"

#include <sys/epoll.h>

#include <cerrno>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {
namespace {

// Soft-RoCE passes on the kernel's flag for an invalidation, which is another bit than verbs'.
constexpr unsigned soft_roce_with_invalidate = 1U << 2;
constexpr std::chrono::milliseconds drain_check_interval{50};

}  // namespace

Result<std::unique_ptr<lnd::Endpoint>> RdmaEndpoint::open(Shared& shared, unsigned worker,
                                                          lnd::Host& host) {
  // The completion channel goes and comes with the device; this stays.
  UniqueFd epoll{::epoll_create1(EPOLL_CLOEXEC)};
  if (!epoll) return fail_errno(errno, "cannot make an epoll descriptor");
  return std::make_unique<RdmaEndpoint>(shared, worker, host, std::move(epoll));
}

RdmaEndpoint::RdmaEndpoint(Shared& shared, unsigned worker, lnd::Host& host, UniqueFd epoll)
    : notices_(shared.workers[worker].notices),
      epoll_(std::move(epoll)),
      state_(shared, worker, host) {}

Connection* RdmaEndpoint::Peer::next_open() {
  for (std::size_t left = connections.size(); left != 0; --left) {
    if (++turn >= connections.size()) turn = 0;
    if (connections[turn]->state() == Connection::State::open) return connections[turn];
  }
  return nullptr;
}

void RdmaEndpoint::send(lnd::Send& send) {
  if (last_peer_ != nullptr && last_peer_->id == send.next_hop && wire::fits_header4(send.header))
      [[likely]] {
    if (Connection* connection = last_peer_->next_open()) return connection->enqueue(send);
  }
  send_to_other(send);
}

void RdmaEndpoint::flush(TimePoint now) {
  state_.now = now;
  while (Connection* connection = state_.dirty.pop_front()) {
    connection->dirty = false;
    connection->pump();
  }
}

bool RdmaEndpoint::poll(TimePoint now) {
  state_.now = now;
  bool more_may_wait = false;
  bool worked = state_.device && poll_completions(more_may_wait);
  if (!state_.closing.empty() && !more_may_wait) [[unlikely]] {
    for (Connection* connection : state_.closing) connection->completions_ran_out();
  }
  if (has_notices()) [[unlikely]] {
    take_notices();
    worked = true;
  }
  if (!state_.closing.empty()) [[unlikely]]
    worked = reap() || worked;
  if (now >= state_.next_tick) [[unlikely]]
    tick();
  return worked || !state_.dirty.empty();
}

bool RdmaEndpoint::poll_completions(bool& more_may_wait) {
  const std::span batch{completions_.data(), state_.shared.live.poll_batch.get()};
  const auto take_all = [this](unsigned count) {
    for (unsigned i = 0; i < count; ++i) take(completions_[i]);
    state_.tally.completions += count;
    ++state_.tally.completion_polls;
    if (state_.device->can.srq_depth != 0) repost_shared();
  };
  if (polled_ != 0) {
    take_all(std::exchange(polled_, 0));
    more_may_wait = true;
    return true;
  }
  bool worked = false;
  // By index, since a completion for a new link can add a queue.
  const auto& queues = state_.device->completion_queues;
  for (std::size_t i = 0; i < queues.size(); ++i) {
    if (const unsigned count = queues[i]->poll(batch)) {
      take_all(count);
      worked = true;
      more_may_wait = more_may_wait || count == batch.size();
    }
  }
  return worked;
}

[[gnu::always_inline]] inline Connection* RdmaEndpoint::find_connection(
    std::uint32_t queue_pair_number) {
  if (last_connection_ != nullptr && queue_pair_number == last_queue_pair_number_) [[likely]] {
    return last_connection_;
  }
  auto found = by_queue_pair_.find(queue_pair_number);
  if (found == by_queue_pair_.end()) {
    adopt_links();
    found = by_queue_pair_.find(queue_pair_number);
    if (found == by_queue_pair_.end()) return nullptr;
  }
  last_queue_pair_number_ = queue_pair_number;
  return last_connection_ = found->second;
}

[[gnu::always_inline]] inline void RdmaEndpoint::take(const ibv_wc& completion) {
  const WorkId id = WorkId::from(completion.wr_id);
  Connection* const connection = find_connection(completion.qp_num);

  if (id.kind == WorkKind::shared_receive) {
    ReceiveQueue& buffers = *state_.device->queues->shared_receives();
    if (connection != nullptr) take_receive(*connection, buffers, completion);
    return buffers.recycle(id.index);
  }
  if (connection == nullptr || connection->link().id() != id.link_id) [[unlikely]]
    return;
  if (id.kind == WorkKind::receive) {
    ReceiveQueue& buffers = *connection->link().receives();
    take_receive(*connection, buffers, completion);
    buffers.recycle(id.index);
  } else if (id.kind == WorkKind::drain_marker) {
    connection->marker_completed();
  } else if (completion.status == IBV_WC_SUCCESS) {
    connection->sends_completed(id.index);
  } else {
    connection->completion_failed(completion.status);
  }
}

[[gnu::always_inline]] inline void RdmaEndpoint::take_receive(Connection& connection,
                                                              const ReceiveQueue& buffers,
                                                              const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    return connection.completion_failed(completion.status);
  }
  // A message can overtake the last packet of the handshake.
  if (connection.state() == Connection::State::pending) [[unlikely]]
    open_connection(connection);
  const Capabilities& can = state_.device->can;
  ++state_.tally.receives;
  if (can.scatter_bytes != 0 && completion.byte_len <= can.scatter_bytes) {
    ++state_.tally.scatter_eligible_receives;
  }
  const unsigned with_invalidate =
      IBV_WC_WITH_INV | (can.soft_roce ? soft_roce_with_invalidate : 0);
  connection.receive(
      {buffers.buffer(WorkId::from(completion.wr_id).index), completion.byte_len},
      (completion.wc_flags & with_invalidate) != 0 ? &completion.invalidated_rkey : nullptr);
}

// A queue that cannot take them has failed, and the device reports that.
void RdmaEndpoint::repost_shared() {
  ReceiveQueue& buffers = *state_.device->queues->shared_receives();
  if (buffers.batch_is_full() && buffers.repost() == 0) ++state_.tally.receive_posts;
}

void RdmaEndpoint::tick() {
  // Pinned memory may have come free without a transfer of ours ending.
  state_.wake_starved();
  TimePoint next = TimePoint::max();
  for (const auto& [link_id, connection] : connections_) next = std::min(next, connection->tick());
  for (auto& [id, peer] : peers_) {
    if (peer.waiting.empty()) continue;
    next = state_.now;
    if (is_time_to_report_stall(++peer.waited_ticks)) state_.host.peer_stalled(id);
  }
  state_.next_tick = std::max(next, state_.now + tick_interval);
}

void RdmaEndpoint::resume(lnd::Receive& receive) {
  auto& transfer = *reinterpret_cast<Transfer*>(receive.scratch[0]);
  transfer.connection->resume(transfer);
}

void RdmaEndpoint::abort_receive(lnd::Receive& receive) {
  auto& transfer = *reinterpret_cast<Transfer*>(receive.scratch[0]);
  transfer.connection->abort_receive(transfer);
}

lnd::Wait RdmaEndpoint::prepare_wait(TimePoint now) {
  state_.now = now;
  if (polled_ != 0 || !state_.dirty.empty() || has_notices()) return {.busy = true};
  for (Connection* connection : state_.closing) {
    if (connection->may_release()) return {.busy = true};
  }
  if (state_.device) {
    // Events are taken here and not on waking, which would delay the message that woke us.
    const auto& queues = state_.device->completion_queues;
    auto armed = std::count_if(queues.begin(), queues.end(),
                               [](const CompletionQueue* queue) { return queue->armed(); });
    while (armed-- != 0 && CompletionQueue::take_event(state_.device->queues->channel())) {
    }
    for (CompletionQueue* queue : queues) {
      queue->arm();
      polled_ = queue->poll({completions_.data(), state_.shared.live.poll_batch.get()});
      if (polled_ != 0 || !queue->armed()) return {.busy = true};
    }
  }
  if (state_.closing.empty()) return {.deadline = state_.next_tick};
  return {.deadline = std::min(state_.next_tick, now + drain_check_interval)};
}

}  // namespace ulnet::rdma
