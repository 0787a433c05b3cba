// Runs as root of a network namespace of its own, so it may use low ports, add devices and cut
// them. It drives the driver directly, to see what that tells the core.
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <atomic>
#include <fstream>
#include <thread>

#include <ulnet/lnd/driver.hpp>

#include "lnd_tcp/endpoint/transport.hpp"
#include "lnd_tcp/protocol/handshake.hpp"
#include "tests/lnd_tcp/sockets.hpp"

namespace ulnet::tcp::test {
namespace {

void shell(const std::string& command) { REQUIRE(std::system(command.c_str()) == 0); }

// One interface and one endpoint, with no core above them.
struct Bare final : lnd::InterfaceHost, RecordingHost {
  Bare(lnd::Driver& driver, const Nid& at, TunableValues values = {}) : own(at) {
    values.emplace("shared_memory", "0");
    auto opened = driver.open({at, "", *lnd::Tunables::resolve(driver.tunables(), values), *this});
    if (!opened) FAIL(opened.error().message());
    interface = std::move(*opened);
    endpoint = *interface->open_endpoint(0, *this);
  }
  ~Bare() override {
    endpoint->close();
    endpoint.reset();
    interface.reset();
  }
  unsigned worker_count() const override { return 1; }
  unsigned worker_of(const ProcessId& /*peer*/) const override { return 0; }
  void wake(unsigned /*worker*/) override {}
  void link_changed(bool up) override { link_up = up; }
  void log(LogLevel /*level*/, std::string_view /*text*/) override {}

  lnd::Send& put(const Nid& to, std::size_t size = 8) {
    endpoint->send(sends.emplace_back(put_header(own, to, size)).send);
    return sends.back().send;
  }
  std::uint64_t connections() const {
    InterfaceStatistics statistics;
    interface->report(statistics);
    return statistics.counters.at("connections");
  }

  Nid own;
  std::atomic<bool> link_up = false;
  std::deque<Outgoing> sends;
  std::unique_ptr<lnd::Interface> interface;
  std::unique_ptr<lnd::Endpoint> endpoint;
};

template <class Condition>
void turn_until(std::initializer_list<Bare*> all, Condition condition) {
  run_until({}, [&] {
    for (Bare* each : all) {
      each->endpoint->poll(std::chrono::steady_clock::now());
      each->endpoint->flush(std::chrono::steady_clock::now());
    }
    return condition();
  });
}

// Two hosts, joined by two cables that are both on one subnet. The test's thread is on the near
// one. Names tell the ends apart: near1 is 10.9.0.1 and faces far1, 10.9.0.11.
struct TwoHosts {
  TwoHosts() {
    for (UniqueFd* host : {&far, &near}) {
      REQUIRE(unshare(CLONE_NEWNET) == 0);
      host->reset(open("/proc/thread-self/ns/net", O_RDONLY));
      std::ofstream{"/proc/sys/net/ipv4/conf/all/arp_ignore"} << 1;
      for (const char* scope : {"all", "default"}) {
        std::ofstream{fmt::format("/proc/sys/net/ipv4/conf/{}/rp_filter", scope)} << 0;
      }
      shell("ip link set lo up");
    }
    for (const int n : {1, 2}) {
      shell(
          fmt::format("ip link add near{0} type veth peer name far{0} netns /proc/self/fd/{1} && "
                      "ip addr add 10.9.0.{0}/24 dev near{0} && ip link set near{0} up",
                      n, far.get()));
      on_far([&] {
        shell(fmt::format("ip addr add 10.9.0.1{0}/24 dev far{0} && ip link set far{0} up", n));
      });
    }
  }
  template <class Action>
  void on_far(Action action) {
    REQUIRE(setns(far.get(), CLONE_NEWNET) == 0);
    action();
    REQUIRE(setns(near.get(), CLONE_NEWNET) == 0);
  }

