#pragma once

#include "lnet/initiator/operation.hpp"
#include "lnet/link/recall.hpp"
#include "lnet/memory/memory.hpp"

namespace ulnet::core {

class Attempts;

// What only the library itself may ask of an operation.
struct SubmitOptions {
  bool exact_size = false;
  bool copies_payload = false;
  Reach reach = Reach::any_nid;
  const Steering* steering = nullptr;
};

// Owns one worker's PUTs and GETs, from the call to the one result and the one release of each.
class Operations {
 public:
  Operations(Loop& loop, NetworkCopy& copy, const Memory& memory, Transmitter& transmitter,
             Recall& recall, Attempts& attempts, PerWorker<Operations>& all)
      : loop_(loop),
        copy_(copy),
        memory_(memory),
        transmitter_(transmitter),
        recall_(recall),
        attempts_(attempts),
        all_(all) {
    all[loop.index] = this;
  }

  // Any thread may call these four. The first is the second, compiled for a plain PUT.
  [[gnu::flatten, gnu::noinline]] Result<OperationId> put(const PutRequest& request);
  [[gnu::flatten, gnu::noinline]] Result<OperationId> submit(MessageType type,
                                                             const PutRequest& request,
                                                             const SubmitOptions& options);
  void cancel(OperationId id);
  // Returns the slot that the id names on any worker, which may hold another operation by now.
  Operation* find_slot(std::uint64_t id) const;

  bool has_posted() const { return !posted_.empty(); }
  // Takes an operation that another thread has posted.
  void adopt(Operation& operation) { posted_.push_back(operation); }
  // No handler runs inside this call.
  [[gnu::flatten, gnu::noinline]] void start_posted();
  // The send of an attempt has ended.
  void left(Operation& operation);
  void succeed(Operation& operation, std::uint32_t size_bytes);
  // Gives the operation this result, unless it has one.
  void settle(Operation& operation, Errc status);
  void finish_if_done(Operation& operation);

  // As in <ulnet/worker.hpp>.
  bool has_left(OperationId id);
  void forgo_response(OperationId id);
  void cancel_all();

 private:
  Result<OperationId> post(MessageType type, const PutRequest& request,
                           const SubmitOptions& options, bool own);
  void begin(Operation& operation);
  Operation* find_running(OperationId id) const;
  Errc take_payload(Operation& operation, const PutRequest& request, bool copies);
  void sample_rate(const Operation& operation);
  void report(Operation& operation, bool released);
  void free(Operation& operation);
  [[gnu::cold]] void due(Operation& operation);
  void ask_abort(Operation& operation, bool expired);

  Loop& loop_;
  NetworkCopy& copy_;
  const Memory& memory_;
  Transmitter& transmitter_;
  Recall& recall_;
  Attempts& attempts_;
  const PerWorker<Operations>& all_;
  ReadyQueue posted_;  // Apart from the loop's queue, so that flush() can start them alone.
  Slab<Operation> own_;
  Deadlines deadlines_{loop_, [this](Message& each) { due(static_cast<Operation&>(each)); }};
  alignas(64) Slab<Operation> foreign_;  // Posted by other threads, under Loop::foreign_mutex.
};

}  // namespace ulnet::core
