#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "lnd_rdma/verbs/device.hpp"
#include "lnd_rdma/verbs/work_id.hpp"
#include "lnd_rdma/wire/common.hpp"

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

  // Returns how many it filled. All have wr_id and status. Those of a shared receive queue have
  // qp_num, which at a DC target is the sender's name or 0, and on success the opcode. A successful
  // receive also has byte_len, and wc_flags and invalidated_rkey unless the caller says that no
  // peer has a window to invalidate.
  [[gnu::always_inline]] unsigned poll(std::span<ibv_wc> completions, bool windows_bound) {
    if (extended_ != nullptr) return poll_extended(completions, windows_bound);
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
  static void read_shared(ibv_cq_ex* queue, const WorkId& id, ibv_wc& completion) {
    const bool succeeded = completion.status == IBV_WC_SUCCESS;
    if (succeeded) completion.opcode = ::ibv_wc_read_opcode(queue);
    if (id.connection_id != dc_target_id) {
      completion.qp_num = ::ibv_wc_read_qp_num(queue);
      return;
    }
    // An RDMA write with immediate data takes a buffer too, but leaves an earlier frame in it.
    const bool is_frame = succeeded && completion.opcode == IBV_WC_RECV;
    const std::uint32_t name = is_frame ? be32toh(::ibv_wc_read_imm_data(queue)) : 0;
    completion.qp_num = name >= first_dc_name ? name : 0;
  }

  // Each field costs a call into the provider, so only those that are needed are read.
  [[gnu::always_inline]] unsigned poll_extended(std::span<ibv_wc> completions, bool windows_bound) {
    ibv_cq_ex* const queue = extended_;
    ibv_poll_cq_attr attributes{};
    if (::ibv_start_poll(queue, &attributes) != 0) return 0;
    auto next = completions.begin();
    do {
      ibv_wc& completion = *next++;
      const WorkId id = WorkId::from(completion.wr_id = queue->wr_id);
      completion.status = queue->status;
      if (!id.is_receive()) continue;
      if (id.kind == WorkKind::shared_receive) read_shared(queue, id, completion);
      if (completion.status != IBV_WC_SUCCESS) continue;
      completion.byte_len = ::ibv_wc_read_byte_len(queue);
      completion.wc_flags = windows_bound ? ::ibv_wc_read_wc_flags(queue) : 0;
      if ((completion.wc_flags & IBV_WC_WITH_INV) != 0) {
        completion.invalidated_rkey = ::ibv_wc_read_invalidated_rkey(queue);
      }
    } while (next != completions.end() && ::ibv_next_poll(queue) == 0);
    ::ibv_end_poll(queue);
    return static_cast<unsigned>(next - completions.begin());
  }

  Owned<ibv_cq> queue_;
  ibv_cq_ex* extended_ = nullptr;
  bool armed_ = false;
  std::atomic<unsigned> room_{0};
};

}  // namespace ulnet::rdma
