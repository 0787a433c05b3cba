#include "lnd_rdma/data/endpoint.hpp"

#include <sys/epoll.h>

#include <cerrno>
#include <thread>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {
namespace {

// Soft-RoCE passes on the kernel's flag for an invalidation, which is another bit than verbs'.
constexpr unsigned soft_roce_with_invalidate = 1U << 2;
constexpr std::chrono::milliseconds drain_check_interval{50};
// Such a write takes a receive buffer and reports its own length, but leaves an old frame there. In
// a connection's own buffer that frame is the same peer's, so there only the length can do harm.
constexpr Fault write_with_immediate = "an RDMA write with immediate data";

Transfer& transfer_of(const lnd::Receive& receive) {
  return *reinterpret_cast<Transfer*>(receive.scratch[0]);
}

}  // namespace

Result<std::unique_ptr<lnd::Endpoint>> RdmaEndpoint::open(Shared& shared, unsigned worker,
                                                          lnd::Host& host) {
  // The completion channel goes and comes with the device; this stays.
  UniqueFd epoll{::epoll_create1(EPOLL_CLOEXEC)};
  if (!epoll) return fail_errno(errno, "cannot make an epoll descriptor");
  return std::make_unique<RdmaEndpoint>(shared, worker, host, std::move(epoll));
}

lnd::Channel* RdmaEndpoint::channel_to(const ProcessId& id) {
  Peer* const peer = peers_.find(id);
  return peer != nullptr && peer->id == id && peer->at_home && peer->lead ? peer : nullptr;
}

void RdmaEndpoint::flush(TimePoint now) {
  state_.now = now;
  if (!state_.dirty.empty()) pump_all();
}

void RdmaEndpoint::pump_all() {
  while (Scheduled* connection = state_.dirty.pop_front()) {
    connection->dirty = false;
    static_cast<Connection*>(connection)->pump();
  }
}

bool RdmaEndpoint::poll(TimePoint now) {
  state_.now = now;
  if (state_.only_queue == nullptr || now >= state_.next_tick || !notices_.empty()) [[unlikely]] {
    return poll_with_chores();
  }
  const unsigned count = poll_queue(*state_.only_queue);
  return count != 0 ? take_completions(count) : !state_.dirty.empty();
}

inline unsigned RdmaEndpoint::poll_queue(CompletionQueue& queue) {
  return queue.poll({completions_.data(), state_.shared.live.poll_batch.get()},
                    state_.windows_bound != 0);
}

bool RdmaEndpoint::take_completions(unsigned count) {
  Tally& tally = state_.tally;
  tally.completions += count;
  ++tally.completion_polls;
  for (const ibv_wc& completion : std::span{completions_.data(), count}) {
    const WorkId id = WorkId::from(completion.wr_id);
    Connection* const connection = connections_.find(id.connection_id);
    if (id.kind != WorkKind::receive || connection == nullptr ||
        completion.status != IBV_WC_SUCCESS) {
      id.connection_id == dc_target_id ? take_from_dc_target(completion) : take_other(completion);
      continue;
    }
    take_receive(*connection, *connection->own_receives(), completion);
    // Before any credit leaves: the spare buffers cover less than one batch.
    if (connection->own_receives()->recycle(WorkId::from(completion.wr_id).index)) {
      connection->repost_receives();
    }
  }
  return true;
}

[[gnu::always_inline]] inline void RdmaEndpoint::take_receive(Connection& connection,
                                                              const ReceiveQueue& buffers,
                                                              const ibv_wc& completion) {
  const Bytes frame{buffers.buffer(WorkId::from(completion.wr_id).index), completion.byte_len};
  Tally& tally = state_.tally;
  ++tally.receives;
  if (frame.size() - 1 < state_.device->can.scatter_bytes) {
    ++tally.scatter_eligible_receives;
  } else if (frame.size() > max_frame_bytes) [[unlikely]] {
    return connection.refuse(write_with_immediate);
  }
  if (completion.wc_flags != 0 || !connection.has_messages(frame)) [[unlikely]] {
    return take_unusual(connection, completion, frame);
  }
  connection.take_messages(frame);
}

// Anything but a successful receive into a known connection's own buffer.
void RdmaEndpoint::take_other(const ibv_wc& completion) {
  const WorkId id = WorkId::from(completion.wr_id);
  Connection* connection = connections_.find(completion);
  if (connection == nullptr) connection = adopt_connections(&completion);
  const bool succeeded = connection != nullptr && completion.status == IBV_WC_SUCCESS;
  if (succeeded && id.kind == WorkKind::send) return connection->sends_completed(id.index);

  ReceiveQueue* const shared =
      id.kind == WorkKind::shared_receive ? state_.device->queues->shared_receives() : nullptr;
  if (connection != nullptr && id.kind == WorkKind::drain_marker) {
    connection->drain().marker_completed();
  } else if (succeeded && shared != nullptr && completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
    connection->refuse(write_with_immediate);
  } else if (succeeded) {
    ReceiveQueue& buffers = shared != nullptr ? *shared : *connection->own_receives();
    take_receive(*connection, buffers, completion);
    if (shared == nullptr && buffers.recycle(id.index)) connection->repost_receives();
  } else if (connection != nullptr) {
    connection->completion_failed(completion.status);
  }
  // A shared queue that cannot take its buffers has failed, and the device reports that.
  if (shared != nullptr && shared->recycle(id.index) && shared->repost() == 0) {
    ++state_.tally.receive_posts;
  }
}

