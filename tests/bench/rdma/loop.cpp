#include "loop.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <thread>

#include <ulnet/control/control.hpp>

namespace rdma_bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* sender_address = "198.18.0.1";
constexpr const char* receiver_address = "198.18.1.1";
constexpr std::uint32_t portal = 9;
constexpr std::uint64_t keep_nothing = 0;  // Match bits.
constexpr std::uint64_t keep_payload = 1;
constexpr std::size_t fragment_gap = 64;
constexpr std::size_t slot_bytes = 8192;  // Holds the largest payload with its gaps.

template <typename T>
T must(ulnet::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

std::unique_ptr<ulnet::Node> make_node(const std::string& address, Tunables tunables) {
  auto node =
      must(ulnet::Node::create({.drivers = {must(ulnet::rdma_driver())}, .own_threads = false}));
  must(node->add_interface(
      {.nid = must(ulnet::Nid::parse(address + "@o2ib")), .tunables = std::move(tunables)}));
  return node;
}

}  // namespace

Loop::Loop(const Tunables& tunables, std::size_t cold_bytes)
    : sender_device_(rig::Device::at(sender_address)),
      sender_(make_node(sender_address, tunables)),
      receiver_(make_node(receiver_address, tunables)),
      sending_worker_(&sender_->worker()),
      receiving_worker_(&receiver_->worker()),
      source_(must(sender_->allocate(std::max(cold_bytes, slot_bytes)))),
      sink_(must(receiver_->allocate(slot_bytes))) {
  std::memset(source_.data(), 1, source_.size());
  for (const std::uint64_t bits : {keep_nothing, keep_payload}) {
    const ulnet::Fragment room = sink_.fragment(0, bits == keep_payload ? slot_bytes : 0);
    must(
        receiving_worker_->attach({.portal = portal, .match_bits = bits}, {.fragments = {&room, 1},
                                                                           .accept_put = true,
                                                                           .remote_offset = true,
                                                                           .truncate = true,
                                                                           .handler = &received_}));
  }
  request_ = {.target = {receiver_->nids().front()}, .portal = portal, .handler = &sent_};
  connect();
  rig::set_automatic(false);
}

Loop::~Loop() {
  rig::set_automatic(true);
  source_ = {};
  sink_ = {};
}

// Also lets discovery finish.
void Loop::connect() {
  must(sending_worker_->put(request_));
  const auto deadline = Clock::now() + std::chrono::minutes{1};
  auto last_work = Clock::now();
  while (received_.events == 0 || Clock::now() - last_work < std::chrono::milliseconds{50}) {
    if (sending_worker_->progress()) last_work = Clock::now();
    if (receiving_worker_->progress()) last_work = Clock::now();
    // Valgrind runs one thread at a time, and one that spins can starve those that connect.
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    if (sent_.failures != 0 || last_work > deadline || Clock::now() > deadline) {
      throw std::runtime_error("the two nodes did not connect");
    }
  }
}

void Loop::set_path(const std::string& path) {
  must(
      ulnet::control::Control::of(*sender_).retune(sender_->nids().front(), {{"send_path", path}}));
  sender_turn();
}

std::uint64_t Loop::sender_count(const std::string& name) const {
  return sender_->statistics().interfaces.at(1).counters.at(name);
}

bool Loop::takes_path(const Workload& workload, const std::string& path) {
  const std::uint64_t before = sender_count("sends_" + path);
  run(workload, 1);
  return sender_count("sends_" + path) - before == batch;
}

void Loop::choose_payloads(const Workload& workload) {
  // A large odd stride visits every slot before it repeats, and defeats the prefetcher.
  constexpr std::size_t stride = 7919;
  const std::size_t slots = source_.size() / slot_bytes;
  fragments_.clear();
  for (unsigned message = 0; message < batch; ++message) {
    if (workload.cold) next_cold_slot_ = (next_cold_slot_ + stride) % slots;
    const std::size_t base = workload.cold ? next_cold_slot_ * slot_bytes : 0;
    for (std::size_t i = 0; i < workload.fragments; ++i) {
      const std::size_t start = workload.size_bytes * i / workload.fragments;
      const std::size_t end = workload.size_bytes * (i + 1) / workload.fragments;
      fragments_.push_back(source_.fragment(base + start + i * fragment_gap, end - start));
    }
  }
}

void Loop::sender_posts(const Workload& workload) {
  for (unsigned message = 0; message < batch; ++message) {
    request_.fragments = {&fragments_[message * workload.fragments], workload.fragments};
    if (!sending_worker_->put(request_)) throw std::runtime_error("a PUT was refused");
  }
  sending_worker_->flush();
}

void Loop::sender_turn() {
  sending_worker_->progress();
  asm volatile("");  // No tail call: callgrind must see this function return.
}

Cost Loop::run(const Workload& workload, unsigned batches) {
  constexpr unsigned most_turns = 1000;
  const auto timed = [](Clock::duration& total, auto&& work) {
    const auto start = Clock::now();
    work();
    total += Clock::now() - start;
  };
  request_.match_bits = workload.delivers ? keep_payload : keep_nothing;
  std::vector<Clock::duration> sending(batches);
  std::vector<Clock::duration> delivering(batches);
  for (unsigned i = 0; i < batches; ++i) {
    choose_payloads(workload);
    const std::uint64_t goal = sent_.events + batch;
    timed(sending[i], [&] { sender_posts(workload); });
    for (unsigned turns = 0; sent_.events < goal || received_.events < goal; ++turns) {
      if (turns == most_turns) throw std::runtime_error("a batch of PUTs did not complete");
      rig::step();
      timed(delivering[i], [&] { receiving_worker_->progress(); });
      rig::step();
      timed(sending[i], [&] { sender_turn(); });
    }
  }
  const auto each = [&](std::vector<Clock::duration>& times) {
    std::nth_element(times.begin(), times.begin() + batches / 2, times.end());
    return std::chrono::duration<double, std::nano>(times[batches / 2]).count() / batch;
  };
  return {each(sending), each(delivering)};
}

void Loop::verify() {
  if (sent_.failures + received_.failures != 0) throw std::runtime_error("a PUT failed");
  const auto violations = rig::take_violations();
  if (!violations.empty()) throw std::runtime_error("misuse of verbs: " + violations.front());
}

}  // namespace rdma_bench
