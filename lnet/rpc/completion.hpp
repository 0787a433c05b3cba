#pragma once

#include <atomic>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>
#include <mutex>
#include <thread>
#include <unordered_map>

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/node.hpp>
#include <ulnet/rpc.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/list.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet {

// Runs the task at once if the caller is on that worker, and otherwise hands it over.
template <class Task>
void run_on(Worker& worker, Task task) {
  worker.is_own_thread() && !worker.node().is_stopping() ? task() : worker.post_for_certain(task);
}

}  // namespace ulnet

namespace ulnet::detail {

// Owns work that runs on one worker. It goes when its last piece of work does, so that closing a
// client or a service never has to wait for the network.
class Home : public boost::intrusive_ref_counter<Home> {
 public:
  explicit Home(Worker& worker) : worker(worker) {}
  virtual ~Home() = default;

  Worker& worker;
};

// The library's end of a Pending. It is reused once both ends are done with it.
class Completion {
 public:
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;

 protected:
  Completion() = default;
  ~Completion() = default;

  PendingBase begin(Home& home);
  // On the worker. This object and its home may be gone when it returns.
  void end(Status status, const rpc::Reply& reply = {});

  // On the worker, before the end.
  virtual void cancel() = 0;
  // Any thread.
  virtual void return_to_pool() = 0;

 private:
  friend class PendingBase;
  enum class State : std::uint8_t { running, watched, ended };

  void recycle();

  boost::intrusive_ptr<Home> home_;
  std::atomic<State> state_{State::ended};
  std::uint64_t endings_ = 0;  // The worker's.
  std::uint64_t use_ = 0;      // What that was when this use began.
  Status status_;
  rpc::Reply reply_;
  PendingBase::Notify notify_ = nullptr;
  alignas(std::max_align_t) std::byte room_[PendingBase::room_bytes];
};

}  // namespace ulnet::detail
