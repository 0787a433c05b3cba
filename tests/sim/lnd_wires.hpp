// The parts of the simulated LND: reliable, ordered connections that can stall and break.
#pragma once

#include <list>
#include <map>
#include <set>
#include <unordered_map>

#include <ulnet/lnd/driver.hpp>

#include "tests/sim/fabric.hpp"

namespace ulnet::sim {

class SimInterface;
class SimPort;

struct Packet {
  wire::Header header;
  std::vector<std::byte> data{};  // Copied when it left, on a tcp net.
  lnd::Send* send = nullptr;      // Until it completes.
  bool probe = false;
};

// One end of a connection.
struct Socket {
  SimPort* port;  // Null once closed.
  Nid peer;
  std::weak_ptr<Socket> other{};
  bool established = false;
  bool pump_due = false;
  TimePoint stalled_since = TimePoint::max();
  std::list<Packet> outbound{};  // Not at the other end yet.
  std::list<Packet> inbound{};   // Not read yet. The first may be held.
  lnd::Receive* held = nullptr;
};

struct Wires {
  World& world;
  std::unordered_map<Nid, SimInterface*> interfaces{};
  std::unordered_map<Nid, Cable> cables{};
  std::unordered_map<Nid, int> numa_nodes{};
  std::set<std::pair<Nid, Nid>> partitions{};

  Cable cable(const Nid& nid) const {
    const auto found = cables.find(nid);
    return found == cables.end() ? Cable::whole : found->second;
  }
  bool pass(const Nid& a, const Nid& b) const {
    return cable(a) == Cable::whole && cable(b) == Cable::whole &&
           !partitions.contains(std::minmax(a, b));
  }
  Duration latency() {
    return world.one_in(200) ? world.between(1ms, 20ms) : world.between(5us, 80us);
  }
};

// One worker's side of an interface. It outlives the endpoint, which only forwards to it.
class SimPort {
 public:
  SimPort(Wires& wires, const Nid& nid, lnd::InterfaceHost& node, unsigned worker)
      : wires_(wires), nid_(nid), node_(node), worker_(worker) {}

  void open(lnd::Host& host) { host_ = &host; }
  void send(lnd::Send& send);
  bool poll();
  bool has_work() const { return !work_.empty(); }
  void resume(lnd::Receive& receive);
  void abort(lnd::Send& send, bool expired);
  void probe(const Nid& peer);
  void lose(const Nid& peer, Errc status, lnd::Health health);
  void reset_all();
  void close();

 private:
  using SocketRef = std::shared_ptr<Socket>;

  bool completes_late() const { return nid_.net().type == NetType::o2ib; }
  void later(std::function<void()> work);
  void queue(const SocketRef& socket, Packet packet);
  void schedule_pump(const SocketRef& socket, Duration delay);
  void pump(const SocketRef& socket);
  bool connect(const SocketRef& socket);
  void read(const SocketRef& socket);
  void take(const SocketRef& socket, lnd::Receive* receive);
  void shut(Socket& socket, Errc status, lnd::Health health);

  Wires& wires_;
  const Nid nid_;
  lnd::InterfaceHost& node_;
  const unsigned worker_;
  lnd::Host* host_ = nullptr;
  bool closed_ = false;
  std::multimap<Nid, SocketRef> sockets_;
  std::vector<std::function<void()>> work_;  // For the next poll.
  std::vector<std::pair<lnd::Send*, lnd::Outcome>> completions_;
};

class SimInterface final : public lnd::Interface {
 public:
  SimInterface(Wires& wires, const lnd::InterfaceSetup& setup);
  ~SimInterface() override;

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override;
  int numa_node() const override { return wires.numa_nodes[nid]; }
  void report(InterfaceStatistics& /*statistics*/) const override {}

  SimPort& port_for(const Nid& peer) { return *ports[node.worker_of({peer})]; }

  Wires& wires;
  const Nid nid;
  lnd::InterfaceHost& node;
  std::vector<std::unique_ptr<SimPort>> ports;
};

}  // namespace ulnet::sim
