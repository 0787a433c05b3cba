#include "lnd_rdma/data/transmitter.hpp"

namespace ulnet::rdma {

Transmitter::Transmitter(WorkerState& state, Scheduled& owner, ConnectionQueues& queues,
                         const Terms& terms, lnd::Channel* to_peer)
    : worker(state),
      tally(state.tally),
      slots(state.device->slots),
      connection(owner),
      channel(to_peer),
      max_inline(queues.queue_pair().max_inline()),
      max_gather(queues.queue_pair().max_gather()),
      credits(terms.limits.queue_depth, terms.limits.queue_depth *
                                            state.shared.settings.peer_credits_hiw /
                                            state.shared.settings.peer_credits),
      queue(queues, state.scratch, tally),
      codec(terms.outgoing, terms.alias) {
  if (terms.uses_dc()) loan.emplace(state, owner, queue, queues, terms);
  retune();
}

void Transmitter::enable(Features features) {
  codec.enable(features);
  extended = true;
  ++tally.connections_extended;
  retune();
}

// A payload is copied beside others if by itself it would be inlined or copied anyway.
void Transmitter::retune() {
  const LiveSettings& live = worker.shared.live;
  queue.retune(live);
  const SendPath path = policy.path = live.send_path.get();
  const unsigned threshold = live.inline_threshold_or(worker.device->can.inline_threshold);
  policy.inline_bytes = path == SendPath::inlined ? max_inline : std::min(max_inline, threshold);
  policy.copied_inline_bytes = path == SendPath::copy ? 0 : policy.inline_bytes;

  const unsigned header_bytes =
      codec.has(feature_compact_frames) ? compact::max_header_bytes : immediate_header_bytes;
  unsigned copied = std::max(policy.inline_bytes, header_bytes) - header_bytes;
  if (path == SendPath::automatic) copied = std::max(copied + 1, live.chain_threshold.get()) - 1;
  if (path == SendPath::chain) copied = 0;
  if (path == SendPath::copy || copied > compact::max_batched_bytes) {
    copied = compact::max_batched_bytes;
  }
  policy.max_copy_bytes = copied;
  if (channel != nullptr) channel->max_copy_bytes = copied;
  policy.batch_bytes = !codec.has(feature_batches) ? 0
                       : path == SendPath::inlined ? policy.inline_bytes
                                                   : max_frame_bytes;
}

void Transmitter::starve() {
  if (!std::exchange(connection.starved, true)) worker.starved.push_back(connection);
  worker.tick_soon();
}

bool Transmitter::grow_slots() {
  if (worker.now >= worker.grow_slots_after) {
    const auto grown = or_no_memory([&] { return slots.grow(); });
    if (grown) return true;
    ++tally.registration_failures;
    worker.shared.log(LogLevel::warning, grown.error());
    worker.grow_slots_after = worker.now + std::chrono::seconds{1};
  }
  starve();
  return false;
}

}  // namespace ulnet::rdma
