// Checked PUTs and GETs between simulated hosts.
#pragma once

#include <deque>
#include <optional>

#include "tests/sim/cluster.hpp"
#include "tests/support/scattered.hpp"

namespace ulnet::sim {

struct Order {
  bool get = false;
  std::size_t size = 64;
  bool ack = true;
  bool at_most_once = false;
  Duration timeout = 0s;
  Duration attach_after = 0s;  // Above 0: a PUT to a lazy portal, whose buffer comes so late.
  Nid source{};
  bool allow_repeats = false;
  bool one_shot = false;           // The target's buffer takes one message.
  std::uint32_t pid = lustre_pid;  // The target's.
};

// One operation, and the buffer that waits for it at its target. Each side's memory is freed at
// its release, so that a sanitizer sees any later use, and is overwritten first, so that the data
// check does.
class Transfer {
 public:
  struct Side final : EventHandler {
    void on_event(const Event& event) override;

    Transfer* transfer = nullptr;
    test::Bytes room;
    std::optional<test::Scattered> memory;
    bool posted = false, released = false;
  };

  bool is_done() const { return result.has_value(); }
  Errc status() const { return result.value().status; }
  std::string describe() const;

  class Traffic* traffic = nullptr;
  std::uint64_t number = 0;
  Order order;
  Host *from = nullptr, *to = nullptr;
  Nid named;
  std::uint64_t match_bits = 0;
  Side initiator, target;
  OperationId operation{};
  BufferId buffer{};
  TimePoint started, ended;
  TimePoint given_up;  // Its deadline, or its cancel if that was sooner.
  bool reached_decoy = false;
  std::optional<Event> result;
  std::vector<Event> arrivals;
};

// It must outlive the nodes: call Cluster::stop_all() first, or let its destructor do so.
class Traffic {
 public:
  static constexpr std::uint32_t portal = 9, lazy_portal = 10;

  explicit Traffic(Cluster& cluster) : cluster_(cluster) {}
  ~Traffic() { cluster_.stop_all(); }

  // Every node that starts from now on also takes the messages that were meant for another node, or
  // for an earlier life of its own, so that they show.
  void post_decoys();

  Transfer& start(Host& from, Host& to, const Order& order = {}, std::size_t nid_index = 0);
  // Also waits for the result.
  Transfer& run(Host& from, Host& to, const Order& order = {}, std::size_t nid_index = 0);
  void cancel(Transfer& transfer);
  // Takes down the targets' buffers.
  void unlink_all();

  std::size_t unreleased_operations() const { return unreleased_operations_; }
  // Throws Violation for the first thing that went wrong in a handler.
  void verify() const;
  // Once everything should have ended.
  void verify_all_ended() const;
  // Of every event and its time.
  std::uint64_t fingerprint() const { return fingerprint_; }

  std::deque<Transfer> transfers;
  // For so long after a machine has given up an address, a new operation may still mean that
  // machine.
  Duration name_lag = 0s;
  bool gets_may_repeat = false;  // Kernel routers repeat even a GET that is sent at most once.
  std::function<void(std::string_view)> tell;  // Of each start and event, if it is set.

 private:
  friend struct Transfer::Side;

  struct Decoy final : EventHandler {
    Decoy(Traffic& traffic, Host& host) : traffic(traffic), host(host) {}
    void on_event(const Event& event) override { traffic.on_decoy_event(host, event); }

    Traffic& traffic;
    Host& host;
  };

  void attach_decoys(Host& host);
  void on_decoy_event(Host& host, const Event& event);
  void note_arrival(Transfer& transfer, const Event& event);
  void prepare(Transfer& transfer, Transfer::Side& side, bool has_data);
  void attach(Transfer& transfer);
  void on_event(Transfer& transfer, Transfer::Side& side, const Event& event);
  void on_result(Transfer& transfer, const Event& event);
  void on_arrival(Transfer& transfer, const Event& event);
  void require(bool holds, const char* check, const Transfer& transfer, std::string_view what);

  Cluster& cluster_;
  std::size_t unreleased_operations_ = 0;
  std::uint64_t fingerprint_ = 0;
  std::deque<Decoy> decoys_;
  test::Bytes decoy_source_;
  std::optional<Violation> violation_;
};

}  // namespace ulnet::sim
