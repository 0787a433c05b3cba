// The core at scale, with no network. Each run prints one number.
#include <pthread.h>

#include <algorithm>
#include <barrier>
#include <numeric>
#include <random>

#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"

namespace ulnet::scale_bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
constexpr std::uint32_t portal = 9;

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message()};
  return *std::move(result);
}

struct alignas(64) Tally final : EventHandler {
  void on_event(const Event& event) override {
    if (event.status != Errc::ok) std::terminate();
    if (event.type == EventType::put) ++received;
  }
  std::uint64_t received = 0;
};

// Nanoseconds to find a message's buffer and give it back. As in Lustre, each entry is for one peer
// and one value of the match bits. Messages go to `in_use` of them, in a random order.
double match_cost(std::uint32_t entries, std::uint32_t in_use, Seconds length) {
  const ProcessId sender{{{NetType::tcp, 0}, 1}};
  const core::NidList sender_nids{sender.nid};
  core::MatchTable table{0};
  Tally unused;
  for (std::uint32_t i = 0; i < entries; ++i) {
    must(table.insert({.portal = portal, .from = sender, .match_bits = i},
                      {.accept_put = true, .handler = &unused}, false));
  }
  std::vector<std::uint32_t> order(1 << 17);
  std::mt19937 random{1};
  for (auto& bits : order) bits = random() % in_use * (entries / in_use);

  core::Message request;
  request.header = {.source = sender, .type = wire::MessageType::put, .portal = portal};
  double matches = 0;
  const auto start = Clock::now();
  for (; Clock::now() - start < length; matches += static_cast<double>(order.size())) {
    for (const std::uint32_t bits : order) {
      request.header.match_bits = bits;
      if (table.match(request, sender_nids, false) != core::Match::matched) {
        throw std::runtime_error{"a message did not match"};
      }
      table.end_use(*request.buffer);
    }
  }
  return Seconds{Clock::now() - start}.count() * 1e9 / matches;
}

double put_rate(Worker& worker, Tally& tally, Seconds length) {
  constexpr unsigned batch = 32;
  std::uint64_t source = 0, sink = 0;
  const Fragment from{&source, sizeof source}, to{&sink, sizeof sink};
  const BufferId buffer = must(worker.attach(
      {.portal = portal},
      {.fragments = {&to, 1}, .accept_put = true, .remote_offset = true, .handler = &tally}));
  const auto start = Clock::now();
  while (Clock::now() - start < length) {
    for (unsigned i = 0; i < batch; ++i) {
      must(worker.put({.target = {Nid::loopback()},
                       .portal = portal,
                       .fragments = {&from, 1},
                       .handler = &tally}));
    }
    while (worker.progress()) {
    }
  }
  const double rate = static_cast<double>(tally.received) / Seconds{Clock::now() - start}.count();
  static_cast<void>(worker.unlink(buffer));
  return rate;
}

// 8-byte PUTs a second on the loopback net of one node, which has a worker on each of these CPUs.
double node_rate(const std::vector<unsigned>& cpus, Seconds length) {
  std::vector<Tally> tallies(cpus.size());
  std::vector<double> rates(cpus.size());
  const auto node =
      must(Node::create({.workers = static_cast<unsigned>(cpus.size()), .own_threads = false}));
  std::barrier all_pinned{std::ssize(cpus)};
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < cpus.size(); ++i) {
    threads.emplace_back([&, i] {
      cpu_set_t set;
      CPU_ZERO(&set);
      CPU_SET(cpus[i], &set);
      if (pthread_setaffinity_np(pthread_self(), sizeof set, &set) != 0) std::terminate();
      all_pinned.arrive_and_wait();
      rates[i] = put_rate(node->worker(i), tallies[i], length);
    });
  }
  for (auto& thread : threads) thread.join();
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

double run(const std::vector<std::string>& words) {
  std::vector<unsigned> numbers;
  for (std::size_t i = 2; i < words.size(); ++i) numbers.push_back(std::stoul(words[i]));
  if (numbers.size() == 2 && words[0] == "match" && numbers[1] != 0 && numbers[1] <= numbers[0]) {
    return match_cost(numbers[0], numbers[1], Seconds{std::stod(words[1])});
  }
  if (!numbers.empty() && words[0] == "workers") {
    return node_rate(numbers, Seconds{std::stod(words[1])});
  }
  throw std::runtime_error{"give `match SECONDS ENTRIES IN_USE` or `workers SECONDS CPU...`"};
}

}  // namespace
}  // namespace ulnet::scale_bench

int main(int argc, char** argv) {
  try {
    fmt::print("{}\n", ulnet::scale_bench::run({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    fmt::print(stderr, "scale_bench: {}\n", error.what());
    return 1;
  }
}
