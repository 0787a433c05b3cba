// Sends messages over each path for callgrind to count; see ./run. Both nodes share one thread and
// a clock that moves a microsecond a turn, and a side turns only once its input is complete. So
// neither the machine's speed nor its load changes what is run.
#include <sys/ioctl.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <ulnet/support/format.hpp>
#include <ulnet/ulnet.hpp>

#include "lnd_rdma/driver.hpp"
#include "lnd_tcp/protocol/wire.hpp"
#include "lnet/node/node.hpp"
#include "verbs_double.hpp"

namespace ulnet::message_loop {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::uint32_t portal = 9;
constexpr unsigned warm_up_batches = 80, counted_batches = 64;

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message()};
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

struct Case {
  const char* name;
  enum { put, acked_put, get } kind;
  std::size_t size_bytes;
  unsigned batch;
};

struct Tally final : EventHandler {
  void on_event(const Event& event) override {
    ++events;
    failed |= event.status != Errc::ok;
    for (unsigned i = 0; i < planted_steps; ++i) asm volatile("");
  }
  std::uint64_t events = 0;
  bool failed = false;
  unsigned planted_steps = 0;
};

class Pair {
 public:
  // Outside the count: lets the bytes of so many frames, with this payload in all, reach their
  // node.
  using Carry = std::function<void(unsigned frames, std::size_t payload_bytes)>;

  // Without a driver, one node talks to itself.
  Pair(std::string path, const std::function<std::shared_ptr<lnd::Driver>()>& driver,
       const std::array<InterfaceConfig, 2>& interfaces, unsigned planted_steps)
      : path_(std::move(path)) {
    tallies_[0].planted_steps = planted_steps;
    for (std::size_t side = 0; side < (driver ? 2 : 1); ++side) {
      NodeOptions options{.own_threads = false};
      if (driver) options.drivers = {driver()};
      nodes_.push_back(
          must(core::Node::create(options, {.clock = [this] { return now_.load(); }})));
      if (driver) must(nodes_.back()->add_interface(interfaces[side]));
    }
    source_ = must(nodes_.front()->allocate(4096));
    sink_ = must(nodes_.back()->allocate(4096));
    const Fragment room = sink_.fragment();
    must(nodes_.back()->worker().attach({.portal = portal}, {.fragments = {&room, 1},
                                                             .accept_put = true,
                                                             .accept_get = true,
                                                             .remote_offset = true,
                                                             .handler = &tallies_[1]}));
    target_.nid = driver ? interfaces[1].nid : Nid::loopback();
  }
  ~Pair() {
    for (const auto& node : nodes_) node->stop();
  }

  // Until a first message has arrived, the nodes have so many connections each, and all is quiet.
  void connect(std::uint64_t connections) {
    const auto has_all = [&](const auto& node) {
      return connections == 0 ||
             node->statistics().interfaces.at(1).counters.at("connections") == connections;
    };
    post({"", Case::acked_put, 8, 1});
    const auto start = Clock::now();
    for (auto last_work = start; tallies_[0].events == 0 || Clock::now() - last_work < 100ms ||
                                 !std::all_of(nodes_.begin(), nodes_.end(), has_all);) {
      if (Clock::now() - start > 5min) throw std::runtime_error{path_ + ": no connection"};
      now_ = now_.load() + 100us;
      for (const auto& node : nodes_) {
        if (node->worker().progress()) last_work = Clock::now();
      }
      usleep(1000);
    }
  }

  void count(const Case& each, const Carry& carry) {
    for (unsigned i = 0; i < warm_up_batches; ++i) exchange(each, carry);
    CALLGRIND_ZERO_STATS;
    for (unsigned i = 0; i < counted_batches; ++i) exchange(each, carry);
    const auto label = fmt::format("{} {}/{}", counted_batches * each.batch, path_, each.name);
    CALLGRIND_DUMP_STATS_AT(label.c_str());
  }

 private:
  void post(const Case& each) {
    Worker& worker = nodes_.front()->worker();
    const Fragment memory = source_.fragment(0, each.size_bytes);
    for (unsigned i = 0; i < each.batch; ++i) {
      must(each.kind == Case::get ? worker.get({.target = target_,
                                                .portal = portal,
                                                .fragments = {&memory, 1},
                                                .handler = &tallies_[0]})
                                  : worker.put({.target = target_,
                                                .portal = portal,
                                                .fragments = {&memory, 1},
                                                .ack = each.kind == Case::acked_put,
                                                .handler = &tallies_[0]}));
    }
  }

  void turn(Node& node) {
    now_ = now_.load() + 1us;
    CALLGRIND_TOGGLE_COLLECT;
    node.worker().progress();
    CALLGRIND_TOGGLE_COLLECT;
  }