  UniqueFd near, far;
};

struct Rail {
  explicit Rail(int n, const TunableValues& values = {})
      : near{*tcp_driver(), nid(fmt::format("10.9.0.{}", n)), values} {
    hosts.on_far([&] { far.emplace(*tcp_driver(), nid(fmt::format("10.9.0.1{}", n)), values); });
    run_until({}, [&] { return near.link_up && far->link_up; });
  }
  template <class Condition>
  void until(Condition condition) {
    turn_until({&near, &*far}, condition);
  }
  void connect() {
    near.put(far->own);
    until([&] { return !far->arrivals.empty() && near.connections() >= 3; });
  }

  TwoHosts hosts;
  Bare near;
  std::optional<Bare> far;
};

TEST_CASE("traffic keeps to its interface's device, though routes prefer another") {
  Rail rail{2};
  rail.hosts.on_far([] { shell("ip addr flush dev far1"); });
  rail.connect();
  CHECK(rail.far->arrivals.at(0).header.source == ProcessId{rail.near.own});
  rail.hosts.on_far([] { shell("ip link set far2 down"); });
  run_until({}, [&] { return !rail.near.link_up; });
  rail.hosts.on_far([] { shell("ip link set far2 up"); });
  run_until({}, [&] { return rail.near.link_up.load(); });
}

TEST_CASE("a path that drops packets is reported, and works again once it heals") {
  Rail rail{1, {{"engine", GENERATE(from_range(usable_engines()))}}};
  const bool connected = GENERATE(true, false);
  if (connected) rail.connect();
  shell("ip neigh replace 10.9.0.11 lladdr 02:00:00:00:00:99 dev near1");
  rail.near.put(rail.far->own);
  rail.until([&] { return rail.near.stalls == 2; });
  rail.near.endpoint->disconnect({rail.far->own});
  CHECK(rail.near.losses.at(0).code == Errc::timed_out);

  // The far end has heard nothing of it, and still has the old connections.
  shell("ip neigh del 10.9.0.11 dev near1");
  rail.near.put(rail.far->own, 77);
  rail.until([&] {
    return !rail.far->arrivals.empty() && rail.far->arrivals.back().header.payload_bytes == 77;
  });
}

TEST_CASE("a dial finds a host soon after a long silence") {
  Rail rail{1, {{"accept_port", "5988"}}};
  // Where this setting exists, its default only puts TCP's back-off off by a few seconds.
  std::ofstream{"/proc/sys/net/ipv4/tcp_syn_linear_timeouts"} << 0;
  Bare client{*tcp_driver(), nid("10.9.0.1"), {{"accept_port", "5988"}, {"accept", "none"}}};
  shell("ip neigh replace 10.9.0.11 lladdr 02:00:00:00:00:99 dev near1");
  client.put(rail.far->own);
  // One socket would send its SYNs at 0, 1, 3, 7 and 15 s.
  turn_until({&client}, [&] { return client.stalls == 7; });
  shell("ip neigh del 10.9.0.11 dev near1");
  const auto mended = std::chrono::steady_clock::now();
  turn_until({&client, &*rail.far}, [&] { return !rail.far->arrivals.empty(); });
  CHECK(std::chrono::steady_clock::now() - mended < 4s);
  CHECK(client.losses.empty());
}

TEST_CASE("a path that drops only large packets is reported at both ends") {
  const bool typed = GENERATE(true, false);
  Rail rail{1, {{"typed_conns", typed ? "1" : "0"}}};
  // Without a queue, the sender's TCP would be told of each drop.
  shell("ip link set near1 mtu 9000 gso_max_segs 1 && tc qdisc add dev near1 root pfifo");
  rail.hosts.on_far([] { shell("ip link set far1 mtu 9000"); });
  rail.near.put(rail.far->own);
  rail.until(
      [&] { return !rail.far->arrivals.empty() && rail.near.connections() == (typed ? 3 : 1); });
  rail.hosts.on_far([] { shell("ip link set far1 mtu 1500"); });
  rail.near.put(rail.far->own, max_message_bytes);
  const auto start = std::chrono::steady_clock::now();
  // Small messages keep coming to the end that sends, and the other end probes as a core would.
  rail.until([&] {
    if (std::chrono::steady_clock::now() - start > rail.far->sends.size() * 50ms) {
      rail.far->put(rail.near.own);
      rail.far->endpoint->probe({rail.near.own});
    }
    return rail.far->stalls != 0 || !rail.far->losses.empty();
  });
  CHECK(std::chrono::steady_clock::now() - start < 3 * lnd::stall_time);
  CHECK(rail.near.arrivals.size() > 10);
  CHECK(rail.near.stalls == 1);
  CHECK(rail.far->losses.empty() == typed);
}

TEST_CASE("a message wakes a worker that sleeps on the endpoint's descriptor") {
  Rail rail{1, {{"engine", GENERATE(from_range(usable_engines()))}}};
  rail.connect();
  lnd::Endpoint& sleeper = *rail.far->endpoint;
  // An edge-triggered watcher sees only true wake-ups, and not a descriptor that turned readable.
  const UniqueFd watcher{epoll_create1(0)};
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {}};
  REQUIRE(epoll_ctl(watcher.get(), EPOLL_CTL_ADD, sleeper.wait_fd(), &event) == 0);
  for (std::size_t round = 2; round < 20; ++round) {
    rail.until([&] { return !sleeper.prepare_wait(std::chrono::steady_clock::now()).busy; });
    epoll_wait(watcher.get(), &event, 1, 0);
    lnd::Send& send = rail.near.put(rail.far->own);
    turn_until({&rail.near}, [&] { return rail.near.outcomes.contains(&send); });
    run_until({}, [&] { return epoll_wait(watcher.get(), &event, 1, 0) == 1; });
    rail.until([&] { return rail.far->arrivals.size() == round; });
  }
}

TEST_CASE("a peer that does not read has not stalled") {
  Rail rail{1};
  rail.connect();
  for (int i = 0; i < 40; ++i) rail.near.put(rail.far->own, max_message_bytes);
  const auto end = std::chrono::steady_clock::now() + 6s;
  turn_until({&rail.near}, [&] { return std::chrono::steady_clock::now() > end; });
  CHECK(rail.near.outcomes.size() < 41);
  CHECK(rail.near.stalls == 0);
}

TEST_CASE("nodes talk over IPv6") {
  const TwoHosts hosts;
  shell("ip addr add fd00:9::1/64 dev lo nodad && ip addr add fd00:9::2/64 dev lo nodad");
  const TunableValues values{{"engine", GENERATE(from_range(usable_engines()))},
                             {"accept_port", "988"}};
  TestNode server{nid("fd00:9::1@tcp"), values}, client{nid("fd00:9::2@tcp"), values};
  server.serve();
  CHECK(round_trip(client, {server.own}, {&client, &server}, 100000) == Errc::ok);
  CHECK(server.events_of(EventType::put).at(0).source == ProcessId{client.own});
}

TEST_CASE("a privileged caller from a foreign address is refused, and its NID is called back") {
  const TwoHosts hosts;
  shell(
      "ip addr add 10.8.0.1/32 dev lo && ip addr add 10.8.0.2/32 dev lo && ip addr add 10.8.0.3/32 "
      "dev lo");
  TestNode server{nid("10.8.0.1"), {{"privileged_ports", "1"}}, true};
  RawSocket kernel = RawSocket::listen(nid("10.8.0.2"));
  RawSocket call = RawSocket::unconnected(nid("10.8.0.3"), 1000);
  call.connect_to(server.own);
  call.write(opening(nid("10.8.0.2"), server.own));
  CHECK(decode_hello(call.read_to_end())->type == ConnectionType::none);
  CHECK(decode_acceptor_request(kernel.accept().read(16))->target == nid("10.8.0.2"));
}

// As Linux before 5.7 does without CAP_NET_RAW. For this thread and those that it starts.
bool forbid_binding_to_devices() {
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_setsockopt, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SO_BINDTODEVICE, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(steps), steps};
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_CASE("where sockets cannot be tied to a device, only bind_device=1 fails") {
  TwoHosts hosts;
  std::optional<TestNode> server;
  hosts.on_far([&] { server.emplace(nid("10.9.0.11"), TunableValues{}, true).serve(); });
  TestNode client;
  Result<void> forced, automatic = Errc::not_permitted;
  std::thread{[&] {
    if (!forbid_binding_to_devices()) return;
    forced = client.add(nid("10.9.0.1"), {{"bind_device", "1"}});
    automatic = client.add(nid("10.9.0.1"), {});
  }}.join();
  REQUIRE(automatic);
  CHECK_THAT(forced.error().message(), Contains("CAP_NET_RAW"));
  CHECK(round_trip(client, {server->own}, {&client}) == Errc::ok);
}

// For this thread and those that it starts.
bool drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  return syscall(SYS_capset, &header, none) == 0;
}

