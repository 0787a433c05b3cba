// The records of local NIs, peer NIs and the links between them. Messages point at them without
// counting references: a local NI lasts as long as the node, and the others as long as a worker's
// view holds them. A task or timer holds its own reference.
// "Locked" means under Network::mutex.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <ulnet/lnd/driver.hpp>

#include "lnet/loop/credits.hpp"
#include "lnet/loop/runtime.hpp"
#include "lnet/peer/last_use.hpp"
#include "lnet/peer/link_load.hpp"
#include "lnet/wire/ping_buffer.hpp"

namespace ulnet::core {

struct Link;
struct LocalNi;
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

// One worker's side of one local NI. Only that worker changes it.
struct Port {
  explicit Port(LocalNi& local) : local(local) {}

  bool is_open() const { return endpoint != nullptr; }

  LocalNi& local;
  std::shared_ptr<lnd::Host> host;
  std::unique_ptr<lnd::Endpoint> endpoint;
  std::shared_ptr<Link> loopback;  // Only 0@lo has one, and it stays on this worker.
  bool needs_flush = false;
  Port* next = nullptr;  // Of those that need a flush.
  int numa_distance = 0;
  LastUse last_use;
  Credits credits;
  Traffic traffic;
};

// One worker's part of a link. Only that worker changes it.
struct WorkerLink : lnd::ChannelUser {
  WorkerLink(Link& link, Port& port) : link(link), port(port) {}

  void attach(lnd::Channel* offered) {
    if (channel != nullptr) channel->user = nullptr;
    channel = offered;
    if (channel != nullptr) channel->user = this;
  }

  Link& link;
  Port& port;
  // This worker's view of the next hop, once something has come by the link. A channel is attached
  // only while there is one, because the view keeps the link alive.
  PeerView* view = nullptr;
  List<Message, &Message::link_hook> operations;  // This worker's, whose latest attempt it took.
  Traffic traffic;

  Credits credits;
  Published<std::int64_t> queued_bytes;
  std::uint32_t queued_cargo = 0;  // Sends that have not completed, apart from portal 0.
  bool offers_bulk = false;        // Its worker has a bit in Link::bulk_workers.
  std::uint8_t last_bulk_worker = 0;
  std::uint64_t copied_for_instance = 0;  // The peer's, when a PUT last left without a record.
  Published<TimePoint> last_put_without_ack{TimePoint::min()};

  std::uint32_t arrivals_in_progress = 0;
  // Requests beyond the peer's share, which wait unread until earlier ones are done.
  std::uint32_t held_back_count = 0;
  WaitList held_back;
  TimePoint last_relief;
  bool overruns = false;  // The peer takes no responses, so its excess is dropped.
  Credits router_credits;
  TimePoint next_holding_notice;  // A router tells the hop no sooner that its messages wait.
};

// A local NI and a next hop. Its small messages all pass through one worker, its home.
struct Link : std::enable_shared_from_this<Link> {
  Link(LocalNi& local, PeerNi* remote, const ProcessId& next_hop, unsigned worker,
       std::uint64_t cookie);

  // Returns the calling worker's part, which is made on first use.
  WorkerLink& part_of(unsigned caller) { return caller == worker ? home : visitor(caller); }
  // Any thread may call this. The visitor gets a worker's index and its part.
  template <class Visit>
  void for_each_part(Visit visit) const {
    visit(worker, home);
    for (std::uint64_t left = visiting_workers.load(); left != 0; left &= left - 1) {
      const auto index = static_cast<unsigned>(std::countr_zero(left));
      visit(index, std::as_const(*visitors[index]));
    }
  }
  // The payload bytes and the number of the sends that have not completed.
  std::pair<std::int64_t, int> backlog() const {
    std::pair<std::int64_t, int> sum;
    for_each_part([&](unsigned, const WorkerLink& part) {
      sum = {sum.first + part.queued_bytes.get(), sum.second + part.credits.demand()};
    });
    return sum;
  }

