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
  std::shared_ptr<Link> link;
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
// The queue pair is in the error state, unless the device is gone.
struct Stopped {
  std::uint32_t link_id;
  bool flushes;
};
// No device can touch any memory through the link.
struct Released {
  std::uint32_t link_id;
};
struct MadeWindows {
  std::shared_ptr<WorkerQueues> queues;  // Keeps the device open for them.
  Windows windows;
};
// Give up every link and all else on the device, without waiting for completions.
struct DeviceLost {
  Cause cause;
};

}  // namespace notice

using Notice = std::variant<notice::Opened, notice::Established, notice::Broken,
                            notice::LastReceive, notice::DialEnded, notice::Stopped,
                            notice::Released, notice::MadeWindows, notice::DeviceLost>;

namespace request {

// Answered by one Opened or one DialEnded.
struct Dial {
  unsigned worker;
  std::uint64_t peer_nid;
};
// The next three are firmware commands, which would hold up all of a worker's peers.
struct Stop {
  unsigned worker;
  std::shared_ptr<Link> link;
};
// The worker has done with the link: dismantle it, and disconnect.
struct Release {
  unsigned worker;
  std::shared_ptr<Link> link;
};
struct MakeWindows {
  unsigned worker;
  unsigned count;
};

}  // namespace request

using Request = std::variant<request::Dial, request::Stop, request::Release, request::MakeWindows>;

template <class T>
class Mailbox {
 public:
  void post(T item) {
    with_reserve([&] {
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
