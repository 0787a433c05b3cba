// A worker is one event loop of a node. Operations and buffers belong to the worker that took
// them, and their events run there.
#pragma once

#include <functional>

#include <ulnet/portals.hpp>
#include <ulnet/timer.hpp>

namespace ulnet {

#pragma GCC visibility push(default)

class Node;

class Worker {
 public:
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Any thread may call these; they cost least on the worker's own. A call that fails has no
  // event. Once one succeeds, the memory and the handler are in use until the `released` event.
  // What is posted leaves together at the end of the worker's current or next turn.
  Result<OperationId> put(const PutRequest& request);
  Result<OperationId> get(const GetRequest& request);
  // A PUT with no ACK, no handler and no event. The payload is copied, so its memory is free at
  // once. A PUT that fails later is only logged. `busy`: 16,384 of them are waiting; try after a
  // turn.
  [[nodiscard]] Errc inject(const PutRequest& request);
  Result<BufferId> attach(const MatchEntry& entry, const MemoryDescriptor& descriptor);
  // The buffer matches nothing new. Fails with not_found if it is unlinked already.
  Result<void> unlink(BufferId buffer);
  // Gives the operation the result `cancelled`, unless it gets another first.
  void cancel(OperationId operation);
  // Runs a task in the worker's next turn. False: the node is stopping, and it will not run.
  bool post(std::function<void()> task);

  // For a task that must run, such as one that frees memory. While the node stops, the task still
  // runs on the worker; afterwards it runs inside this call.
  void post_for_certain(std::function<void()> task);
  Node& node() const;
  unsigned index() const;
  // Whether the calling thread is the one that drives this worker.
  bool is_own_thread() const;

  // The next calls are only for the worker's own thread.

  // Hands what is posted to the drivers now, without waiting for the end of the turn.
  void flush();
  // The time at which this turn began. Between turns it is the present time.
  TimePoint now() const;
  // The timer expires in the first later turn that begins at or after `due`. One that is armed
  // moves.
  void arm(Timer& timer, TimePoint due);
  // Unlinks a buffer of this worker and breaks off the messages that are using it, so that its
  // release comes within a second.
  void recall(BufferId buffer);
  // Whether a running operation of this worker has left, and only its response is missing.
  bool has_left(OperationId operation);
  // For a running operation whose success has shown in another way. It succeeds once it has left,
  // and its handler may run inside this call. If it has not begun to leave, it is cancelled.
  void forgo_response(OperationId operation);
  // Whether the peer accepts messages from any of this node's NIDs, as far as is known.
  bool is_multi_rail(const ProcessId& peer);

  // The rest is for a node made with `own_threads` off. One thread, always the same, drives each
  // worker; never from a handler.

  // One turn, without blocking. Returns whether anything happened.
  bool progress();
  // Turns, waiting as the node's wait mode says, until something happens or the time is up.
  bool progress(Duration max_wait);
  // To sleep in a loop of your own: if prepare_wait() returns true, wait until wait_fd() is
  // readable. Call progress() next either way.
  bool prepare_wait();
  Result<int> wait_fd();

 protected:
  Worker() = default;
  ~Worker() = default;
};

#pragma GCC visibility pop

}  // namespace ulnet
