// Nodes with the RDMA driver on a testbed, all driven by the test's own thread.
#pragma once

#include <catch2/catch.hpp>
#include <deque>
#include <mutex>

#include <ulnet/ulnet.hpp>

#include "raw_endpoint.hpp"
#include "testbed.hpp"
#include "tests/support/events.hpp"
#include "tests/support/scattered.hpp"

namespace verbs_test {

using ulnet::Errc;
using ulnet::Fragment;
using ulnet::test::pattern;
using Fragments = std::vector<Fragment>;
using Tunables = std::map<std::string, std::string>;

inline constexpr uint16_t service_port = 18987;
inline constexpr uint32_t test_portal = 9;

// The events of one operation or buffer.
struct Tracker final : ulnet::EventHandler {
  void on_event(const ulnet::Event& event) override;

  unsigned results = 0;
  unsigned releases = 0;
  ulnet::Event result;
};

class Station {
 public:
  Station(const std::string& address, unsigned workers);

  ulnet::Result<void> start(Tunables tunables);
  // Gives each worker a turn. Returns whether any found work.
  bool progress();
  ulnet::Node& node() { return *node_; }
  ulnet::Worker& worker() { return node_->worker(); }
  const ulnet::Nid& nid() const { return nid_; }

  // Kept until the station ends.
  std::span<std::byte> pool_memory(size_t size);
  std::span<std::byte> application_memory(size_t size);
  std::span<std::byte> unregistered_memory(size_t size);

  // A counter of the driver, less its value at the last mark().
  uint64_t counted(const std::string& name) const;
  void mark() { marked_ = interface().counters; }
  std::string property(const std::string& name) const { return interface().properties.at(name); }
  size_t number(const std::string& name) const { return std::stoul(property(name)); }
  std::string log() const;

  bool stands_still = false;  // If so, progress() gives no turns.

 private:
  ulnet::InterfaceStatistics interface() const { return node_->statistics().interfaces.at(1); }

  ulnet::Nid nid_;
  ulnet::Counters marked_;
  mutable std::mutex log_mutex_;
  std::string log_;
  std::deque<Bytes> heap_;
  std::unique_ptr<ulnet::Node> node_;
  std::vector<ulnet::RegisteredMemory> registered_;
};

// A NID, or one process on it.
struct Target : ulnet::ProcessId {
  Target(const ulnet::Nid& node) : ProcessId{node} {}
  Target(const ProcessId& process) : ProcessId{process} {}
};

enum class Verb { put, get };

class Rig {
 public:
  explicit Rig(const std::string& profile) : bed(profile) {}

  // Each on the testbed's next address, unless one is named.
  Station& add(const Tunables& tunables = {}) { return add_at(stations_.size(), tunables); }
  Station& add_at(size_t address_index, const Tunables& tunables = {});
  Station& add_unstarted(size_t address_index) { return add_unstarted(bed.address(address_index)); }
  Station& add_unstarted(const std::string& address, unsigned workers = 1) {
    return stations_.emplace_back(address, workers);
  }
  void end_first_station() { stations_.pop_front(); }
  void end_stations() { stations_.clear(); }

  void turn();
  void until(const std::string& what, const std::function<bool()>& done);
  // Turns until nothing has happened for a while.
  void settle();
  // Waits for the release, checks that there was one result, and returns its status.
  Errc finish(Tracker& tracker);

  // A buffer for so many messages, at offsets that they choose.
  Tracker& attach(Station& at, uint64_t match_bits, const Fragments& memory, int threshold = 1);
  Tracker& put(Station& from, const Target& to, uint64_t match_bits, const Fragments& data,
               bool ack = true);
  Tracker& get(Station& from, const Target& to, uint64_t match_bits, const Fragments& sink);

  // Moves a fresh pattern from `source` to `sink`, by the source's PUT or the sink's GET, and
  // checks it.
  void move(Verb verb, Station& source, const Fragments& data, Station& sink,
            const Fragments& room);
  // Exchanges a message each way, then marks both stations' counters.
  void connect(Station& initiator, Station& acceptor);
  // Sends PUTs until one is acknowledged.
  void await_recovery(Station& from, Station& to);

  Testbed bed;
  ulnet::Duration timeout = std::chrono::seconds{50};

 private:
  uint64_t next_match_bits_ = 1 << 20;
  std::deque<Tracker> trackers_;
  std::deque<Station> stations_;
};

// The usual cast: two connected stations.
struct Duo : Rig {
  explicit Duo(const std::string& profile, const Tunables& both = {}) : Duo(profile, both, both) {}
  Duo(const std::string& profile, const Tunables& of_a, const Tunables& of_b)
      : Rig(profile), a(add(of_a)), b(add(of_b)) {
    connect(a, b);
  }

  Station& a;
  Station& b;
};

inline Fragments whole(std::span<std::byte> memory) { return {{memory.data(), memory.size()}}; }
// `size` bytes in `count` fragments, with `gap` bytes between them.
Fragments scatter(std::span<std::byte> memory, size_t size, size_t count, size_t gap = 13);
Bytes contents(const Fragments& fragments);
void fill(const Fragments& fragments, uint64_t seed);

}  // namespace verbs_test
