// The load generator: one client's units, their pace, and what they achieved.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <ulnet/support/queue.hpp>

#include "selftest/load/unit.hpp"
#include "selftest/rpc/owned_call.hpp"

namespace ulnet::selftest {

// What only an lst console asks for.
struct LstTerms {
  std::uint32_t features = lst::known_features;
  std::uint64_t loops = ~std::uint64_t{0};  // For each unit.
  bool stop_on_bad_data = false;
};

// A new load opens its targets and warms up. Each phase ends with nothing in flight, so a meter
// around start() and `done` sees whole operations only. A unit ends at its first failure.
class Load final : UnitOwner {
 public:
  static Result<std::unique_ptr<Load>> make(Context& context, const Workload& workload,
                                            std::span<const ProcessId> servers,
                                            const LstTerms& terms = {});

  // When ready or done. Counts add up over runs.
  void start();
  // Issues nothing more. What is in flight finishes, or with `abort` is given up uncounted.
  void end_run(bool abort = false);

  control::JobStatus status() const;
  control::LoadReport report() const;
  std::size_t active_units() const { return in_flight_; }
  const Workload& workload() const { return workload_; }

  void stop();
  bool idle() const;

 private:
  enum class Phase : std::uint8_t { opening, warming, ready, running, tallying, done };

  // The traffic to one server.
  struct Flow {
    ProcessId server;
    std::uint64_t target_id = 0;  // 0 if the test needs no target.
    control::FlowReport report{};
    std::uint64_t sent = 0;  // Warm-up included, as in the server's tally.
    std::size_t in_flight = 0;
    bool failed = false;
    std::uint64_t progress_seen = 0;  // By the watchdog, and when.
    TimePoint progress_time{};
    std::uint64_t tallied = 0;
    std::vector<std::unique_ptr<OwnedCall>> calls{};
  };

  Load(Context& context, const Workload& workload, const LstTerms& terms);
  Result<void> make_units(std::span<const ProcessId> servers);

  void begin_phase(Phase phase);
  void issue(Unit& unit, TimePoint due);
  void issue_due(TimePoint now);
  void on_operation_done(Unit& unit, Errc status, std::string_view bad_data) override;
  void on_checkpoint(TimePoint now);
  void on_watchdog(TimePoint now);
  void advance();
  static void record_error(Flow& flow, std::string_view text, std::uint64_t count = 1);
  void give_up(Flow& flow, std::string_view why);

  using ReplyHandler = void (Load::*)(Flow&, const Result<std::string>&);
  void ask(Flow& flow, control::Verb verb, std::string argument, ReplyHandler on_reply);
  void on_target_opened(Flow& flow, const Result<std::string>& reply);
  void on_tally(Flow& flow, const Result<std::string>& reply);
  bool asking() const;

  Context& context_;
  MemoryBudget::Charge charge_{nullptr, {}};
  Workload workload_;
  LstTerms terms_;
  bool timed_;  // Whether operations have a latency.
  Checker checker_;
  std::vector<Buffer> buffers_;
  RegisteredMemory messages_;
  std::vector<Flow> flows_;
  std::vector<std::unique_ptr<Unit>> units_;

  Phase phase_ = Phase::opening;
  bool issuing_ = false;
  bool aborted_ = false;
  bool stopped_ = false;
  std::size_t in_flight_ = 0;
  Queue<Unit> waiting_;  // For their turn at a fixed rate.
  std::uint64_t issued_ = 0;
  TimePoint started_{};
  Duration elapsed_{};
  std::uint64_t cpu_at_start_ns_ = 0;
  std::uint64_t latency_sum_ns_ = 0;
  Histogram latency_;
  std::vector<control::Checkpoint> checkpoints_;

  TaskTimer pace_timer_{[this] { issue_due(context_.worker.now()); }};
  TaskTimer checkpoint_timer_{[this] { on_checkpoint(context_.worker.now()); }};
  TaskTimer watchdog_{[this] { on_watchdog(context_.worker.now()); }};
};

}  // namespace ulnet::selftest
