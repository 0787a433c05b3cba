// Checked PUTs and GETs between two nodes. Every payload is a slice of one pattern that both know.
#pragma once

#include <random>
#include <vector>

#include <ulnet/ulnet.hpp>

namespace ulnet::rails {

inline constexpr std::uint32_t put_portal = 8, get_portal = 9;

// Answers the load, and ends the process if a PUT brings wrong data. Like Client, it belongs to
// worker 0's thread.
class Server final : public EventHandler {
 public:
  Server(Worker& worker, std::span<std::byte> memory, std::size_t largest_bytes);
  static std::size_t memory_bytes(std::size_t largest_bytes);

  void on_event(const Event& event) override;

 private:
  Fragment inbox(std::size_t index) const;
  void offer(std::size_t index);

  Worker& worker_;
  std::span<std::byte> memory_;
  std::size_t largest_bytes_;
};

struct Workload {
  ProcessId target;
  std::vector<std::size_t> sizes{64, 2048, 65536};
  std::size_t window = 32;
  Duration timeout{};

  std::size_t largest_bytes() const;
};

// Keeps a window of operations in flight, and ends the process if a GET brings wrong data.
class Client final : public EventHandler {
 public:
  Client(Worker& worker, std::span<std::byte> memory, Workload workload);
  static std::size_t memory_bytes(const Workload& workload);

  // What happened since the last call.
  Counters take_figures();
  void on_event(const Event& event) override;

 private:
  struct Slot {
    std::size_t offset = 0, size = 0;
    TimePoint started;
  };

  Fragment sink(std::size_t index) const;
  void start(std::size_t index);
  void count_result(const Event& event);

  Worker& worker_;
  std::span<std::byte> memory_;
  Workload workload_;
  std::vector<Slot> slots_;
  std::mt19937_64 random_{1};
  TimePoint last_report_, last_success_;
  Duration slowest_{}, longest_gap_{};
  std::map<Nid, std::uint64_t> bytes_from_, bytes_to_;
  std::map<Errc, std::uint64_t> results_;
};

[[noreturn]] void give_up(std::string_view why);

template <class T>
void require(const Result<T>& result) {
  if (!result) give_up(result.error().message());
}

}  // namespace ulnet::rails
