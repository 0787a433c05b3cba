// A driver for `ext` nets over Unix sockets, between the processes of one network namespace.
//
// 7@ext listens on the abstract address "PREFIX/7@ext". It dials 8@ext from "PREFIX/7@ext>8@ext",
// so the listener learns who calls without a handshake. The code is written to be read: each turn
// tries every connection, where a driver for thousands of peers would try only those that are
// ready.
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <system_error>

#include <ulnet/lnd/module.hpp>

#include "connection.hpp"

namespace unix_driver {
namespace {

constexpr std::size_t max_prefix_bytes = 60;  // Two NIDs must fit behind it.

Error system_error(const std::string& what) {
  const int code = errno;
  return {errc_from_errno(code), what + ": " + std::generic_category().message(code)};
}

Descriptor new_socket() {
  return Descriptor{::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
}

// Calls bind() or connect() with an abstract address.
bool at_address(decltype(::connect) call, const Descriptor& socket, const std::string& name) {
  sockaddr_un address{AF_UNIX, {}};
  const std::size_t size = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + size) == 0;
}

// What the endpoints of one interface share.
struct Site {
  Nid nid;
  std::string prefix;
  lnd::InterfaceHost& host;
  Descriptor listener = new_socket();

  // Worker 0 accepts, and leaves each connection here for the worker that owns its peer.
  std::mutex mutex{};
  std::list<std::pair<ProcessId, Descriptor>> accepted{};

  std::string address_of(const Nid& other) const { return prefix + '/' + to_string(other); }

  void accept_all() {
    for (;;) {
      sockaddr_un from{};
      socklen_t size = sizeof from - 1;  // Keeps a NUL at the end.
      Descriptor socket{::accept4(listener.get(), reinterpret_cast<sockaddr*>(&from), &size,
                                  SOCK_NONBLOCK | SOCK_CLOEXEC)};
      if (socket.get() < 0) return;
      std::string_view name{from.sun_path + 1};
      if (!name.starts_with(prefix + '/')) continue;
      name.remove_prefix(prefix.size() + 1);
      const auto caller = Nid::parse(name.substr(0, name.find('>')));
      if (!caller || caller->net() != nid.net()) continue;
      {
        const std::lock_guard lock{mutex};
        accepted.emplace_back(ProcessId{*caller}, std::move(socket));
      }
      host.wake(host.worker_of({*caller}));
    }
  }
};

class UnixEndpoint final : public lnd::Endpoint {
 public:
  UnixEndpoint(Site& site, unsigned worker, lnd::Host& host)
      : site_(site), worker_(worker), host_(host) {}

  Result<void> start() {
    if (epoll_.get() >= 0 && (worker_ != 0 || watch(site_.listener))) return {};
    return system_error("cannot wait for " + to_string(site_.nid));
  }

  void send(lnd::Send& send) override {
    const ProcessId peer = send.next_hop;  // The send is gone once it has completed.
    if (Connection* connection = connection_to(peer)) return connection->queue(send);
    if (const auto dialled = dial(peer); !dialled) {
      host_.sent(send, {dialled.code(), lnd::Health::remote_dropped, true});
      return host_.peer_lost(peer, dialled.code(), dialled.error().message());
    }
    connections_.back().queue(send);
  }

  void flush(TimePoint /*now*/) override {
    for (auto& connection : connections_) connection.write();
  }

  bool poll(TimePoint /*now*/) override {
    // Only clears the edges, so that the next one wakes the worker.
    std::array<epoll_event, 64> events;
    bool busy = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0) > 0;
    if (worker_ == 0) site_.accept_all();
    adopt_accepted();
    for (auto each = connections_.begin(); each != connections_.end();) {
      busy |= each->read();
      busy |= each->write();
      const Errc failure = each->failure();
      busy |= failure != Errc::ok;
      each = failure == Errc::ok ? std::next(each) : drop(each, failure, lnd::Health::remote_error);
    }
    return busy_ = busy;
  }

  void resume(lnd::Receive& receive) override {
    for (auto& connection : connections_) connection.resume(receive);
    busy_ = true;
  }

  void abort(lnd::Send& send, bool expired) override {
    for (auto& connection : connections_) connection.abort(send, expired);
  }

  void abort_receive(lnd::Receive& receive) override {
    for (auto& connection : connections_) connection.abort_receive(receive);
  }

  // The kernel tells at once when the other end of a Unix socket dies.
  void probe(const ProcessId& /*peer*/) override {}