// Whatever is wrong with a frame that names no connection, it can be blamed on none.
void RdmaEndpoint::take_from_dc_target(const ibv_wc& completion) {
  Connection* connection = connections_.find_sender(completion.qp_num);
  if (connection == nullptr) connection = adopt_connections(&completion);
  ReceiveQueue& buffers = state_.device->queues->dc_target()->receives();
  if (connection != nullptr) {
    take_receive(*connection, buffers, completion);
  } else {
    ++state_.tally.dc_stray_frames;
  }
  if (buffers.recycle(WorkId::from(completion.wr_id).index) && buffers.repost() == 0) {
    ++state_.tally.receive_posts;
  }
}

void RdmaEndpoint::take_unusual(Connection& connection, const ibv_wc& completion, Bytes frame) {
  // A message can overtake the last packet of the handshake.
  if (connection.state() == Connection::State::pending) peers_.open(connection);
  const unsigned with_invalidate =
      IBV_WC_WITH_INV | (state_.device->can.soft_roce ? soft_roce_with_invalidate : 0);
  const bool invalidated = (completion.wc_flags & with_invalidate) != 0;
  if (!invalidated && connection.has_messages(frame)) return connection.take_messages(frame);
  connection.take_frame(frame, invalidated ? &completion.invalidated_rkey : nullptr);
  if (connection.take_saw_bulk() && state_.shared.workers.size() > 1) {
    peers_.spread(*peers_.find(connection.peer()));
  }
}

// Returns the most completions that one queue gave.
unsigned RdmaEndpoint::poll_every_queue() {
  if (polled_ != 0) {
    take_completions(std::exchange(polled_, 0));
    return max_batch;
  }
  unsigned most = 0;
  // By index, since a completion for a new connection can add a queue.
  for (std::size_t i = 0; state_.device && i < state_.device->completion_queues.size(); ++i) {
    const unsigned count = poll_queue(*state_.device->completion_queues[i]);
    if (count != 0) take_completions(count);
    most = std::max(most, count);
  }
  return most;
}

bool RdmaEndpoint::poll_with_chores() {
  const unsigned most = poll_every_queue();
  const bool caught_up = most < state_.shared.live.poll_batch.get();
  if (caught_up) {
    for (Connection* connection : state_.closing) connection->drain().completions_ran_out();
  }
  bool worked = has_notices();
  if (worked) adopt_connections();
  for (Notice& each : std::exchange(postponed_, {})) take(each);
  worked |= !state_.closing.empty() && connections_.reap();
  if (state_.now >= state_.next_tick) tick(caught_up);

  const bool simple = state_.device && state_.device->completion_queues.size() == 1 &&
                      state_.closing.empty() && postponed_.empty();
  state_.only_queue = simple ? state_.device->completion_queues.front() : nullptr;
  return worked || most != 0 || !state_.dirty.empty();
}

// In the middle of a poll nothing may go away, so the other notices wait. Connections on a device
// that has been opened again cannot be among these: the connector waits until we have left the old
// one. Returns the connection of `completion`, if there is one.
Connection* RdmaEndpoint::adopt_connections(const ibv_wc* completion) {
  state_.only_queue = nullptr;
  std::vector<Notice> notices = notices_.take();
  for (Notice& each : notices) {
    if (auto* opened = std::get_if<notice::Opened>(&each)) adopt(*opened);
  }
  std::erase_if(notices,
                [](const Notice& each) { return std::holds_alternative<notice::Opened>(each); });
  // The rest usually stay in the mailbox's vector, so that they cost the worker no allocation.
  if (postponed_.empty()) postponed_.swap(notices);
  for (Notice& each : notices) with_reserve([&] { postponed_.push_back(std::move(each)); });
  return completion != nullptr ? connections_.find(*completion) : nullptr;
}

void RdmaEndpoint::adopt(notice::Opened& opened) {
  const ConnectionQueues& queues = *opened.queues;
  if (!state_.device) {
    with_reserve([&] { state_.device.emplace(queues.queues(), state_.shared, state_.tally); });
    epoll_event readable{EPOLLIN, {}};
    // Without the channel this worker could sleep through completions.
    if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, queues.queues()->channel().fd, &readable) != 0) {
      const Cause cause{Errc::no_memory, lnd::Health::local_dropped, [error = errno] {
                          return fail_errno(error, "cannot watch a completion channel").detail;
                        }};
      with_reserve([&] { postponed_.emplace_back(notice::DeviceLost{cause}); });
    }
  }
  watch(queues.completions());
  connections_.adopt(std::move(opened));
}

