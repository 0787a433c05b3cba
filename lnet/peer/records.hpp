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

#include "lnet/peer/link_load.hpp"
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
  const std::uint64_t addressee_tag;
  std::vector<std::unique_ptr<Port>> ports;  // One for each worker.
  HealthValue health;
  Published<bool> link_up{true};
  Published<bool> carries_device_memory;
  Published<bool> is_protected;
  Published<bool> drops_for_dead_peers;  // As a router.
  Published<int> numa_node{-1};
  Published<int> peer_credits, router_credits, credits_per_worker;

  // Null while the NI is removed. Changing it takes both this lock and the network's.
  std::mutex driver_mutex;
  std::unique_ptr<lnd::Interface> driver;

  // Locked.
  unsigned open_ports = 0;
  bool active = false;
  bool listens = true;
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
  // It lost its connections, and has not carried a full-size message both ways since.
  Published<bool> unproven;
  Published<bool> used_while_unproven;  // For more than portal 0.
  Published<bool> report_next_arrival{true};
  Published<std::uint32_t> epoch;  // Grows when its connections are lost.
  Published<std::int64_t> queued_bytes;
  std::uint32_t queued_cargo = 0;  // Sends that have not completed, apart from portal 0.
  Credits credits;
  Credits router_credits;
  TimePoint next_holding_notice;  // A router tells the hop no sooner that its messages wait.
  LinkLoad load;
  TimePoint last_sent;  // When a message last left by it.

  std::uint32_t arrivals_in_progress = 0;
  // Requests beyond the peer's share, which wait unread until earlier ones are done.
  std::uint32_t held_back_count = 0;
  WaitList held_back;
  TimePoint last_relief;
  bool overruns = false;  // The peer takes no responses, so its excess is dropped.

  Published<TimePoint> last_probe;  // Any worker may set it.
  // When a response to a request that left by it was last seen to be still coming in.
  Published<TimePoint> last_long_response;
  Traffic traffic;
  // When a connection that had worked was last lost, and when the driver last reported a stall.
  Published<TimePoint> last_loss{TimePoint::min()}, last_stall{TimePoint::min()};

  // For a router's HopChecks. Any worker may set them.
  Published<TimePoint> last_sign_of_life;
  Published<std::uint64_t> losses_at_check;
  Published<bool> in_doubt;  // Arrivals do not end that: they may be old.

  // Locked.
  std::string last_failure;
  bool heard_since_loss = false;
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
  bool must_push = false;
  bool pushing = false;
  // The first requests wait a moment for the other rails to answer, so that they can use them.
  enum class Roll : std::uint8_t { not_called, calling, called } roll = Roll::not_called;
  std::uint32_t acked_sequence = 0;
  std::uint32_t acked_additions = 0;
  Errc last_error = Errc::no_route;  // Of a ping to any of its NIDs.
};

struct PeerNi : std::enable_shared_from_this<PeerNi> {
  using Waiter = std::function<void(Errc)>;  // Called with the lock held.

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
  Published<TimePoint> checked_at{TimePoint::min()};  // Its latest answer, or failure to give one.
  Published<TimePoint> last_forwarded;  // When any worker last passed a payload on to it.
  HealthValue health;
  // The one local NI that a peer without Multi-Rail ever sees.
  std::atomic<LocalNi*> fixed_source{nullptr};

  // Locked.
  std::shared_ptr<Peer> peer;  // Null once the peer is removed.
  std::vector<std::shared_ptr<Link>> links;
  bool addressed = false;  // This node has sent to the peer under this NID.
  bool heard = false;
  // It has itself said that it belongs to this peer, so as a name it means the peer.
  bool vouched = false;
  // That still holds, as far as this node can see, so it may carry traffic for the other NIDs.
  bool confirmed = false;
  // Its connection has just been reset, perhaps by another node that has its address now.
  bool in_question = false;
  bool former = false;          // It is among its peer's former_nis.
  bool name_is_vacant = false;  // Of a former NID: no other node has lately answered there.
  Nid rival;                    // A NID of another node that lists it too.
  bool conflict_reported = false;

  // Discovery's pings to it. Answers and timers of an earlier round are ignored.
  bool asking = false;
  bool check_failed = false;
  TimePoint check_deadline;
  std::uint64_t check_round = 0, watch_round = 0;
  std::vector<Waiter> waiters;           // For requests under this name to become possible.
  std::vector<Waiter> evidence_waiters;  // For the end of the ping.

  std::optional<std::uint32_t> called_down_in;  // The sequence number of that ping buffer.
  TimePoint silent_since;
  unsigned routes = 0;       // That have it as their gateway.
  bool was_gateway = false;  // Then it is never forgotten.
};

}  // namespace ulnet::core
