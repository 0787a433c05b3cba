// Runs one load over one library, and prints JSON like that of `lnet-selftest run`.
#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <fstream>

#include "tests/bench/tcp/load.hpp"

namespace bench {

void SideChannel::tell(const void* address, std::size_t size) const {
  if (write(fd, address, size) < 0) throw std::runtime_error{"the other side has gone"};
}

std::vector<std::byte> SideChannel::hear() const {
  std::vector<std::byte> address(1 << 16);
  const ssize_t size = read(fd, address.data(), address.size());
  if (size <= 0) throw std::runtime_error{"the other side has gone"};
  address.resize(size);
  return address;
}

namespace {

constexpr Seconds warm_up{0.1};

struct Options {
  std::string library, wait = "busy", server_namespace;
  std::pair<unsigned, unsigned> cpus{0, 1};
  std::pair<std::string, std::string> addresses{"127.0.0.1", "127.0.0.1"};
  Tunables tunables;
  Load load;
  bool relayed = false, on_shm_net = false, unwritten = false;
  std::size_t relay_buffer_bytes = 256 << 10;
  unsigned idle_peers = 0;
};

const std::map<std::string, decltype(&open_socket_channel)> libraries{
    {"ulnet", open_ulnet_channel},      {"socket", open_socket_channel},
    {"uring", open_uring_channel},      {"ucx", open_ucx_channel},
    {"libfabric", open_fabric_channel}, {"libfabric-rdm", open_datagram_channel}};

void declare(CLI::App& app, Options& options) {
  const std::map<std::string, Operation> operations{
      {"send", Operation::send}, {"acked-put", Operation::acked_put}, {"get", Operation::get}};
  Load& load = options.load;
  app.add_option("library", options.library)->required()->check(CLI::IsMember(libraries));
  app.add_option("--size", load.size_bytes)->check(CLI::Range(8, 1 << 20));
  app.add_option("--concurrency", load.concurrency)->check(CLI::Range(1, 1024));
  app.add_option("--seconds", load.seconds)->check(CLI::Range(0.01, 600.0));
  app.add_option("--rate", load.rate, "Messages a second")->excludes("--concurrency");
  app.add_option("--wait", options.wait)->check(CLI::IsMember({"busy", "sleep"}));
  app.add_option("--cpus", options.cpus, "CLIENT,SERVER")->delimiter(',');
  app.add_option("--addresses", options.addresses, "CLIENT,SERVER; for ulnet they must differ")
      ->delimiter(',');
  app.add_option("--server-namespace", options.server_namespace, "A file like /proc/PID/ns/net");
  app.add_flag("--probes", load.probes, "Time small echoes beside the load");
  app.add_flag("--unwritten", options.unwritten,
               "Send memory that was never written, which is all one page of zeros");
  app.add_flag("--relay", options.relayed,
               "ulnet, socket: through a third process, which has the second CPU to itself");
  app.add_flag("--shm", options.on_shm_net, "ulnet: on an shm net")->excludes("--relay");
  app.add_option("--relay-buffer", options.relay_buffer_bytes, "socket: bytes of one read")
      ->check(CLI::Range(1, 1 << 24));
  app.add_option("--operation", load.operation, "ulnet")
      ->transform(CLI::CheckedTransformer(operations))
      ->excludes("--probes");
  app.add_option("--idle-peers", options.idle_peers, "ulnet: first connect so many to the server")
      ->check(CLI::Range(1, 60000));
  app.add_option("--option", options.tunables,
                 "As KEY=VALUE. ulnet: a tunable; uring: multishot, registered or zero_copy; "
                 "libfabric-rdm: provider")
      ->delimiter('=');
  app.set_version_flag("--fabric-version", fabric_version());
}

void check(const Options& options) {
  if (options.library == "ulnet") return;
  if (options.load.operation != Operation::send || options.idle_peers != 0 || options.on_shm_net ||
      (options.relayed && options.library != "socket") ||
      (options.library == "uring" && (options.wait == "sleep" || options.load.probes))) {
    throw std::runtime_error{"one of the options is not for " + options.library};
  }
}

void pin_to(unsigned cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) {
    throw std::runtime_error{fmt::format("cannot run on CPU {}", cpu)};
  }
}

std::pair<SideChannel, SideChannel> make_side_channel() {
  int fds[2];
  check_call(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds), "socketpair");
  return {{fds[0]}, {fds[1]}};
}

// The child runs until this process ends. If it fails, so does this one.
template <class Body>
pid_t start_child(unsigned cpu, Body body) {
  const pid_t child = check_call(fork(), "fork");
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    pin_to(cpu);
    body();
  } catch (const std::exception& error) {
    fmt::print(stderr, "tcp-peer-bench: {}\n", error.what());
  }
  kill(getppid(), SIGTERM);
  _exit(1);
}

// Every library gets the same kind: aligned, touched, and in a huge page if the system has one.
std::span<std::byte> make_buffer(std::size_t size_bytes) {
  constexpr std::size_t huge_page_bytes = 2 << 20;
  auto* data = static_cast<std::byte*>(std::aligned_alloc(huge_page_bytes, huge_page_bytes));
  madvise(data, huge_page_bytes, MADV_HUGEPAGE);
  std::fill_n(data, size_bytes, std::byte{1});
  return {data, size_bytes};
}

