// A worker is one event loop of a node. Operations and buffers belong to the worker that took
// them, and their events run there.
#pragma once

#include <functional>

#include <ulnet/portals.hpp>

namespace ulnet {

#pragma GCC visibility push(default)

class Worker {
 public:
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Any thread may call these; they cost least on the worker's own. A call that fails has no
  // event. Once one succeeds, the memory and the handler are in use until the `released` event.
  // What is posted leaves together at the end of the worker's current or next turn.
  Result<OperationId> put(const PutRequest& request);
  Result<OperationId> get(const GetRequest& request);
  Result<BufferId> attach(const MatchEntry& entry, const MemoryDescriptor& descriptor);
  // The buffer matches nothing new. Fails with not_found if it is unlinked already.
  Result<void> unlink(BufferId buffer);
  // Gives the operation the result `cancelled`, unless it gets another first.
  void cancel(OperationId operation);
  // Runs a task in the worker's next turn. False: the node is stopping, and it will not run.
  bool post(std::function<void()> task);

  // Hands what is posted to the drivers now, without waiting for the end of the turn. Only on the
  // worker's own thread.
  void flush();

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
