// The parts of the simulated LND: reliable, ordered connections that can stall and break.
#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include <ulnet/lnd/driver.hpp>

#include "tests/sim/cables.hpp"

namespace ulnet::sim {

class SimInterface;
class SimPort;

struct Packet {
  wire::Header header;
  std::vector<std::byte> data{};  // Copied when it left, on a tcp net.
  lnd::Send* send = nullptr;      // Until it completes.
  bool probe = false;
  bool copied = false;            // It came through a channel.
  std::size_t missing_bytes = 0;  // Those that have not crossed the wire yet.
  bool buffered = false;          // It counts against its socket's buffer.
  bool offered = false;           // The other node has been shown its header, and has not held it.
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
  // Not read yet. The first may be held or offered, and the last may be incomplete.
  std::list<Packet> inbound{};
  // On an o2ib net: the latest copies, which may have arrived although no completion has said so.
  std::list<std::pair<TimePoint, Packet>> unconfirmed{};
  lnd::Receive* held = nullptr;
  lnd::Receive* placed = nullptr;  // Where the offered packet goes; null if it is discarded.
  std::size_t buffered_bytes = 0;  // Copied here, and not yet read at the other end.
  std::size_t booked_bytes = 0;  // On a slow cable: those that will have crossed at the next pump.
};

struct Wires {
  World& world;
  std::unordered_multimap<Nid, SimInterface*> interfaces{};
  std::unordered_map<Nid, int> numa_nodes{};
  std::unordered_map<Nid, std::uint32_t> user_pids{};
  Cables cables{};

  // The name by which its neighbours know the node at an address.
  ProcessId process_at(const Nid& nid) const {
    const auto found = user_pids.find(nid);
    return {nid, found == user_pids.end() ? lustre_pid : found->second};
  }
  // The one that gets the address's packets, or null.
  SimInterface* owner_of(const Nid& nid) const;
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
  lnd::Channel* channel_to(const Nid& peer);
  bool poll();
  bool has_work() const { return !work_.empty(); }
  void resume(lnd::Receive& receive);
  void abort(lnd::Send& send, bool expired);
  void abort_receive(lnd::Receive& receive);
  void probe(const Nid& peer);
  void lose(const Nid& peer, Errc status, lnd::Health health);
  void reset_all();
  void close();

 private:
  using SocketRef = std::shared_ptr<Socket>;

  struct PeerChannel final : lnd::Channel {
    PeerChannel(SimPort& port, const Nid& peer) : port(port), peer(peer) { max_copy_bytes = 200; }
    bool send_copy(const wire::Header& header, const lnd::Payload& payload) override {
      return port.send_copy(peer, header, payload);
    }

    SimPort& port;
    const Nid peer;
  };

  bool send_copy(const Nid& peer, const wire::Header& header, const lnd::Payload& payload);
  bool offers_whole(const Socket& socket, const Packet& packet);
  bool completes_late() const { return nid_.net().type == NetType::o2ib; }
  bool is_direct_get(const Packet& packet) const;
  bool reaches(const Nid& peer) const;
  void later(std::function<void()> work);
  void queue(const SocketRef& socket, Packet packet);
  void fill_buffer(Socket& socket);
  void copy_payload(Packet& packet, const lnd::Outcome& outcome);
  void schedule_pump(const SocketRef& socket, Duration delay);
  void pump(const SocketRef& socket);
  void stall(const SocketRef& socket);
  void carry(const SocketRef& socket, const SocketRef& other);
  void book_next(const SocketRef& socket, const Packet* incomplete);
  bool connect(const SocketRef& socket);
  void read(const SocketRef& socket);
  void read_later(const SocketRef& socket);
  void take(const SocketRef& socket);
  void shut(Socket& socket, Errc status, lnd::Health health);

  Wires& wires_;
  const Nid nid_;
  lnd::InterfaceHost& node_;
  const unsigned worker_;
  lnd::Host* host_ = nullptr;
  bool closed_ = false;
  std::multimap<Nid, SocketRef> sockets_;
  std::map<Nid, PeerChannel> channels_;
  std::vector<std::function<void()>> work_;  // For the next poll.
  std::vector<std::pair<lnd::Send*, lnd::Outcome>> completions_;
};

class SimInterface final : public lnd::Interface {
 public:
  SimInterface(Wires& wires, const lnd::InterfaceSetup& setup);
  ~SimInterface() override;

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override;
  int numa_node() const override { return wires.numa_nodes[nid]; }
  bool listens() const override { return !wires.user_pids.contains(nid); }
  void report(InterfaceStatistics& /*statistics*/) const override {}

  SimPort& port_for(const Nid& peer) { return *ports[node.worker_of(wires.process_at(peer))]; }

  Wires& wires;
  const Nid nid;
  lnd::InterfaceHost& node;
  std::vector<std::unique_ptr<SimPort>> ports;
};

}  // namespace ulnet::sim
