// Two real nodes on one thread, on the first two devices of the provider rig.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <ulnet/ulnet.hpp>

#include "tests/rig/rig.hpp"

namespace rdma_bench {

using Tunables = std::map<std::string, std::string>;

struct Workload {
  std::size_t size_bytes = 8;
  std::size_t fragments = 1;
  bool cold = false;  // Each payload comes from a page that has left the caches.
  // Off, the receiver keeps no payload, so that its copies do not evict the sender's data.
  bool delivers = false;
};

// Nanoseconds for each message.
struct Cost {
  double send = 0;     // Posting it, and handling its completion and the credits that return.
  double deliver = 0;  // From the poll to the event, with reposting and returning credits.
};

class Loop {
 public:
  static constexpr unsigned batch = 32;

  // Without `cold_bytes`, only hot workloads can run.
  Loop(const Tunables& tunables, std::size_t cold_bytes);
  ~Loop();

  // "auto", "inline", "chain" or "copy".
  void set_path(const std::string& path);
  // Whether the driver sends this workload by the path that is set.
  bool takes_path(const Workload& workload, const std::string& path);
  // PUTs without ACK, `batch` in each turn. The device's work lies outside the time taken.
  // Gives the median batch, which leaves out the time that other processes had the core.
  Cost run(const Workload& workload, unsigned batches);

  const rig::Device& sender_device() const { return sender_device_; }
  // One of the counters of the sender's driver.
  std::uint64_t sender_count(const std::string& name) const;
  // Throws if a message failed or the rig saw a misuse.
  void verify();

 private:
  struct Tally final : ulnet::EventHandler {
    void on_event(const ulnet::Event& event) override {
      ++events;
      failures += event.status != ulnet::Errc::ok ? 1 : 0;
    }
    std::uint64_t events = 0;
    std::uint64_t failures = 0;
  };

  void connect();
  void choose_payloads(const Workload& workload);
  // The instruction counts find these two by name.
  [[gnu::noinline]] void sender_posts(const Workload& workload);
  [[gnu::noinline]] void sender_turn();

  rig::Device sender_device_;
  Tally sent_;
  Tally received_;
  std::unique_ptr<ulnet::Node> sender_;
  std::unique_ptr<ulnet::Node> receiver_;
  ulnet::Worker* sending_worker_ = nullptr;
  ulnet::Worker* receiving_worker_ = nullptr;
  ulnet::RegisteredMemory source_;
  ulnet::RegisteredMemory sink_;
  ulnet::PutRequest request_;
  std::vector<ulnet::Fragment> fragments_;
  std::size_t next_cold_slot_ = 0;
};

}  // namespace rdma_bench
