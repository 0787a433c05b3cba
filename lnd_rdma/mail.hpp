// What the connector's thread and the workers tell each other.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <variant>
#include <vector>

#include "lnd_rdma/cause.hpp"
#include "lnd_rdma/verbs/link.hpp"
#include "lnd_rdma/wire/handshake.hpp"

namespace ulnet::rdma {

namespace notice {

// Sent before the peer can use the link, so that a worker finds one for every completion. It also
// ends a dial.
struct Opened {
  std::unique_ptr<Link> link;
  Terms terms;
};
struct Established {
  std::uint32_t link_id;
};
struct Broken {
  std::uint32_t link_id;
  Cause cause;
};
// The queue pair will take no more buffers from the shared receive queue.
struct LastReceive {
  std::uint32_t link_id;
};
// With status ok, the peer's own connection has made the dial needless.
struct DialEnded {
  std::uint64_t peer_nid;
  Cause cause;
};
// Never connected, and only to be destroyed.
struct Unused {
  std::unique_ptr<Link> link;
};
// Give up every link and all else on the device, without waiting for completions.
struct DeviceLost {
  Cause cause;
};

}  // namespace notice

using Notice =
    std::variant<notice::Opened, notice::Established, notice::Broken, notice::LastReceive,
                 notice::DialEnded, notice::Unused, notice::DeviceLost>;

namespace request {

// Answered by one Opened or one DialEnded.
struct Dial {
  unsigned worker;
  std::uint64_t peer_nid;
};
// The worker has destroyed the link.
struct Release {
  std::uint32_t link_id;
};

}  // namespace request

using Request = std::variant<request::Dial, request::Release>;

template <class T>
class Mailbox {
 public:
  void post(T item) {
    await_memory([&] {
      const std::lock_guard lock{mutex_};
      items_.push_back(std::move(item));
      filled_.store(true);
    });
  }
  bool empty() const { return !filled_.load(); }
  std::vector<T> take() {
    const std::lock_guard lock{mutex_};
    filled_.store(false);
    return std::exchange(items_, {});
  }

 private:
  std::atomic<bool> filled_{false};
  std::mutex mutex_;
  std::vector<T> items_;
};

}  // namespace ulnet::rdma
