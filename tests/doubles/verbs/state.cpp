#include "state.hpp"

#include <chrono>

namespace verbs_double {

void record_violation(std::string text) {
  constexpr size_t most_kept = 100;
  if (state->violations.size() < most_kept) state->violations.push_back(std::move(text));
}

void DataPathLock::enter(std::atomic<int>* callers) {
  callers_ = callers;
  const bool shared = callers != nullptr && callers->fetch_add(1, std::memory_order_relaxed) != 0;
  state_mutex.lock();
  holds_fabric = true;
  if (shared) violation("two threads are in one thread domain or single-threaded queue at once");
}

void DataPathLock::leave() {
  if (callers_ != nullptr) callers_->fetch_sub(1, std::memory_order_relaxed);
  holds_fabric = false;
  state_mutex.unlock();
}

bool is_running_here() { return holds_fabric; }

Pinned::~Pinned() { state->locked_bytes -= bytes_; }

bool Pinned::charge(size_t bytes) {
  if (state->locked_bytes + bytes > state->memlock_limit) return false;
  state->locked_bytes += bytes;
  bytes_ += bytes;
  return true;
}

int injected_error(const char* call) {
  if (state->counted_calls) ++(*state->counted_calls)[call];
  auto& failure = state->call_failure;
  if (!failure || failure->call != call || failure->successes-- != 0) return 0;
  const int error = failure->error;
  failure.reset();
  return error;
}

int busy(const char* call, const char* users) {
  violation("{}: still in use by {}", call, users);
  return EBUSY;
}

void await_acknowledgements(Lock& lock, const int& unacknowledged, const char* call) {
  constexpr std::chrono::seconds patience{10};
  if (!event_acknowledged.wait_for(lock, patience, [&] { return unacknowledged <= 0; })) {
    violation("{}: would block for good on {} unacknowledged events", call, unacknowledged);
  }
}

}  // namespace verbs_double
