#pragma once

#include <atomic>

#include <ulnet/rpc.hpp>

#include "lnet/rpc/work_owner.hpp"

namespace ulnet::detail {

// The library's end of a Pending. It is reused once both ends are done with it.
class Completion {
 public:
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;

  // Tells the present use of this object from later ones.
  std::uint64_t use() const { return use_; }
  // On the worker.
  bool is_running(std::uint64_t use) const { return endings_ == use; }

 protected:
  Completion() = default;
  ~Completion() = default;

  PendingBase begin(rpc::WorkOwner& owner);
  // On the worker. This object and its owner may be gone when it returns.
  void end(Status status, const rpc::Reply& reply = {});

  // On the worker, before the end.
  virtual void cancel() = 0;
  // Any thread.
  virtual void return_to_pool() = 0;

 private:
  friend class PendingBase;
  enum class State : std::uint8_t { running, watched, ended };

  void recycle();

  boost::intrusive_ptr<rpc::WorkOwner> owner_;
  std::atomic<State> state_{State::ended};
  std::uint64_t endings_ = 0;  // The worker's.
  std::uint64_t use_ = 0;      // The value of `endings_` when this use began.
  Status status_;
  rpc::Reply reply_;
  PendingBase::Notify notify_ = nullptr;
  alignas(std::max_align_t) std::byte room_[PendingBase::room_bytes];
};

// Work that was refused before it started.
template <class T = void>
Pending<T> refused(Errc why) {
  return Pending<T>{PendingBase{why}};
}

}  // namespace ulnet::detail
