// A node is one LNet instance: interfaces, portals and workers. A process may hold any number.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/driver.hpp>
#include <ulnet/statistics.hpp>
#include <ulnet/worker.hpp>

namespace ulnet {

namespace core {
class Node;
}

#pragma GCC visibility push(default)

enum class LogLevel : std::uint8_t { debug, info, warning, error };

enum class WaitMode : std::uint8_t {
  adaptive,  // Poll while traffic flows, yielding to other threads, then sleep.
  busy,      // Never sleep.
  sleep,     // Sleep as soon as a turn finds nothing.
};

struct NodeOptions {
  std::vector<std::shared_ptr<lnd::Driver>> drivers{};
  unsigned workers = 1;     // 1 to 64.
  bool own_threads = true;  // Off: the application drives each worker.
  WaitMode wait = WaitMode::adaptive;
  std::vector<unsigned> cpus{};  // Worker i's thread is pinned to cpus[i % size].
  // Called from any of the node's threads, possibly at once. It must not call the node.
  std::function<void(LogLevel, std::string_view)> log{};
};

struct InterfaceConfig {
  Nid nid{};
  std::string device{};  // "eth0". Empty: the one that has the NID's address.
  // `credits`, `peer_credits`, `peer_buffer_credits`, `peer_timeout` and the driver's own.
  std::map<std::string, std::string> tunables{};
};

struct PingOptions {
  Duration timeout = std::chrono::seconds{1};
  Nid source{};
};

struct PingReply {
  struct Interface {
    Nid nid;
    bool up = false;
  };
  Nid primary_nid;
  std::uint32_t pid = 0;
  bool multi_rail = false;
  bool router = false;
  std::vector<Interface> interfaces;  // Without 0@lo.
};

// Any thread may call a node. Calls marked "blocks" need the workers to turn: from a handler they
// fail with `busy`; on a thread that drives a worker they drive it meanwhile.
class Node {
 public:
  // The new node has the interface 0@lo.
  static Result<std::unique_ptr<Node>> create(NodeOptions options);

  // Stops the node first.
  ~Node();

  // Ends every operation with `shut_down`, releases every buffer and closes the interfaces, for
  // good. Handlers and memory must last until then; registered memory can go afterwards. The last
  // events run on the calling thread. Not from a handler, nor while a thread drives a worker.
  void stop();

  // The interface is listening when this returns.
  Result<void> add_interface(const InterfaceConfig& config);
  // Blocks. Messages that were using the interface fail, or move to another.
  Result<void> remove_interface(const Nid& nid);
  // Without 0@lo. The first is the primary NID.
  std::vector<Nid> nids() const;

  unsigned worker_count() const;
  Worker& worker(unsigned index = 0);

  // On a lazy portal a PUT that matches nothing waits, unread, for a buffer. Clearing the mark
  // drops those that wait.
  Result<void> set_lazy(std::uint32_t portal, bool lazy);

  // For a service that cannot share its portal. Fails with `exists` if the portal is reserved. A
  // reservation is an agreement among services: it does not keep Worker::attach() out.
  Result<void> reserve_portal(std::uint32_t portal);
  void release_portal(std::uint32_t portal);

  // The primary NID of the peer that has this NID, as far as the node has discovered. It sends
  // nothing, so a NID that the node has not used is its own primary.
  Nid primary_nid(const Nid& peer) const;
  // 0 for this node, 1 on a local net, and 1 more for each router of the shortest route, as
  // LNetDist() counts. Fails with `no_route`.
  Result<unsigned> distance(const Nid& peer) const;

  // From the pool, which grows on demand. Not zeroed. From 4 KiB up, it is aligned to 4 KiB.
  Result<RegisteredMemory> allocate(std::size_t size_bytes);
  // Pins the application's memory, which must be writable and may not overlap a registration.
  Result<RegisteredMemory> register_memory(void* data, std::size_t size_bytes);
  // Device memory, which the CPU never touches; only RDMA interfaces can carry it.
  Result<RegisteredMemory> register_dmabuf(int fd, std::uint64_t offset, std::size_t size_bytes);

  bool is_device_memory(std::span<const Fragment> fragments) const;

  // Blocks. Asks a node for its interfaces.
  Result<PingReply> ping(const ProcessId& target, const PingOptions& options = {});

  Statistics statistics() const;

  // For libraries that are built on a node.

  // Whether the calling thread is inside a handler, task or timer of this node.
  bool is_in_handler() const;
  bool is_stopping() const;  // From the start of stop() on.
  // Drives the calling thread's workers until one of their handlers sets the flag. It returns at
  // once if this thread drives none.
  void drive_until(const std::atomic<bool>& done);
  // Whether this process is a child that has the node from fork(). The node then counts as stopped,
  // and destroying it or its memory does nothing.
  bool is_inherited() const;
  TimePoint now() const;
  void log(LogLevel level, std::string_view text);
  // Returns the node's one object for this key, which `make` makes on first use. The node lets go
  // of it when it is destroyed, after it has stopped.
  std::shared_ptr<void> attachment(const void* key,
                                   const std::function<std::shared_ptr<void>()>& make);
  // A number that no peer can predict.
  std::uint64_t draw_secret();

 private:
  friend class core::Node;
  Node();
  std::unique_ptr<core::Node> core_;
};

#pragma GCC visibility pop

}  // namespace ulnet
