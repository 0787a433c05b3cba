// Runs one load over one library, and prints JSON like that of `lnet-selftest run`. Only what the
// server's application has received counts; it says so once for each half window.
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
#include <optional>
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
constexpr std::size_t ack_bytes = 8;

struct Load {
  std::size_t size_bytes = 8, concurrency = 1;
  double seconds = 1, rate = 0;
  bool probes = false;

  std::size_t messages_per_ack() const { return std::max<std::size_t>(concurrency / 2, 1); }
};

struct Tally {
  std::size_t messages = 0;
  Seconds elapsed{};
  std::vector<Seconds> round_trips;  // Of probes, or at concurrency 1.
};

[[noreturn]] void serve(Channel& channel, const Load& load) {
  for (Arrivals unanswered;;) {
    const Arrivals arrivals = channel.receive();
    unanswered.messages += arrivals.messages;
    unanswered.probes += arrivals.probes;
    while (unanswered.probes != 0 && channel.send(probe_bytes)) --unanswered.probes;
    while (unanswered.messages >= load.messages_per_ack() && channel.send(ack_bytes)) {
      unanswered.messages -= load.messages_per_ack();
    }
  }
}

class Client {
 public:
  Client(Channel& channel, const Load& load) : channel_(channel), load_(load) {}

  Tally run(Seconds length) {
    Tally tally;
    tally.round_trips.reserve(static_cast<std::size_t>(length.count() * 5e5));
    const auto start = Clock::now();
    auto now = start;
    while (now - start < length) {
      if (load_.rate > 0) {
        std::this_thread::sleep_until(start +
                                      Seconds{static_cast<double>(tally.messages) / load_.rate});
        now = Clock::now();
      }
      const Arrivals answers = exchange();
      const auto before = std::exchange(now, Clock::now());
      in_flight_ -= answers.messages * load_.messages_per_ack();
      tally.messages += answers.messages * load_.messages_per_ack();
      if (answers.probes != 0) {
        tally.round_trips.emplace_back(now - *std::exchange(probe_sent_, std::nullopt));
      } else if (load_.concurrency == 1 && !load_.probes) {
        tally.round_trips.emplace_back(now - before);
      }
    }
    tally.elapsed = now - start;
    return tally;
  }

 private:
  // Keeps the window full until some answer comes.
  Arrivals exchange() {
    for (;;) {
      if (load_.probes && !probe_sent_) {
        const auto now = Clock::now();
        if (channel_.send(probe_bytes)) probe_sent_ = now;
      }
      while (in_flight_ < load_.concurrency && channel_.send(load_.size_bytes)) ++in_flight_;
      if (const Arrivals answers = channel_.receive(); answers.total() != 0) return answers;
    }
  }

  Channel& channel_;
  Load load_;
  std::size_t in_flight_ = 0;
  std::optional<Clock::time_point> probe_sent_;
};

double cpu_ns(pid_t process) {
  clockid_t clock{};
  timespec time{};
  clock_getcpuclockid(process, &clock);
  clock_gettime(clock, &time);
  return 1e9 * static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec);
}

void measure(Channel& channel, const Load& load, pid_t server) {
  Client client{channel, load};
  client.run(warm_up);
  double client_ns = -cpu_ns(getpid()), server_ns = -cpu_ns(server);
  Tally tally = client.run(Seconds{load.seconds});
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
      {"ulnet", open_ulnet_channel},
      {"socket", open_socket_channel},
      {"ucx", open_ucx_channel},
      {"libfabric", open_fabric_channel}};
  std::string library, wait = "busy";
  std::pair<unsigned, unsigned> cpus{0, 1};
  std::map<std::string, std::string> tunables;
  Load load;
  CLI::App app{"A PUT-like load over ulnet, a bare socket, UCX or libfabric"};
  app.add_option("library", library)->required()->check(CLI::IsMember(libraries));
  app.add_option("--size", load.size_bytes)->check(CLI::Range(8, 1 << 20));
  app.add_option("--concurrency", load.concurrency)->check(CLI::Range(1, 1024));
  app.add_option("--seconds", load.seconds)->check(CLI::Range(0.01, 600.0));
  app.add_option("--rate", load.rate, "Messages a second")->excludes("--concurrency");
  app.add_option("--wait", wait)->check(CLI::IsMember({"busy", "sleep"}));
  app.add_option("--cpus", cpus, "CLIENT,SERVER")->delimiter(',');
  app.add_flag("--probes", load.probes, "Time small echoes beside the load");
  app.add_option("--option", tunables, "A tunable of ulnet, as KEY=VALUE")->delimiter('=');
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

  std::vector message(load.size_bytes, std::byte{1}), ack(ack_bytes, std::byte{1});
  const auto channel = libraries.at(library)({.server = server,
                                              .sleeping = wait == "sleep",
                                              .outgoing = server ? ack : message,
                                              .incoming = server ? message : ack,
                                              .window = load.concurrency + (load.probes ? 1 : 0),
                                              .side_channel = sides[server ? 1 : 0],
                                              .tunables = tunables});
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
