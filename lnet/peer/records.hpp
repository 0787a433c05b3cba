// The records of local NIs, peer NIs and the links between them. Messages point at them without
// counting references: a local NI lasts as long as the node, and the others as long as a worker's
// view holds them. A task or timer holds its own reference.
// "Locked" means under Network::mutex.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <ulnet/lnd/driver.hpp>

#include "lnet/wire/ping_buffer.hpp"
#include "lnet/worker/credits.hpp"

namespace ulnet::core {

class Node;
class Port;
struct PeerNi;

class HealthValue {
 public:
  static constexpr int best = 1000;

  int get() const { return value_.load(std::memory_order_relaxed); }
  bool is_best() const { return get() == best; }
  void set(int value) { value_.store(std::clamp(value, 0, best), std::memory_order_relaxed); }
  // Two threads at once may lose a step, which the next message makes up for.
  void change(int step) { set(get() + step); }

  control::HealthCounts failures{};  // Locked.

 private:
  std::atomic<int> value_{best};
};

// Indexed by message type. One worker writes it.
struct Traffic {
  std::array<Counter, 4> sent, received, dropped;

  void add_to(control::NiState& state) const {
    for (std::size_t type = 0; type < sent.size(); ++type) {
      state.sent[type] += sent[type].get();
      state.received[type] += received[type].get();
      state.dropped[type] += dropped[type].get();
    }
  }
};

struct LocalNi final : lnd::InterfaceHost {
  LocalNi(Node& node, const Nid& nid);
  ~LocalNi();

  unsigned worker_count() const override;
  unsigned worker_of(const ProcessId& peer) const override;
  void wake(unsigned worker) override;
  void link_changed(bool up) override;
  void log(LogLevel level, std::string_view text) override;

  Node& node;
  const Nid nid;
  std::vector<std::unique_ptr<Port>> ports;  // One for each worker.
  HealthValue health;
  Published<bool> link_up{true};
  Published<bool> carries_device_memory;
  Published<bool> drops_for_dead_peers;  // As a router.
  Published<int> numa_node{-1};
  Published<int> peer_credits, router_credits, credits_per_worker;

  // Null while the NI is removed. Changing it takes both this lock and the network's.
  std::mutex driver_mutex;
  std::unique_ptr<lnd::Interface> driver;

  // Locked.
  unsigned open_ports = 0;
  bool active = false;
  InterfaceConfig config;
  lnd::Tunables tunables;
  std::vector<Link*> links;
  bool recovering = false;
  bool unhealthy = false;  // Its health reached 0, and has not come all the way back.
  TimePoint last_pinged;
};

// A local NI and a next hop. Its worker owns the credits and counters.
struct Link : std::enable_shared_from_this<Link> {
  Link(LocalNi& local, PeerNi* remote, const ProcessId& next_hop, unsigned worker,
       std::uint64_t cookie)
      : local(local), remote(remote), next_hop(next_hop), worker(worker), cookie(cookie) {}

  LocalNi& local;
  PeerNi* const remote;  // Null on the loopback net.
  const ProcessId next_hop;
  const unsigned worker;
  // In the handles of requests for the next hop. For a full node it is that of its NI.
  const std::uint64_t cookie;

  Published<bool> suspect;  // It failed, and nothing has come by it since.
  Published<bool> report_next_arrival{true};
  Published<std::uint32_t> epoch;  // Grows when its connections are lost.
  Published<std::int64_t> queued_bytes;
  Credits credits;
  Credits router_credits;
  std::uint32_t arrivals_in_progress = 0;
  Published<TimePoint> last_probe;  // Any worker may set it.
  Traffic traffic;
  // For a router's HopChecks. Any worker may set them.
  Published<TimePoint> last_sign_of_life;
  Published<std::uint64_t> losses_at_check;
  Published<bool> in_doubt;  // Arrivals do not end that: they may be old.

  // Locked.
  std::string last_failure;
  TimePoint last_blamed;
  std::uint32_t unanswered_pings = 0;
  std::uint64_t recovery_round = 0;  // Timers and pings of an earlier round are ignored.
  bool recovering = false;
  TimePoint next_ping;
  bool forgotten = false;
};

// A remote node. Locked.
struct Peer {
  Nid primary;
  std::vector<PeerNi*> nis;
  // NIDs that it no longer lists, but by which this node still names it.
  std::vector<PeerNi*> former_nis;
  bool multi_rail = false;
  bool configured = false;
  bool lock_primary = false;

  // What it said last.
  bool has_answered = false;
  wire::PingBuffer answer;

  // Discovery.
  bool discovered = false;
  bool must_ping = true;
  bool must_push = false;
  enum class Exchange : std::uint8_t { none, ping, push } exchange = Exchange::none;
  std::uint64_t round = 0;  // Answers from an earlier round are ignored.
  std::uint32_t acked_sequence = 0;
  std::uint32_t acked_additions = 0;
  std::vector<std::function<void(Errc)>> waiters;  // Called with the lock held.
};

struct PeerNi : std::enable_shared_from_this<PeerNi> {
  PeerNi(const Nid& nid, std::uint64_t cookie) : nid(nid), cookie(cookie) {}

  // The NI of first contact becomes the fixed source.
  void reached(LocalNi& local) {
    LocalNi* none = fixed_source.load(std::memory_order_relaxed);
    if (none == nullptr) fixed_source.compare_exchange_strong(none, &local);
  }

  const Nid nid;
  const std::uint64_t cookie;  // A secret that only those learn who see a request for this NID.
  Published<std::uint32_t> version;  // Grows when workers must look at its peer again.
  Published<bool> up{true};
  HealthValue health;
  // The one local NI that a peer without Multi-Rail ever sees.
  std::atomic<LocalNi*> fixed_source{nullptr};

  // Locked.
  std::shared_ptr<Peer> peer;  // Null once the peer is removed.
  std::vector<std::shared_ptr<Link>> links;
  bool addressed = false;  // This node has sent to the peer under this NID.
  bool heard = false;
  std::optional<std::uint32_t> called_down_in;  // The sequence number of that ping buffer.
  TimePoint silent_since;
  unsigned routes = 0;       // That have it as their gateway.
  bool was_gateway = false;  // Then it is never forgotten.
};

}  // namespace ulnet::core
