#include "tests/rails/load.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include <ulnet/support/format.hpp>

namespace ulnet::rails {
namespace {

constexpr std::size_t offset_count = 1 << 16, inbox_count = 64;
// The pattern comes first in a node's memory, and its inboxes or sinks after it.
constexpr std::size_t pattern_bytes = max_message_bytes + offset_count;

void write_pattern(std::span<std::byte> memory) {
  std::mt19937_64 random{2};
  for (std::size_t at = 0; at < pattern_bytes; at += sizeof(std::uint64_t)) {
    const std::uint64_t word = random();
    std::memcpy(&memory[at], &word, sizeof word);
  }
}

void check_slice(std::span<const std::byte> memory, std::size_t offset, std::size_t size,
                 const Fragment& got, const Event& event) {
  if (offset >= offset_count || event.size_bytes != size ||
      std::memcmp(&memory[offset], got.data, size) != 0) {
    give_up(
        fmt::format("wrong data in {} bytes between {} and {}", size, event.source, event.target));
  }
}

TimePoint clock_now() { return std::chrono::steady_clock::now(); }

std::uint64_t milliseconds(Duration duration) {
  return std::chrono::ceil<std::chrono::milliseconds>(duration).count();
}

}  // namespace

void give_up(std::string_view why) {
  fmt::print(stderr, "rails-node: {}\n", why);
  std::_Exit(1);
}

Server::Server(Worker& worker, std::span<std::byte> memory, std::size_t largest_bytes)
    : worker_(worker), memory_(memory), largest_bytes_(largest_bytes) {
  write_pattern(memory_);
  const Fragment pattern{memory_.data(), pattern_bytes};
  require(worker_.attach(
      {.portal = get_portal},
      {.fragments = {&pattern, 1}, .accept_get = true, .remote_offset = true, .handler = this}));
  for (std::size_t index = 0; index < inbox_count; ++index) offer(index);
}

std::size_t Server::memory_bytes(std::size_t largest_bytes) {
  return pattern_bytes + inbox_count * largest_bytes;
}

Fragment Server::inbox(std::size_t index) const {
  return {&memory_[pattern_bytes + index * largest_bytes_], largest_bytes_};
}

void Server::offer(std::size_t index) {
  const Fragment buffer = inbox(index);
  const auto attached = worker_.attach({.portal = put_portal}, {.fragments = {&buffer, 1},
                                                                .accept_put = true,
                                                                .threshold = 1,
                                                                .handler = this,
                                                                .user_data = index});
  if (attached.code() != Errc::shut_down) require(attached);
}

void Server::on_event(const Event& event) {
  if (event.type != EventType::put) return;
  if (event.status == Errc::ok) {
    check_slice(memory_, event.header_data, event.requested_bytes, inbox(event.user_data), event);
  }
  if (event.released) offer(event.user_data);
}

std::size_t Workload::largest_bytes() const {
  return *std::max_element(sizes.begin(), sizes.end());
}

Client::Client(Worker& worker, std::span<std::byte> memory, Workload workload)
    : worker_(worker), memory_(memory), workload_(std::move(workload)), slots_(workload_.window) {
  write_pattern(memory_);
  last_report_ = last_success_ = clock_now();
  for (std::size_t index = 0; index < slots_.size(); ++index) start(index);
}

std::size_t Client::memory_bytes(const Workload& workload) {
  return pattern_bytes + workload.window * workload.largest_bytes();
}

Fragment Client::sink(std::size_t index) const {
  return {&memory_[pattern_bytes + index * workload_.largest_bytes()], slots_[index].size};
}

void Client::start(std::size_t index) {
  Slot& slot = slots_[index];
  slot = {random_() % offset_count, workload_.sizes[random_() % workload_.sizes.size()],
          clock_now()};
  const bool put = random_() % 2 == 0;
  const Fragment fragment = put ? Fragment{&memory_[slot.offset], slot.size} : sink(index);
  const auto posted = put ? worker_.put({.target = workload_.target,
                                         .portal = put_portal,
                                         .fragments = {&fragment, 1},
                                         .header_data = slot.offset,
                                         .ack = true,
                                         .timeout = workload_.timeout,
                                         .handler = this,
                                         .user_data = index})
                          : worker_.get({.target = workload_.target,
                                         .portal = get_portal,
                                         .fragments = {&fragment, 1},
                                         .offset = static_cast<std::uint32_t>(slot.offset),
                                         .timeout = workload_.timeout,
                                         .handler = this,
                                         .user_data = index});
  if (posted.code() != Errc::shut_down) require(posted);
}

void Client::count_result(const Event& event) {
  const Slot& slot = slots_[event.user_data];
  const TimePoint now = clock_now();
  ++results_[event.status];
  slowest_ = std::max(slowest_, now - slot.started);
  if (event.status != Errc::ok) return;
  if (event.type == EventType::reply) {
    check_slice(memory_, slot.offset, slot.size, sink(event.user_data), event);
  }
  longest_gap_ = std::max(longest_gap_, now - std::exchange(last_success_, now));
  bytes_from_[event.source.nid] += slot.size;
  bytes_to_[event.target.nid] += slot.size;
}

void Client::on_event(const Event& event) {
  if (event.type != EventType::unlink) count_result(event);
  if (event.released) start(event.user_data);
}

Counters Client::take_figures() {
  Counters figures{{"ok", 0}, {"failed", 0}};
  for (const auto& [status, count] : std::exchange(results_, {})) {
    figures[status == Errc::ok ? "ok" : "failed"] += count;
    if (status != Errc::ok) figures[fmt::format("errno/{}", static_cast<int>(status))] = count;
  }
  for (const auto& [nid, bytes] : std::exchange(bytes_from_, {})) {
    figures[fmt::format("from/{}", nid)] = bytes;
  }
  for (const auto& [nid, bytes] : std::exchange(bytes_to_, {})) {
    figures[fmt::format("to/{}", nid)] = bytes;
  }
  figures["slowest_ms"] = milliseconds(std::exchange(slowest_, {}));
  figures["longest_gap_ms"] = milliseconds(std::exchange(longest_gap_, {}));
  figures["behind"] = std::count_if(slots_.begin(), slots_.end(),
                                    [&](const Slot& slot) { return slot.started < last_report_; });
  last_report_ = clock_now();
  return figures;
}

}  // namespace ulnet::rails
