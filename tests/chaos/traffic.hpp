// The two ends of the checked traffic. A Target or Initiator belongs to one worker's thread.
#pragma once

#include <deque>
#include <mutex>

#include <ulnet/rpc.hpp>

#include "tests/chaos/canvas.hpp"

namespace ulnet::chaos {

inline constexpr std::uint32_t put_portal = 8, get_portal = 9, rpc_portal = 10;
inline constexpr std::uint32_t read_opcode = 1, write_opcode = 2;

struct Site {
  Board& board;
  std::size_t index;
  Node& node;
  Duration longest_timeout;
  Duration tick_period;  // The least time between two ticks of one initiator.
  bool plants_bugs;      // To prove that the checks can fail.

  NodeRecord& record() const { return board.nodes[index]; }
};

// A request's match bits tell its target what to expect. A PUT's header data is its serial.
struct Label {
  std::uint8_t size_class, initiator, target, at_most_once;
  std::uint32_t size_bytes;
};

// The body of a call.
struct Order {
  Label label;
  std::uint64_t serial;
};

// Reads or writes the bulk of each call, on any worker.
class BulkServer {
 public:
  BulkServer(const Site& site, std::uint64_t seed);
  // Once the node has stopped.
  void audit();

 private:
  struct Room {
    Canvas canvas;
    std::size_t size_class;
    bool is_taken = false;
    std::span<const Fragment> fragments{};
    std::optional<rpc::Request> request{};
  };

  struct Run {
    std::uint64_t serial = 0;
    TimePoint time{};
  };

  bool is_forbidden_copy(const Order& order, bool is_marked);
  Room* take_room(std::size_t size_bytes);
  void serve(rpc::Request request);
  void finish(Room& room, Bytes expected, Errc status);

  Site site_;
  std::mutex mutex_;
  Random random_;
  std::deque<Room> rooms_;
  std::array<std::array<Run, 1024>, max_nodes> runs_;  // By initiator, and then serial.
  std::unique_ptr<rpc::Service> service_;
};

// Keeps buffers posted, and checks what comes into them.
class Target final : public EventHandler {
 public:
  Target(const Site& site, Worker& worker, std::uint64_t seed);
  void on_event(const Event& event) override;
  // Once the node has stopped.
  void audit();

 private:
  struct Buffer {
    Canvas canvas;
    bool is_source;  // For GETs.
    std::size_t size_class;
    std::size_t size_bytes = 0, dirty_bytes = 0;
    bool attached = false;
  };

  void offer(std::size_t index);
  bool is_for_this_node(const Event& event);
  void check_put(Buffer& buffer, const Event& event);
  void count_arrival(const Event& event);

  Site site_;
  Worker& worker_;
  Random random_;
  std::deque<Buffer> buffers_;
};

// Starts operations, and keeps the ledger of how they end.
class Initiator final : public EventHandler {
 public:
  Initiator(const Site& site, unsigned worker, std::uint64_t seed);
  // Each call must come in a turn of its own. Lateness is counted in these, so that a process
  // which was frozen or starved is not blamed for it.
  void tick();
  void on_event(const Event& event) override;
  // Once the node has stopped.
  void audit();

 private:
  struct Entry {
    std::uint64_t serial = 0;  // 0 while the slot is free.
    OperationId id{};
    std::function<void()> cancel_call{};  // Set for an RPC.
    EventType result_type{};
    std::size_t size_bytes = 0;
    Duration timeout{};
    TimePoint deadline{};
    unsigned age_ticks = 0, overdue_ticks = 0, unreleased_ticks = 0;
    bool meant_to_fail = false;
    bool may_fail_with_its_path = false;
    Duration allowed{};  // Above 0 if it started under a promise.
    bool has_result = false;
  };
  struct Slot {
    Canvas canvas;
    std::size_t target, size_class;
    Entry entry{};
    Order order{};
  };

  void start_one();
  Duration take_promise();
  void check_promise(const Slot& slot, Errc status);
  Result<OperationId> post(Slot& slot, std::uint64_t user_data);
  void call(Slot& slot, std::span<const Fragment> bulk, std::uint64_t user_data);
  void watch(Slot& slot, TimePoint now);
  void take(const Event& event);
  void check_result(Slot& slot, const Event& event);
  void report(Violation kind, const Slot& slot, std::string_view remark = {}) const;

  Site site_;
  Worker& worker_;
  Random random_;
  std::deque<Slot> slots_;
  std::unique_ptr<rpc::Client> client_;
};

}  // namespace ulnet::chaos
