#include "tests/sim/drivers/tcp_network.hpp"

#include <cerrno>

#include <ulnet/support/format.hpp>

#include "lnd_tcp/endpoint/endpoint.hpp"
#include "lnd_tcp/protocol/handshake.hpp"
#include "tests/sim/drivers/stream_engine.hpp"

namespace ulnet::sim {
namespace {

using ConnectorEvent = tcp::Connector::Event;

template <class Handshake>
Result<void> feed_handshake(Streams& streams, tcp::StreamId stream, Handshake& handshake) {
  while (handshake.wanted() != 0) {
    tcp::Bytes bytes(handshake.wanted());
    const iovec entry{bytes.data(), bytes.size()};
    const std::ptrdiff_t size = streams.read(stream, {&entry, 1});
    if (size == -EAGAIN) break;
    if (size <= 0)
      return size == 0 ? Errc::connection_lost : errc_from_errno(-static_cast<int>(size));
    if (auto fed = handshake.feed(std::span{bytes}.first(size)); !fed) return fed;
  }
  return {};
}

// Dials for one interface.
class StreamConnector final : public tcp::Connector {
 public:
  StreamConnector(TcpNetwork& network, tcp::Local& local)
      : network_(network), streams_(network.streams), local_(local) {}
  StreamConnector(const StreamConnector&) = delete;

  ~StreamConnector() {
    while (!dials_.empty()) cancel(dials_.begin()->first);
    for (auto& mailbox : local_.events) {
      for (const Event& event : mailbox.take()) {
        if (event.stream >= 0) streams_.close(event.stream, true);
      }
    }
  }

  void dial(std::uint64_t id, const ProcessId& peer, const tcp::Hello& offer) override {
    const auto dial = dials_[id] = std::make_shared<Dial>(Dial{
        id, peer, streams_.connect(local_.nid, peer.nid, &local_.node),
        tcp::ActiveHandshake{offer, peer}, network_.world.now() + local_.settings.sock_timeout});
    streams_.watch(dial->stream, [this, id](auto) { advance(*std::shared_ptr{dials_.at(id)}); });
    check_after(dial, lnd::stall_time);
  }

  void cancel(std::uint64_t id) override {
    if (const auto entry = dials_.extract(id)) streams_.close(entry.mapped()->stream, false);
  }

  void post(Event event) {
    if (event.stream >= 0) streams_.watch(event.stream, nullptr);
    const unsigned home = local_.node.worker_of(event.peer);
    local_.post(home, std::move(event));
  }

 private:
  struct Dial {
    std::uint64_t id;
    ProcessId peer;
    tcp::StreamId stream;
    tcp::ActiveHandshake handshake;
    TimePoint deadline;
    bool offered = false;
  };

  void advance(Dial& dial) {
    if (!std::exchange(dial.offered, true)) {
      tcp::Bytes bytes = dial.handshake.opening();
      const iovec entry{bytes.data(), bytes.size()};
      streams_.write(dial.stream, {&entry, 1});
    }
    if (const auto fed = feed_handshake(streams_, dial.stream, dial.handshake); !fed) {
      return give_up(dial, fed.error());
    }
    if (dial.handshake.wanted() != 0) return;
    post({.kind = Event::answered,
          .peer = dial.peer,
          .dial = dial.id,
          .stream = dial.stream,
          .hello = dial.handshake.answer()});
    dials_.erase(dial.id);
  }

  void check_after(const std::shared_ptr<Dial>& dial, Duration delay) {
    network_.world.after(delay, while_alive(dial, [this](Dial& same) { check(same); }));
  }

  void check(Dial& dial) {
    if (network_.world.now() >= dial.deadline) return give_up(dial, {Errc::timed_out, {}});
    if (!dial.offered || streams_.health(dial.stream).retrying) {
      post({.kind = Event::stalled, .peer = dial.peer, .dial = dial.id});
    }
    check_after(dials_.at(dial.id), lnd::stall_repeat);
  }

  void give_up(Dial& dial, const Error& error) {
    if (error.code == Errc::protocol_error) throw Violation{error.message()};
    const auto health =
        error.code == Errc::timed_out ? lnd::Health::network_timeout : lnd::Health::remote_dropped;
    post({.kind = Event::failed,
          .peer = dial.peer,
          .dial = dial.id,
          .failure = {error.code, health,
                      fmt::format("cannot connect to {}: {}", dial.peer.nid, error.message())}});
    cancel(dial.id);
  }

