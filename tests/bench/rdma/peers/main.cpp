// Moves small messages between two ends of one library in lock step, under callgrind, and has it
// dump one count for each load. A dump's title says what to divide by; see ../count_peers.
#include <fmt/core.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <chrono>
#include <stdexcept>
#include <thread>

#include "end.hpp"

namespace rdma_peers {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t counted_messages = 512;
constexpr std::size_t counted_empty_polls = 64;

class Meter {
 public:
  Meter(End& first, End& second) : first_(first), second_(second) {}

  // Each message answers the one before, so each end does both halves of the work.
  void exchange(std::size_t messages) {
    for (std::size_t sent = 0; sent < messages; sent += 2) {
      deliver(first_, second_, 1);
      deliver(second_, first_, 1);
    }
  }

  void stream(std::size_t messages) {
    for (std::size_t sent = 0; sent < messages; sent += burst) {
      deliver(first_, second_, burst);
      while (poll(first_)) {
      }
    }
  }

  void idle(std::size_t polls) {
    for (std::size_t left = polls; left != 0; --left) poll(left % 2 == 0 ? first_ : second_);
  }

  // Long enough for connecting, and for whatever a library does once it has connected.
  void warm_up() {
    deliver(first_, second_, 1, true);
    deliver(second_, first_, 1, true);
    for (int round = 0; round < 50; ++round) {
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
      idle(2);
    }
  }

  void count(const char* load, void (Meter::*run)(std::size_t), std::size_t units) {
    (this->*run)(counted_empty_polls);
    CALLGRIND_ZERO_STATS;
    empty_polls_ = 0;
    (this->*run)(units);
    CALLGRIND_DUMP_STATS_AT(fmt::format("{} {} {}", load, units, empty_polls_).c_str());
  }

 private:
  bool poll(End& end) {
    CALLGRIND_TOGGLE_COLLECT;
    const bool worked = end.poll();
    CALLGRIND_TOGGLE_COLLECT;
    if (!worked) ++empty_polls_;
    return worked;
  }

  void deliver(End& from, End& to, std::size_t messages, bool connecting = false) {
    const std::size_t goal = to.received + messages;
    const auto deadline = Clock::now() + std::chrono::seconds{40};
    from.outgoing.fill(static_cast<std::byte>(++round_));
    while (to.received < goal) {
      if (Clock::now() > deadline) throw std::runtime_error{"a message did not arrive"};
      if (messages != 0) {
        CALLGRIND_TOGGLE_COLLECT;
        messages -= from.send(messages);
        CALLGRIND_TOGGLE_COLLECT;
      }
      // So that the poll finds all of it.
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
      if (!poll(to) || connecting) poll(from);
    }
    if (to.incoming != from.outgoing) throw std::runtime_error{"a message arrived damaged"};
  }

  End& first_;
  End& second_;
  std::size_t empty_polls_ = 0;
  unsigned round_ = 0;
};

Ends open_ends(const std::string& library, const Addresses& addresses) {
  const bool tagged = library.ends_with("-tagged");
  if (library == "ulnet") return open_ulnet(addresses);
  if (library == "ucx" || library == "ucx-tagged") return open_ucx(addresses, tagged);
  if (library == "libfabric" || library == "libfabric-tagged")
    return open_fabric(addresses, tagged);
  throw std::runtime_error{fmt::format("there is no library '{}'", library)};
}

}  // namespace
}  // namespace rdma_peers

int main(int argc, char** argv) {
  using namespace rdma_peers;
  if (argc == 2 && std::string{argv[1]} == "--versions") {
    fmt::print("{} {}\n", ucx_version(), fabric_version());
    return 0;
  }
  if (argc != 4) {
    fmt::print(stderr,
               "Usage: rdma-peer-bench ulnet|ucx[-tagged]|libfabric[-tagged] ADDRESS ADDRESS\n"
               "       rdma-peer-bench --versions\n");
    return 2;
  }
  Ends ends;
  try {
    ends = open_ends(argv[1], {argv[2], argv[3]});
    Meter meter{*ends[0], *ends[1]};
    meter.warm_up();
    CALLGRIND_START_INSTRUMENTATION;
    meter.count("single", &Meter::exchange, counted_messages);
    meter.count("burst", &Meter::stream, counted_messages);
    meter.count("idle", &Meter::idle, counted_empty_polls);
    _exit(0);
  } catch (const std::exception& error) {
    fmt::print(stderr, "rdma-peer-bench: {}\n", error.what());
    _exit(1);
  }
}