void RdmaEndpoint::watch(CompletionQueue& queue) {
  auto& polled = state_.device->completion_queues;
  if (std::ranges::find(polled, &queue) == polled.end()) {
    with_reserve([&] { polled.push_back(&queue); });
  }
}

void RdmaEndpoint::take(Notice& notice) {
  if (const auto* changed = std::get_if<notice::Changed>(&notice)) {
    connections_.take(*changed);
  } else if (const auto* ended = std::get_if<notice::DialEnded>(&notice)) {
    peers_.end_dial(*ended);
  } else if (const auto* lost = std::get_if<notice::DeviceLost>(&notice)) {
    leave_device(lost->cause);
  } else if (auto* made = std::get_if<notice::MadeWindows>(&notice)) {
    if (!state_.device || state_.device->queues != made->queues) return;
    state_.device->bulk.windows().refill(std::move(made->windows));
    state_.wake_starved();
  } else if (auto* more = std::get_if<notice::MadeInitiators>(&notice)) {
    if (!state_.device || state_.device->queues != more->queues) return;
    for (const auto& initiator : more->initiators) watch(initiator->completions());
    state_.device->initiators.refill(std::move(more->initiators));
  } else if (const auto* stalled = std::get_if<notice::Stalled>(&notice)) {
    state_.host.peer_stalled(stalled->peer);
  } else if (std::holds_alternative<notice::Retuned>(notice)) {
    for (const auto& [id, connection] : connections_.all()) connection->retune();
  }
}

void RdmaEndpoint::tick(bool caught_up) {
  state_.wake_starved();  // Pinned memory may have come free without a transfer of ours ending.
  TimePoint next = peers_.tick() ? state_.now : TimePoint::max();
  for (const auto& [id, connection] : connections_.all()) next = std::min(next, connection->tick());
  if (state_.device && state_.device->initiators.tick(caught_up)) next = state_.now;
  state_.next_tick = std::max(next, state_.now + lnd::check_interval);
}

void RdmaEndpoint::resume(lnd::Receive& receive) {
  Transfer& transfer = transfer_of(receive);
  static_cast<Connection*>(transfer.connection)->resume(transfer);
}

void RdmaEndpoint::abort_receive(lnd::Receive& receive) {
  Transfer& transfer = transfer_of(receive);
  static_cast<Connection*>(transfer.connection)->abort_receive(transfer);
}

void RdmaEndpoint::abort(lnd::Send& send, bool expired) {
  if (auto* connection = reinterpret_cast<Connection*>(send.scratch[0])) {
    return connection->abort(send, expired);
  }
  peers_.find(send.next_hop)->waiting.abort(send, expired, state_.host);
}

void RdmaEndpoint::probe(const ProcessId& id) {
  if (const Peer* peer = peers_.find(id)) {
    for (Connection* connection : peer->connections) connection->probe();
  }
}

lnd::Wait RdmaEndpoint::prepare_wait(TimePoint now) {
  state_.now = now;
  const auto is_drained = [](Connection* each) { return each->drain().may_release(); };
  if (polled_ != 0 || !state_.dirty.empty() || has_notices() ||
      std::ranges::any_of(state_.closing, is_drained)) {
    return {.busy = true};
  }
  if (state_.device) {
    // Events are taken here and not on waking, which would delay the message that woke us.
    const auto& queues = state_.device->completion_queues;
    auto armed = std::ranges::count_if(queues, &CompletionQueue::armed);
    while (armed-- != 0 && CompletionQueue::take_event(state_.device->queues->channel())) {
    }
    for (CompletionQueue* queue : queues) {
      queue->arm();
      polled_ = poll_queue(*queue);
      if (polled_ != 0) state_.only_queue = nullptr;
      if (polled_ != 0 || !queue->armed()) return {.busy = true};
    }
  }
  if (state_.closing.empty()) return {.deadline = state_.next_tick};
  return {.deadline = std::min(state_.next_tick, now + drain_check_interval)};
}

void RdmaEndpoint::close() {
  const Cause cause{Errc::network_down, lnd::Health::local_aborted, "the interface is closing"};
  peers_.close(cause);
  linger();
  leave_device(cause);
}

// The core has reported copies as sent, and destroying their queue pair too soon would lose them.
void RdmaEndpoint::linger() {
  const TimePoint end = TimePoint::clock::now() + state_.shared.settings.linger;
  while (state_.copy_slots != 0 && TimePoint::clock::now() < end) {
    bool any_waits = false;
    for (const auto& [id, connection] : connections_.all()) any_waits |= connection->linger();
    if (!any_waits) return;
    flush(state_.now);
    if (poll_every_queue() == 0) std::this_thread::sleep_for(std::chrono::microseconds{50});
  }
}

void RdmaEndpoint::leave_device(const Cause& cause) {
  if (!state_.device) return;
  connections_.abandon_all(cause);
  polled_ = 0;
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, state_.device->queues->channel().fd, nullptr);
  state_.device.reset();
}

}  // namespace ulnet::rdma