  void disconnect(const ProcessId& peer) override {
    for (auto each = connections_.begin(); each != connections_.end();) {
      each = each->peer() != peer ? std::next(each)
                                  : drop(each, Errc::timed_out, lnd::Health::network_timeout);
    }
  }

  lnd::Wait prepare_wait(TimePoint /*now*/) override {
    const auto failed = [](const Connection& each) { return each.failure() != Errc::ok; };
    return {.busy = busy_ || std::any_of(connections_.begin(), connections_.end(), failed)};
  }

  int wait_fd() const override { return epoll_.get(); }

  void close() override {
    for (auto& each : connections_) each.end(Errc::network_down, lnd::Health::local_aborted);
    connections_.clear();
  }

 private:
  using Connections = std::list<Connection>;

  bool watch(const Descriptor& socket) {
    epoll_event event{EPOLLIN | EPOLLOUT | EPOLLET, {}};
    return ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &event) == 0;
  }

  // If both sides dialled at once there are two. Either will do, as messages have no order.
  Connection* connection_to(const ProcessId& peer) {
    for (auto& connection : connections_) {
      if (connection.peer() == peer) return &connection;
    }
    return nullptr;
  }

  Result<void> dial(const ProcessId& peer) {
    const std::string target = to_string(peer.nid);
    if (peer.pid != lustre_pid) return Error{Errc::unreachable, target + " has only PID 12345"};
    Descriptor socket = new_socket();
    if (!at_address(::bind, socket, site_.address_of(site_.nid) + '>' + target) ||
        !at_address(::connect, socket, site_.address_of(peer.nid)) || !watch(socket)) {
      return system_error("cannot connect to " + target);
    }
    connections_.emplace_back(std::move(socket), peer, host_);
    return {};
  }

  void adopt_accepted() {
    const std::lock_guard lock{site_.mutex};
    site_.accepted.remove_if([&](auto& each) {
      if (site_.host.worker_of(each.first) != worker_) return false;
      if (watch(each.second)) connections_.emplace_back(std::move(each.second), each.first, host_);
      return true;
    });
  }

  Connections::iterator drop(Connections::iterator connection, Errc status, lnd::Health health) {
    const ProcessId peer = connection->peer();
    connection->end(status, health);
    const auto next = connections_.erase(connection);
    if (connection_to(peer) == nullptr) host_.peer_lost(peer, status, "its socket was closed");
    return next;
  }

  Site& site_;
  unsigned worker_;
  lnd::Host& host_;
  Descriptor epoll_{::epoll_create1(EPOLL_CLOEXEC)};
  Connections connections_;
  bool busy_ = false;  // There may be bytes to read that no edge will announce.
};

class UnixInterface final : public lnd::Interface {
 public:
  explicit UnixInterface(const lnd::InterfaceSetup& setup)
      : site_{setup.nid, setup.tunables.text("prefix"), setup.host} {}

  Result<void> listen() {
    if (site_.prefix.size() > max_prefix_bytes) {
      return Error{Errc::invalid_argument,
                   "prefix is longer than " + std::to_string(max_prefix_bytes) + " bytes"};
    }
    if (at_address(::bind, site_.listener, site_.address_of(site_.nid)) &&
        ::listen(site_.listener.get(), SOMAXCONN) == 0) {
      return {};
    }
    return system_error("cannot listen as " + to_string(site_.nid));
  }

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override {
    auto endpoint = std::make_unique<UnixEndpoint>(site_, worker, host);
    if (const auto started = endpoint->start(); !started) return started.error();
    return endpoint;
  }

  // Payloads go from the caller's fragments straight to the kernel.
  void report(InterfaceStatistics& statistics) const override {
    statistics.counters["payload_bytes_copied"] = 0;
  }

 private:
  Site site_;
};

class UnixDriver final : public lnd::Driver {
 public:
  NetType net_type() const override { return NetType::ext; }

  std::span<const lnd::Tunable> tunables() const override {
    static constexpr lnd::Tunable declared[] = {{.name = "prefix",
                                                 .default_value = "ulnet",
                                                 .words = "*",
                                                 .help = "how the sockets' names begin"}};
    return declared;
  }

  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    auto interface = std::make_unique<UnixInterface>(setup);
    if (const auto listening = interface->listen(); !listening) return listening.error();
    return interface;
  }
};

}  // namespace
}  // namespace unix_driver

ULNET_DRIVER_MODULE(std::make_unique<unix_driver::UnixDriver>())