  void exchange(const Case& each, const Carry& carry) {
    const std::array goal{tallies_[0].events + each.batch, tallies_[1].events + each.batch};
    const std::size_t payload_bytes = each.batch * each.size_bytes;
    CALLGRIND_TOGGLE_COLLECT;
    post(each);
    CALLGRIND_TOGGLE_COLLECT;
    turn(*nodes_.front());
    for (unsigned round = 0; tallies_[0].events < goal[0] || tallies_[1].events < goal[1];
         ++round) {
      if (round == 1000) throw std::runtime_error{path_ + ": a batch did not complete"};
      const bool answered = round == 0 && each.kind != Case::put;
      carry(round == 0 ? each.batch : 0, round == 0 && each.kind != Case::get ? payload_bytes : 0);
      turn(*nodes_.back());
      carry(answered ? each.batch : 0, answered && each.kind == Case::get ? payload_bytes : 0);
      if (tallies_[0].events < goal[0]) turn(*nodes_.front());
    }
    if (tallies_[0].failed || tallies_[1].failed) throw std::runtime_error{path_ + ": a failure"};
  }

  std::string path_;
  std::atomic<TimePoint> now_{Clock::now()};
  std::array<Tally, 2> tallies_;
  std::vector<std::unique_ptr<Node>> nodes_;
  RegisteredMemory source_, sink_;
  ProcessId target_;
};

constexpr Case batched_put{"put-8-batched", Case::put, 8, 32};
constexpr Case lone_acked_put{"acked-put-8-alone", Case::acked_put, 8, 1};
constexpr Case batched_get{"get-1024-batched", Case::get, 1024, 8};

void count_core(unsigned planted_steps) {
  Pair pair{"core", {}, {}, planted_steps};
  for (const Case& each : {batched_put, lone_acked_put, batched_get}) {
    pair.count(each, [](unsigned /*frames*/, std::size_t /*payload_bytes*/) {});
  }
}

// In all of this process's sockets, whose descriptors are low.
std::size_t unread_bytes() {
  std::size_t total = 0;
  for (int fd = 3; fd < 64; ++fd) {
    int bytes = 0;
    if (lseek(fd, 0, SEEK_CUR) < 0 && ioctl(fd, FIONREAD, &bytes) == 0) total += bytes;
  }
  return total;
}

void count_tcp(unsigned planted_steps) {
  const auto interface = [](std::uint32_t host) {
    const std::uint32_t subnet = 127U << 24 | (1 + static_cast<std::uint32_t>(getpid()) % 0xfffe)
                                                  << 8;
    return InterfaceConfig{
        .nid = {{NetType::tcp, 0}, subnet | host},
        .tunables = {{"accept_port", "15986"}, {"typed_conns", "0"}, {"shared_memory", "0"}}};
  };
  Pair pair{"tcp", tcp_driver, {interface(1), interface(2)}, planted_steps};
  pair.connect(1);
  for (const Case& each : {batched_put, lone_acked_put, batched_get}) {
    pair.count(each, [](unsigned frames, std::size_t payload_bytes) {
      const auto start = Clock::now();
      while (frames != 0 && unread_bytes() < frames * tcp::headers_bytes(3) + payload_bytes) {
        if (Clock::now() - start > 1min) throw std::runtime_error{"tcp: bytes did not arrive"};
      }
    });
  }
}

void count_rdma(unsigned planted_steps) {
  verbs_double::Fabric fabric;
  std::array devices{fabric.add_device(verbs_double::Profile::mlx5(), "192.0.2.1"),
                     fabric.add_device(verbs_double::Profile::mlx5(), "192.0.2.2")};
  Pair pair{"rdma",
            [] { return rdma::make_driver(); },
            {InterfaceConfig{.nid = must(Nid::parse("192.0.2.1@o2ib"))},
             InterfaceConfig{.nid = must(Nid::parse("192.0.2.2@o2ib"))}},
            planted_steps};
  pair.connect(0);
  for (auto& device : devices) device.set_paused(true);
  fabric.set_instant(true);
  for (const Case& each : {batched_put, lone_acked_put, batched_get}) {
    pair.count(each, [&](unsigned /*frames*/, std::size_t /*payload_bytes*/) {
      for (auto& device : devices) device.step();
    });
  }
  fabric.set_instant(false);
}

}  // namespace
}  // namespace ulnet::message_loop

// The one argument plants so many steps of a loop in each message, to prove the check.
int main(int argc, char** argv) {
  using namespace ulnet::message_loop;
  try {
    const unsigned planted_steps = argc > 1 ? std::stoul(argv[1]) : 0;
    count_core(planted_steps);
    count_tcp(planted_steps);
    count_rdma(planted_steps);
  } catch (const std::exception& error) {
    fmt::print(stderr, "message_loop: {}\n", error.what());
    return 1;
  }
}