  // The state and health of a peer NI are those of the full node at that address. They say nothing
  // of a user process there, which only its own link can speak for.
  bool leads_to_full_node() const { return next_hop.pid == lustre_pid; }
  bool is_next_hop_down() const;

  LocalNi& local;
  PeerNi* const remote;  // Null on the loopback net.
  const ProcessId next_hop;
  const unsigned worker;
  // In the handles of requests for the next hop. For a full node it is that of its NI.
  const std::uint64_t cookie;
  WorkerLink home;
  // The parts of other workers, with one bit for each that exists.
  std::vector<std::unique_ptr<WorkerLink>> visitors;
  std::atomic<std::uint64_t> visiting_workers{0};
  std::atomic<std::uint64_t> bulk_workers{0};  // Those of them that have a connection for bulk.

  Published<bool> suspect;  // It failed, and nothing has come by it since.
  // It lost its connections, and has not carried a full-size message both ways since.
  Published<bool> unproven;
  Published<bool> used_while_unproven;  // For more than portal 0.
  Published<bool> report_next_arrival{true};
  Published<std::uint32_t> epoch;  // Grows when its connections are lost.
  LinkLoad load;

  // Any worker may set the next ones.
  Published<TimePoint> last_sent, last_probe;
  // When a response to a request that left by it was last seen to be still coming in.
  Published<TimePoint> last_long_response;
  // When a connection that had worked was last lost, and when the driver last reported a stall.
  Published<TimePoint> last_loss{TimePoint::min()}, last_stall{TimePoint::min()};
  // For a router's HopChecks.
  Published<TimePoint> last_sign_of_life;
  Published<std::uint64_t> losses_at_check;
  Published<bool> in_doubt;  // Arrivals do not end that: they may be old.

  // Locked.
  ListHook local_hook;
  std::string last_failure;
  bool heard_since_loss = false;
  TimePoint last_blamed;
  std::uint32_t unanswered_pings = 0;
  std::uint64_t recovery_round = 0;  // Timers and pings of an earlier round are ignored.
  bool recovering = false;
  TimePoint next_ping;

 private:
  [[gnu::noinline]] WorkerLink& visitor(unsigned caller);
};

struct LocalNi {
  LocalNi(Runtime& runtime, const Nid& nid);

  unsigned worker_of(const ProcessId& peer) const {
    return static_cast<unsigned>(peer.hash() % ports.size());
  }

  const Nid nid;
  const std::uint64_t addressee_tag;
  std::vector<std::unique_ptr<Port>> ports;  // One for each worker.
  HealthValue health;
  Published<bool> link_up{true};
  Published<bool> carries_device_memory, fills_sinks_directly;
  Published<bool> is_protected;
  Published<bool> drops_for_dead_peers;  // As a router.
  Published<int> numa_node{-1};
  // The network's generations in which it was last added and removed.
  Published<std::uint64_t> added_in, removed_in;
  Published<int> peer_credits, router_credits, credits_per_worker;

  std::shared_ptr<lnd::InterfaceHost> host;
  // Null while the NI is removed. Changing it takes both this lock and the network's.
  std::mutex driver_mutex;
  std::unique_ptr<lnd::Interface> driver;

  // Locked.
  unsigned open_ports = 0;
  bool active = false;
  bool listens = true;
  InterfaceConfig config;
  lnd::Tunables tunables;
  List<Link, &Link::local_hook> links;
  bool recovering = false;
  bool unhealthy = false;  // Its health reached 0, and has not come all the way back.
  TimePoint last_pinged;   // On a router, also when any other message was last seen to have come.
  std::uint64_t received_when_watched = 0;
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
  std::uint8_t introductions_owed = 0;  // To a kernel that cannot dial this node.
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

inline bool Link::is_next_hop_down() const { return !remote->up.get() && leads_to_full_node(); }

}  // namespace ulnet::core