  TcpNetwork& network_;
  Streams& streams_;
  tcp::Local& local_;
  std::map<std::uint64_t, std::shared_ptr<Dial>> dials_;
};

class StreamInterface final : public lnd::Interface {
 public:
  StreamInterface(TcpNetwork& network, const lnd::InterfaceSetup& setup,
                  const tcp::Settings& settings)
      : network_(network),
        streams_(network.streams),
        local_{setup.nid, ++network.incarnations, settings, setup.host} {
    local_.bulk_connections = setup.tunables.count("conns_per_peer");
    local_.busy_bulk_connections =
        std::max<unsigned>(local_.bulk_connections, setup.host.worker_count());
    streams_.listen(
        local_.nid, [this](tcp::StreamId stream) { greet(stream); }, &setup.host);
    network_.hosts.emplace(local_.nid, &setup.host);
    network_.cable_changed(local_.nid);
  }

  ~StreamInterface() override {
    add_counters(*this, local_.nid, network_.sums);
    std::erase_if(network_.hosts,
                  [this](const auto& entry) { return entry.second == &local_.node; });
    streams_.stop_listening(local_.nid, &local_.node);
    while (!callers_.empty()) dismiss(callers_.begin()->first);
  }

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override {
    const std::size_t batch_size = network_.world.one_in(2) ? 1 : tcp::Engine::max_batch;
    auto engine = std::make_unique<StreamEngine>(streams_, batch_size,
                                                 [this, worker] { local_.node.wake(worker); });
    return std::make_unique<tcp::Endpoint>(local_, worker, host, std::move(engine), connector_);
  }

  void report(InterfaceStatistics& statistics) const override {
    for (const auto& each : local_.counters) each.add_to(statistics.counters);
  }

 private:
  void greet(tcp::StreamId stream) {
    const auto caller = callers_[stream] =
        std::make_shared<tcp::PassiveHandshake>([this](const Nid& nid) {
          return nid == local_.nid ? std::optional{local_.incarnation} : std::nullopt;
        });
    streams_.watch(stream, [this, stream](auto) { hear(stream); });
    network_.world.after(local_.settings.accept_timeout,
                         while_alive(caller, [this, stream](auto&) { dismiss(stream); }));
  }

  void hear(tcp::StreamId stream) {
    tcp::PassiveHandshake& handshake = *callers_.at(stream);
    if (const auto fed = feed_handshake(streams_, stream, handshake); !fed) {
      if (fed.code() == Errc::protocol_error) throw Violation{fed.error().message()};
      return dismiss(stream);
    }
    if (handshake.wanted() != 0) return;
    const ProcessId peer = expect(
        tcp::identify(handshake.offer(), {.address = streams_.remote(stream), .port = 1023}));
    connector_.post({.kind = ConnectorEvent::offered,
                     .peer = peer,
                     .stream = stream,
                     .hello = handshake.offer()});
    callers_.erase(stream);
  }

  void dismiss(tcp::StreamId stream) {
    streams_.close(stream, false);
    callers_.erase(stream);
  }

  TcpNetwork& network_;
  Streams& streams_;
  tcp::Local local_;
  StreamConnector connector_{network_, local_};
  std::map<tcp::StreamId, std::shared_ptr<tcp::PassiveHandshake>> callers_;
};

class StreamDriver final : public lnd::Driver {
 public:
  explicit StreamDriver(TcpNetwork& network) : network_(network) {}

  NetType net_type() const override { return NetType::tcp; }
  std::span<const lnd::Tunable> tunables() const override { return tcp::declared_tunables(); }

  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    return std::make_unique<StreamInterface>(
        network_, setup, expect(tcp::Settings::from(setup.tunables, setup.nid)));
  }

 private:
  TcpNetwork& network_;
};

}  // namespace

std::shared_ptr<lnd::Driver> TcpNetwork::make_driver() {
  return std::make_shared<StreamDriver>(*this);
}

void TcpNetwork::choose_tunables(InterfaceConfig& config) {
  config.tunables["conns_per_peer"] = pick(world, {"1", "1", "2"});
  config.tunables["min_bulk"] = pick(world, {"200", "1024", "17408"});
  config.tunables["typed_conns"] = pick(world, {"1", "1", "1", "0"});
  config.tunables["protocol"] = pick(world, {"auto", "auto", "2", "4"});
  config.tunables["enable_csum"] = pick(world, {"0", "1"});
  config.tunables["bulk_slice"] = pick(world, {"32768", "262144", "0"});
}

void TcpNetwork::cable_changed(const Nid& nid) {
  for (auto [each, last] = hosts.equal_range(nid); each != last; ++each) {
    each->second->link_changed(cables.of(nid) != Cable::unplugged);
  }
}

}  // namespace ulnet::sim