std::span<std::byte> make_unwritten_buffer(std::size_t size_bytes) {
  void* data =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc{};
  return {static_cast<std::byte*>(data), size_bytes};
}

std::unique_ptr<Channel> open_channel(const Options& options, bool server, SideChannel side) {
  const Load& load = options.load;
  const bool is_source = server == (load.operation == Operation::get);
  const auto message = options.unwritten && is_source ? make_unwritten_buffer(load.size_bytes)
                                                      : make_buffer(load.size_bytes);
  const auto ack = make_buffer(ack_bytes);
  return libraries.at(options.library)(
      {.server = server,
       .sleeping = options.wait == "sleep",
       .relayed = options.relayed,
       .on_shm_net = options.on_shm_net,
       .operation = load.operation,
       .address = server ? options.addresses.second : options.addresses.first,
       .outgoing = server ? ack : message,
       .incoming = server ? message : ack,
       .window = load.concurrency + (load.probes ? 1 : 0),
       .side = side,
       .tunables = options.tunables});
}

pid_t start_server(const Options& options, SideChannel side) {
  return start_child(options.relayed ? options.cpus.first : options.cpus.second, [&] {
    if (!options.server_namespace.empty()) {
      const int fd = check_call(open(options.server_namespace.c_str(), O_RDONLY), "the namespace");
      check_call(setns(fd, CLONE_NEWNET), "setns");
    }
    serve(*open_channel(options, true, side), options.load);
  });
}

// Returns the relay, and leaves in `side` the client's way to it.
pid_t start_relay(const Options& options, SideChannel& side) {
  const auto [client_end, relay_end] = make_side_channel();
  const RelaySetup setup{relay_end, std::exchange(side, client_end), options.relay_buffer_bytes,
                         options.tunables};
  return start_child(options.cpus.second, [&] {
    options.library == "ulnet" ? run_ulnet_router(setup) : run_socket_relay(setup);
  });
}

// 0 for a process that is not there.
double cpu_ns(pid_t process) {
  clockid_t clock{};
  timespec time{};
  if (process != 0 && clock_getcpuclockid(process, &clock) == 0) clock_gettime(clock, &time);
  return 1e9 * static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec);
}

double resident_bytes(pid_t process) {
  double all_pages = 0, resident_pages = 0;
  std::ifstream{fmt::format("/proc/{}/statm", process)} >> all_pages >> resident_pages;
  return resident_pages * getpagesize();
}

void measure(Channel& channel, const Options& options, pid_t server, pid_t relay) {
  const Load& load = options.load;
  Client client{channel, load};
  client.run(warm_up);
  double bytes_per_idle_peer = 0;
  if (options.idle_peers != 0) {
    const double before = resident_bytes(server);
    connect_idle_peers(options.addresses.second, options.idle_peers);
    bytes_per_idle_peer = (resident_bytes(server) - before) / options.idle_peers;
    client.run(warm_up);
  }
  const auto cpu_times = [&] {
    return std::array{cpu_ns(getpid()), cpu_ns(server), cpu_ns(relay)};
  };
  const auto before = cpu_times();
  Tally tally = client.run(Seconds{load.seconds});
  const auto after = cpu_times();

  auto& times = tally.round_trips;
  std::sort(times.begin(), times.end());
  const auto percentile_us = [&](std::size_t percent) {
    return times.empty() ? "null"
                         : std::to_string(times[times.size() * percent / 100].count() * 1e6);
  };
  const auto messages = static_cast<double>(tally.messages);
  const double per_s = messages / tally.elapsed.count();
  const auto cpu_per_op = [&](std::size_t who) { return (after[who] - before[who]) / messages; };
  fmt::print(R"({{"ops":{},"errors":0,"ops_per_s":{},"bytes_per_s":{},)"
             R"("latency_us":{{"p50":{},"p99":{}}},"bytes_per_idle_peer":{},)"
             R"("cpu_ns_per_op":{{"client":{},"server":{},"relay":{}}}}})"
             "\n",
             tally.messages, per_s, per_s * static_cast<double>(load.size_bytes), percentile_us(50),
             percentile_us(99), bytes_per_idle_peer, cpu_per_op(0), cpu_per_op(1), cpu_per_op(2));
}

int run(int argc, char** argv) {
  Options options;
  CLI::App app{"A PUT-like load over ulnet, a bare socket, UCX or libfabric"};
  declare(app, options);
  CLI11_PARSE(app, argc, argv);
  check(options);

  auto [side, server_side] = make_side_channel();
  const pid_t server = start_server(options, server_side);
  const pid_t relay = options.relayed ? start_relay(options, side) : 0;
  pin_to(options.cpus.first);
  const auto channel = open_channel(options, false, side);
  measure(*channel, options, server, relay);
  std::fflush(stdout);
  std::signal(SIGTERM, SIG_IGN);
  for (const int signal : {SIGSTOP, SIGKILL}) {  // Neither child may see the other go.
    kill(server, signal);
    if (relay != 0) kill(relay, signal);
  }
  while (wait(nullptr) > 0) {
  }
  // The libraries' own threads and exit handlers would complain of the peer that has gone.
  _exit(0);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "tcp-peer-bench: {}\n", error.what());
    return 1;
  }
}
