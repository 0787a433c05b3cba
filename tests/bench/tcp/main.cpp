// Runs the load of `lnet-selftest run --test put` over another library, and prints the same JSON.
// Only what the server's application has received counts. It says so once for each half window,
// which is less work than ulnet's ACK for each message.
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <csignal>
#include <map>
#include <thread>

#include "tests/bench/tcp/channel.hpp"

namespace bench {

void Setup::tell(const void* address, std::size_t size) const {
  if (write(side_channel, address, size) < 0) throw std::runtime_error{"the other side has gone"};
}

std::vector<std::byte> Setup::hear() const {
  std::vector<std::byte> address(1 << 16);
  const ssize_t size = read(side_channel, address.data(), address.size());
  if (size <= 0) throw std::runtime_error{"the other side has gone"};
  address.resize(size);
  return address;
}

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
constexpr Seconds warm_up{0.1};

struct Load {
  std::size_t size_bytes = 8, concurrency = 1;
  double seconds = 1, rate = 0;

  std::size_t messages_per_ack() const { return std::max<std::size_t>(concurrency / 2, 1); }
};

struct Tally {
  std::size_t messages = 0;
  Seconds elapsed{};
  std::vector<Seconds> round_trips;  // At concurrency 1.
};

[[noreturn]] void serve(Channel& channel, const Load& load) {
  for (std::size_t unanswered = 0;;) {
    unanswered += channel.receive();
    while (unanswered >= load.messages_per_ack() && channel.send()) {
      unanswered -= load.messages_per_ack();
    }
  }
}

Tally drive(Channel& channel, const Load& load, Seconds length, std::size_t& in_flight) {
  Tally tally;
  tally.round_trips.reserve(static_cast<std::size_t>(length.count() * 5e5));
  const auto start = Clock::now();
  auto now = start;
  while (now - start < length) {
    if (load.rate > 0) {
      std::this_thread::sleep_until(start +
                                    Seconds{static_cast<double>(tally.messages) / load.rate});
      now = Clock::now();
    }
    std::size_t acks = 0;
    while (acks == 0) {
      while (in_flight < load.concurrency && channel.send()) ++in_flight;
      acks = channel.receive();
    }
    in_flight -= acks * load.messages_per_ack();
    tally.messages += acks * load.messages_per_ack();
    const auto before = std::exchange(now, Clock::now());
    if (load.concurrency == 1) tally.round_trips.emplace_back(now - before);
  }
  tally.elapsed = now - start;
  return tally;
}

double cpu_ns(pid_t process) {
  clockid_t clock{};
  timespec time{};
  clock_getcpuclockid(process, &clock);
  clock_gettime(clock, &time);
  return 1e9 * static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec);
}

void measure(Channel& channel, const Load& load, pid_t server) {
  std::size_t in_flight = 0;
  drive(channel, load, warm_up, in_flight);
  double client_ns = -cpu_ns(getpid()), server_ns = -cpu_ns(server);
  Tally tally = drive(channel, load, Seconds{load.seconds}, in_flight);
  client_ns += cpu_ns(getpid());
  server_ns += cpu_ns(server);

  auto& times = tally.round_trips;
  std::sort(times.begin(), times.end());
  const auto percentile_us = [&](std::size_t percent) {
    return times.empty() ? "null"
                         : std::to_string(times[times.size() * percent / 100].count() * 1e6);
  };
  const auto messages = static_cast<double>(tally.messages);
  const double per_s = messages / tally.elapsed.count();
  fmt::print(R"({{"ops":{},"errors":0,"ops_per_s":{},"bytes_per_s":{},)"
             R"("latency_us":{{"p50":{},"p99":{}}},"cpu_ns_per_op":{{"client":{},"server":{}}}}})"
             "\n",
             tally.messages, per_s, per_s * static_cast<double>(load.size_bytes), percentile_us(50),
             percentile_us(99), client_ns / messages, server_ns / messages);
}

void pin_to(unsigned cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) {
    throw std::runtime_error{fmt::format("cannot run on CPU {}", cpu)};
  }
}

int run(int argc, char** argv) {
  const std::map<std::string, decltype(&open_socket_channel)> libraries{
      {"socket", open_socket_channel},
      {"ucx", open_ucx_channel},
      {"libfabric", open_fabric_channel}};
  std::string library, wait = "busy";
  std::pair<unsigned, unsigned> cpus{0, 1};
  Load load;
  CLI::App app{"A PUT-like load over a bare socket, UCX or libfabric"};
  app.add_option("library", library)->required()->check(CLI::IsMember(libraries));
  app.add_option("--size", load.size_bytes)->check(CLI::Range(1, 1 << 20));
  app.add_option("--concurrency", load.concurrency)->check(CLI::Range(1, 1024));
  app.add_option("--seconds", load.seconds)->check(CLI::Range(0.01, 600.0));
  app.add_option("--rate", load.rate, "Messages a second")->excludes("--concurrency");
  app.add_option("--wait", wait)->check(CLI::IsMember({"busy", "sleep"}));
  app.add_option("--cpus", cpus, "CLIENT,SERVER")->delimiter(',');
  app.set_version_flag("--fabric-version", fabric_version());
  CLI11_PARSE(app, argc, argv);

  int sides[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sides) != 0) throw std::runtime_error{"no socketpair"};
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error{"cannot fork"};
  const bool server = child == 0;
  if (server) prctl(PR_SET_PDEATHSIG, SIGKILL);
  close(sides[server ? 0 : 1]);
  pin_to(server ? cpus.second : cpus.first);

  std::vector message(load.size_bytes, std::byte{1}), ack(8, std::byte{1});
  const auto channel = libraries.at(library)({.server = server,
                                              .sleeping = wait == "sleep",
                                              .outgoing = server ? ack : message,
                                              .incoming = server ? message : ack,
                                              .window = load.concurrency,
                                              .side_channel = sides[server ? 1 : 0]});
  if (server) serve(*channel, load);
  measure(*channel, load, child);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  // The libraries' own threads and exit handlers would complain of the peer that has gone.
  std::fflush(stdout);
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
