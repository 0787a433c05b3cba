#include "lnd_rdma/data/drain.hpp"

namespace ulnet::rdma {
namespace {

// A drain's marker may never come. With nothing to poll, waiting only delays the release of memory.
constexpr std::chrono::milliseconds idle_drain_time{150};
constexpr std::chrono::seconds drain_time{1};

}  // namespace

Drain::Drain(WorkerState& worker, std::shared_ptr<ConnectionQueues> queues)
    : worker_(worker),
      queues_(std::move(queues)),
      // Soft-RoCE never reports it, and leaves a destroyed queue pair's completions in place.
      awaits_last_receive_(queues_->receives() == nullptr && !worker.device->can.soft_roce) {
  if (const auto* own = queues_->receives()) worker.tally.receive_buffer_bytes += own->size_bytes();
}

void Drain::begin(bool peer_misbehaved) {
  stage_ = Stage::stopping;
  worker_.shared.ask(request::Stop{queues_, peer_misbehaved});
}

// Destroying the queue pair before its last receive could lose shared buffers.
void Drain::take(notice::Changed::Change change) {
  if (change == notice::Changed::released) {
    stage_ = Stage::released;
  } else if (change == notice::Changed::last_receive) {
    if (std::exchange(awaits_last_receive_, false) && stage_ == Stage::draining) post_marker();
  } else if (stage_ == Stage::stopping) {
    stage_ = change == notice::Changed::flushing ? Stage::draining : Stage::drained;
    start_ = worker_.now;
    if (stage_ == Stage::draining && !awaits_last_receive_) post_marker();
  }
}

// In the error state the marker completes after all that was posted before it. bnxt_re before
// rdma-core 47 takes no post in that state, and a DC connection has no queue pair for one.
void Drain::post_marker() {
  ibv_send_wr marker{};
  marker.wr_id = WorkId{WorkKind::drain_marker, 0, queues_->id()}.packed();
  marker.opcode = IBV_WR_RDMA_WRITE;
  marker.send_flags = IBV_SEND_SIGNALED;
  lacks_marker_ = worker_.device->can.flushes_by_firmware || queues_->dc_address() ||
                  queues_->queue_pair().post(marker) != 0;
}

void Drain::completions_ran_out() {
  if (stage_ != Stage::draining) return;
  if (lacks_marker_ || worker_.now >= start_ + idle_drain_time) stage_ = Stage::drained;
}

bool Drain::may_release() const {
  return stage_ == Stage::drained ||
         (stage_ == Stage::draining && worker_.now >= start_ + drain_time);
}

void Drain::release() {
  if (const auto* own = queues_->receives())
    worker_.tally.receive_buffer_bytes -= own->size_bytes();
  worker_.shared.ask(request::Release{queues_});
  stage_ = Stage::releasing;
}

void Drain::cut_short() {
  if (stage_ < Stage::releasing) {
    queues_->stop();
    release();
  }
  queues_->dismantle();
  stage_ = Stage::released;
}

}  // namespace ulnet::rdma
