#include "meter.hpp"

#include <valgrind/callgrind.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "held_clock.hpp"
#include "tests/rig/rig.hpp"

namespace rdma_peers {
namespace {

using namespace std::chrono_literals;

// UCX takes its send completions only in a poll that receives nothing.
constexpr std::size_t rounds_between_drains = 16;
constexpr unsigned max_fruitless_turns = 20'000;

bool counted_poll(End& end) {
  CALLGRIND_TOGGLE_COLLECT;
  const bool worked = end.poll();
  CALLGRIND_TOGGLE_COLLECT;
  return worked;
}

void write_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof seed) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    std::memcpy(&bytes[at], &seed, std::min(sizeof seed, bytes.size() - at));
  }
}

}  // namespace

void Meter::warm_up() {
  for (int round = 0; round < 30; ++round) {
    exchange(small_bytes, 1);
    std::this_thread::sleep_for(10ms);
  }
}

void Meter::hold_time() {
  rig::set_automatic(false);
  holds_time_ = true;
}

void Meter::exchange(std::size_t size_bytes, std::size_t rounds) {
  End& hub = *ends_[0];
  for (std::size_t round = 1; round <= rounds; ++round) {
    for (std::size_t peer = 0; peer + 1 < ends_.size(); ++peer) {
      deliver(hub, peer, *ends_[peer + 1], size_bytes, 1);
      deliver(*ends_[peer + 1], 0, hub, size_bytes, 1);
    }
    if (round % rounds_between_drains == 0 || round == rounds) drain();
  }
}

void Meter::stream(std::size_t size_bytes, std::size_t rounds) {
  for (std::size_t round = 0; round < rounds; ++round) {
    deliver(*ends_[0], 0, *ends_[1], size_bytes, burst);
    drain();
  }
}

void Meter::drain() {
  rig::step();
  for (const auto& end : ends_) {
    while (counted_poll(*end)) {
    }
  }
}

void Meter::deliver(End& from, std::size_t peer, End& to, std::size_t size_bytes,
                    std::size_t messages) {
  const std::size_t goal = to.received + messages;
  write_pattern(from.outgoing.first(size_bytes), ++deliveries_);
  if (holds_time_) move_held_clock(messages * 1us);
  for (unsigned fruitless = 0; to.received < goal;) {
    if (messages != 0) {
      CALLGRIND_TOGGLE_COLLECT;
      messages -= from.send(peer, size_bytes, messages);
      CALLGRIND_TOGGLE_COLLECT;
    }
    rig::step();
    if (counted_poll(to) || to.received == goal || counted_poll(from)) continue;
    if (++fruitless == max_fruitless_turns) throw std::runtime_error{"a message did not arrive"};
    std::this_thread::sleep_for(1ms);  // A library's own thread may be making a connection.
  }
  if (to.received != goal ||
      std::memcmp(to.incoming.data(), from.outgoing.data(), size_bytes) != 0) {
    throw std::runtime_error{"a message arrived damaged, or twice"};
  }
}

}  // namespace rdma_peers
