// The end of a queue pair: the connector stops it, its last completions are collected, and the
// connector destroys it. Only then can no device touch the connection's memory.
#pragma once

#include "lnd_rdma/data/worker_state.hpp"

namespace ulnet::rdma {

class Drain {
 public:
  Drain(WorkerState& worker, std::shared_ptr<ConnectionQueues> queues);

  ConnectionQueues& queues() const { return *queues_; }
  void begin(bool peer_misbehaved);
  void take(notice::Changed::Change change);
  void marker_completed() { stage_ = Stage::drained; }
  // A poll has emptied the completion queues, which ends a drain that has no marker.
  void completions_ran_out();
  // Whether the queue pair is drained, or has had long enough.
  bool may_release() const;
  // Asks the connector to destroy the queue pair. No completion may be passed in after this.
  void release();
  // Destroys the queue pair here and now, without waiting for completions.
  void cut_short();
  bool is_over() const { return stage_ == Stage::released; }

 private:
  enum class Stage : std::uint8_t { running, stopping, draining, drained, releasing, released };

  void post_marker();

  WorkerState& worker_;
  std::shared_ptr<ConnectionQueues> queues_;
  Stage stage_ = Stage::running;
  bool awaits_last_receive_, lacks_marker_ = false;
  TimePoint start_{};
};

}  // namespace ulnet::rdma
