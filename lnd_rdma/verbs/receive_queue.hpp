#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lnd_rdma/verbs/device.hpp"
#include "lnd_rdma/verbs/work_id.hpp"
#include "lnd_rdma/wire/common.hpp"

namespace ulnet::rdma {

// Buffers are this far apart, so that their headers do not all compete for one set of the cache.
inline constexpr std::size_t frame_stride_bytes = max_frame_bytes + 128;

// The buffers of one queue pair, or of a shared receive queue. None is ever kept: flow control
// holds back the credit, not the buffer.
class ReceiveQueue {
 public:
  struct Target {
    ibv_qp* queue_pair = nullptr;
    ibv_srq* shared = nullptr;
    std::uint32_t connection_id = 0;
  };

  // Posts them all. The target must be destroyed first.
  static Result<std::unique_ptr<ReceiveQueue>> create(const Device& device, const Target& target,
                                                      unsigned buffers);

  std::size_t size_bytes() const { return requests_.size() * frame_stride_bytes; }
  const std::byte* buffer(std::uint32_t index) const {
    return memory_.pages.data() + index * frame_stride_bytes;
  }

  // Returns whether enough buffers have collected to repost them.
  bool recycle(std::uint32_t index) {
    requests_[index].request.next = used_;
    used_ = &requests_[index].request;
    return ++used_count_ >= batch_;
  }
  // Returns an errno, and keeps what it could not post.
  int repost();

 private:
  struct Request {
    ibv_recv_wr request;
    ibv_sge entry;
  };

  Target target_;
  ibv_recv_wr* used_ = nullptr;
  unsigned used_count_ = 0, batch_ = 0;
  std::vector<Request> requests_;
  PinnedMemory memory_;
};

}  // namespace ulnet::rdma
