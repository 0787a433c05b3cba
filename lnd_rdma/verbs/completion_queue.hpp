#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "lnd_rdma/verbs/device.hpp"

namespace ulnet::rdma {

// For both sends and receives. An overrun would kill every queue pair on it, so each reserves
// room for all of its work requests. The queue keeps its lock, because destroying a queue pair
// sweeps it, and the connector does that.
class CompletionQueue {
 public:
  static Result<std::unique_ptr<CompletionQueue>> create(const Device& device,
                                                         ibv_comp_channel* channel,
                                                         unsigned entries, unsigned worker);
  // Takes one event off the channel. False if it had none.
  static bool take_event(ibv_comp_channel& channel);

  ibv_cq* handle() const { return queue_.get(); }

  // One thread reserves.
  bool reserve(unsigned entries) {
    if (room_.load() < entries) return false;
    room_ -= entries;
    return true;
  }
  void unreserve(unsigned entries) { room_ += entries; }

  // Returns how many it filled. Only wr_id, status and qp_num are set for all; a successful
  // receive also has byte_len, wc_flags and invalidated_rkey.
  unsigned poll(std::span<ibv_wc> completions) {
    if (extended_ != nullptr) return poll_extended(completions);
    const int count =
        ::ibv_poll_cq(handle(), static_cast<int>(completions.size()), completions.data());
    return count < 0 ? 0 : count;  // A broken queue also raises an asynchronous event.
  }
  // The next completion makes the channel readable. Poll again after this.
  void arm() {
    if (!armed_) armed_ = ::ibv_req_notify_cq(handle(), 0) == 0;
  }
  bool armed() const { return armed_; }

 private:
  unsigned poll_extended(std::span<ibv_wc> completions);

  Owned<ibv_cq> queue_;
  ibv_cq_ex* extended_ = nullptr;
  bool armed_ = false;
  std::atomic<unsigned> room_{0};
};

}  // namespace ulnet::rdma