TEST_CASE("under the kernel's rules, a process without privilege is told what it lacks") {
  const TwoHosts hosts;
  const bool secure = GENERATE(true, false);
  const bool low_port = GENERATE(true, false);
  const auto rules = [&](const std::string& accept) {
    return TunableValues{{"accept_port", low_port ? "988" : "6988"},
                         {"privileged_ports", low_port ? "auto" : "1"},
                         {"accept", accept}};
  };
  TestNode server{loopback_nid(1), rules(secure ? "auto" : "all")};
  server.serve();
  TestNode client;
  Result<void> listening, dialling = Errc::not_permitted;
  std::thread{[&] {
    if (!drop_capabilities()) return;
    if (low_port) listening = client.add(loopback_nid(2), rules("auto"));
    dialling = client.add(loopback_nid(2), rules(low_port ? "none" : "auto"));
  }}.join();
  REQUIRE(dialling);
  if (low_port) CHECK_THAT(listening.error().message(), Contains("CAP_NET_BIND_SERVICE"));
  CHECK(round_trip(client, {server.own}, {&client, &server}) ==
        (secure ? Errc::connection_lost : Errc::ok));
  CHECK(client.logged("CAP_NET_BIND_SERVICE"));
  CHECK(server.logged("accept=secure") == secure);
  if (!secure) CHECK(is_user_process(server.events_of(EventType::put).at(0).source));

  TestNode privileged{loopback_nid(3), rules(GENERATE("auto", "none"))};
  REQUIRE(round_trip(privileged, {server.own}, {&privileged, &server}) == Errc::ok);
  CHECK(server.events_of(EventType::put).back().source == ProcessId{privileged.own});
}

TEST_CASE("privileged anonymous clients share an address, each with one name at every server") {
  const TwoHosts hosts;
  const TunableValues secure{{"accept_port", "988"}};
  const TunableValues anonymous{{"accept_port", "988"}, {"anonymous", "1"}};
  TestNode near{loopback_nid(1), secure}, far{loopback_nid(2), secure};
  near.serve();
  far.serve();
  TestNode first{loopback_nid(3), anonymous}, second{loopback_nid(3), anonymous};
  const auto name_at = [&](TestNode& client, TestNode& server) {
    REQUIRE(round_trip(client, {server.own}, {&client, &server}) == Errc::ok);
    return server.events_of(EventType::put).back().source;
  };
  // In this order, the two take each other's low ports.
  const ProcessId name_of_first = name_at(first, near), name_of_second = name_at(second, far);
  CHECK(is_user_process(name_of_first));
  CHECK(name_of_first != name_of_second);
  CHECK(name_at(second, near) == name_of_second);
  CHECK(name_at(first, far) == name_of_first);
  CHECK(name_at(first, near) == name_of_first);
}

}  // namespace
}  // namespace ulnet::tcp::test
