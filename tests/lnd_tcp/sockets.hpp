// Real nodes, and a raw socket that plays a peer, on loopback.
#pragma once

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <mutex>
#include <random>

#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>
#include <ulnet/ulnet.hpp>

#include "tests/lnd_tcp/support.hpp"

namespace ulnet::tcp::test {

// Only a fault makes a test wait this long.
inline constexpr Duration patience = 60s;
inline constexpr std::uint32_t test_portal = 9;
inline constexpr std::uint16_t test_port = 15988;

// Test programs that run at once each have a subnet of their own.
inline Nid loopback_nid(std::uint8_t host, std::uint16_t net = 0) {
  static const std::uint32_t subnet = 127U << 24 | (1 + std::random_device{}() % 0xfffe) << 8;
  return {Net{NetType::tcp, net}, subnet | host};
}

struct TestNode final : EventHandler {
  explicit TestNode(bool own_threads = false, unsigned workers = 1) {
    const auto keep = [this](LogLevel /*level*/, std::string_view text) {
      const std::lock_guard lock{mutex};
      log_text.append(text).append("\n");
    };
    node = *Node::create(
        {.drivers = {tcp_driver()}, .workers = workers, .own_threads = own_threads, .log = keep});
  }
  TestNode(const Nid& nid, const TunableValues& values, bool own_threads = false)
      : TestNode{own_threads} {
    const auto added = add(nid, values);
    if (!added) FAIL(added.error().message());
  }
  ~TestNode() { node.reset(); }

  Result<void> add(const Nid& nid, TunableValues values) {
    values.emplace("accept_port", std::to_string(test_port));
    values.emplace("shared_memory", "0");
    if (node->nids().empty()) own = nid;
    return node->add_interface({.nid = nid, .tunables = std::move(values)});
  }
  void on_event(const Event& event) override {
    const std::lock_guard lock{mutex};
    events.push_back(event);
  }
  void serve() {
    REQUIRE(node->worker().attach({.portal = test_portal}, {.fragments = {&all, 1},
                                                            .accept_put = true,
                                                            .accept_get = true,
                                                            .remote_offset = true,
                                                            .handler = this}));
  }
  void put(const ProcessId& to, std::size_t size = 8, std::uint64_t user_data = 0) {
    const Fragment source{memory.data(), size};
    REQUIRE(node->worker().put({.target = to,
                                .portal = test_portal,
                                .fragments = {&source, 1},
                                .ack = true,
                                .source = own,
                                .timeout = patience,
                                .handler = this,
                                .user_data = user_data}));
  }
  std::vector<Event> events_of(EventType type) {
    const std::lock_guard lock{mutex};
    std::vector<Event> found;
    std::ranges::copy_if(events, back_inserter(found), [&](auto& e) { return e.type == type; });
    return found;
  }
  bool logged(std::string_view text) {
    const std::lock_guard lock{mutex};
    return log_text.find(text) != std::string::npos;
  }
  InterfaceStatistics interface() const { return node->statistics().interfaces.at(1); }
  std::uint64_t counter(const std::string& name) const { return interface().counters.at(name); }

  Nid own;
  Bytes memory = Bytes(max_message_bytes);
  Fragment all{memory.data(), memory.size()};
  std::mutex mutex;
  std::vector<Event> events;
  std::string log_text;
  std::unique_ptr<Node> node;
};

// Both, unless this system forbids io_uring.
inline std::vector<std::string> usable_engines() {
  const auto added = TestNode{}.add(loopback_nid(250), {{"engine", "uring"}, {"accept", "none"}});
  if (added) return {"epoll", "uring"};
  WARN("not testing the uring engine: " << added.error().message());
  return {"epoll"};
}

// Turns the nodes, which must have no threads of their own, until the condition holds.
template <class Condition>
void run_until(std::initializer_list<TestNode*> nodes, Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) FAIL("gave up waiting");
    bool progress = false;
    for (TestNode* each : nodes) progress |= each->node->worker().progress();
    if (!progress) poll(nullptr, 0, 1);
  }
}

// Gives the status of one PUT with an ACK.
inline Errc round_trip(TestNode& from, const ProcessId& to, std::initializer_list<TestNode*> nodes,
                       std::size_t size = 8) {
  const std::size_t before = from.events_of(EventType::ack).size();
  from.put(to, size);
  run_until(nodes, [&] { return from.events_of(EventType::ack).size() > before; });
  return from.events_of(EventType::ack).back().status;
}

class RawSocket {
 public:
  explicit RawSocket(UniqueFd fd) : fd_(std::move(fd)) {}

  static RawSocket listen(const Nid& at) {
    RawSocket raw = bound(at, test_port);
    REQUIRE(::listen(raw.fd_.get(), 16) == 0);
    return raw;
  }
  static RawSocket connect(const Nid& from, const Nid& to, std::uint16_t port = test_port) {
    RawSocket raw = unconnected(from);
    raw.connect_to(to, port);
    return raw;
  }
  static RawSocket unconnected(const Nid& from, std::uint16_t port = 0) {
    return bound(from, port);
  }
  void connect_to(const Nid& to, std::uint16_t port = test_port) {
    const sockaddr_in target = address(to, port);
    REQUIRE(::connect(fd_.get(), reinterpret_cast<const sockaddr*>(&target), sizeof target) == 0);
  }
  RawSocket accept() {
    wait();
    return RawSocket{UniqueFd{::accept(fd_.get(), nullptr, nullptr)}};
  }

  void write(const Bytes& bytes) {
    REQUIRE(send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
  }
  // Fewer only if the other side closes.
  Bytes read(std::size_t size) {
    Bytes bytes(size);
    std::size_t got = 0;
    while (got < size) {
      wait();
      const auto result = recv(fd_.get(), bytes.data() + got, size - got, 0);
      if (result <= 0) break;
      got += result;
    }
    bytes.resize(got);
    return bytes;
  }
  Bytes read_to_end() { return read(1 << 16); }
  bool readable() {
    pollfd entry{fd_.get(), POLLIN, 0};
    return poll(&entry, 1, 0) == 1;
  }
  int fd() const { return fd_.get(); }
  void close() { fd_.reset(); }

 private:
  static sockaddr_in address(const Nid& nid, std::uint16_t port) {
    return {AF_INET, htons(port), {htonl(static_cast<std::uint32_t>(nid.nid4()))}, {}};
  }
  static RawSocket bound(const Nid& nid, std::uint16_t port) {
    UniqueFd fd{socket(AF_INET, SOCK_STREAM, 0)};
    const int on = 1;
    setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    const sockaddr_in own = address(nid, port);
    REQUIRE(bind(fd.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) == 0);
    return RawSocket{std::move(fd)};
  }
  void wait() {
    pollfd entry{fd_.get(), POLLIN, 0};
    int ready = 0;
    while ((ready = poll(&entry, 1, static_cast<int>(patience / 1ms))) < 0 && errno == EINTR) {
    }
    REQUIRE(ready == 1);
  }

  UniqueFd fd_;
};

inline Bytes opening(const Nid& from, const Nid& to, std::uint32_t version = 3) {
  return encoded(AcceptorRequest{1, to}) +
         encoded(Hello{version, {from}, {to, 0}, 1, 0, ConnectionType::control});
}

}  // namespace ulnet::tcp::test
