#pragma once

#include "lnet/rpc/callback_gate.hpp"
#include "lnet/rpc/work_owner.hpp"

namespace ulnet::rpc {

// Takes the calls that end on one worker to the histograms, the list of slow calls and the tracer.
class CallMeter {
 public:
  CallMeter(WorkOwner& owner, Side side, const MonitorOptions& options, CallbackGate& gate)
      : options_(options),
        recorded_from_(options.trace ? Duration{} : options.slow_call),
        side_(side),
        node_state_(*owner.node_state),
        table_(node_state_.of_worker(owner.worker.index()).opcodes),
        gate_(gate) {}

  // Whether a call's time is worth a reading of the clock. Otherwise the turn's time will do.
  bool wants_exact_time() const { return options_.histograms || options_.trace; }

  // `describe` gives the CallRecord, which few calls need.
  template <class Describe>
  void add(std::uint32_t portal, std::uint32_t opcode, Duration time, Errc result,
           const Describe& describe) {
    if (options_.histograms) {
      const auto key = OpcodeTable::key(side_, portal, opcode);
      if (key != latest_key_) [[unlikely]] {
        latest_series_ = table_.find(key);
        latest_key_ = latest_series_ != nullptr ? key : OpcodeTable::Key{};
      }
      if (latest_series_ != nullptr) latest_series_->add(time, result != Errc::ok);
    }
    if (time < recorded_from_) [[likely]] {
      return;
    }
    CallRecord record = describe();
    record.result = result;
    if (time >= options_.slow_call) node_state_.add_slow_call(record);
    if (options_.trace) gate_.run([&] { options_.trace(record); });
  }

 private:
  const MonitorOptions& options_;
  const Duration recorded_from_;
  const Side side_;
  NodeState& node_state_;
  OpcodeTable& table_;
  CallbackGate& gate_;
  OpcodeTable::Key latest_key_{};  // No call has portal 0.
  OpcodeTable::Series* latest_series_ = nullptr;
};

}  // namespace ulnet::rpc
