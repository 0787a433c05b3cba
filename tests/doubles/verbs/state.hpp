// The fabric's state, and what the parts of the double ask of each other. Unless it takes a lock
// as an argument or says otherwise, each function here expects the fabric's lock to be held.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "objects.hpp"

namespace verbs_double {

template <typename T>
using Table = std::vector<std::unique_ptr<T>>;

struct CallFailure {
  std::string call;
  unsigned successes = 0;
  int error = 0;
};

struct State {
  std::optional<std::map<std::string, unsigned>> counted_calls;
  std::optional<CallFailure> call_failure;
  size_t memlock_limit = std::numeric_limits<size_t>::max();
  size_t locked_bytes = 0;
  bool privileged = true;
  uint32_t next_qp_number = 17;
  uint16_t next_port = 32768;
  std::vector<std::string> violations;

  Table<Adapter> adapters;
  Table<Context> contexts;
  Table<Td> thread_domains;
  Table<Pd> domains;
  Table<Mr> regions;
  Table<Mw> windows;
  Table<Channel> channels;
  Table<Cq> completion_queues;
  Table<Srq> shared_queues;
  Table<Qp> queue_pairs;
  Table<CmChannel> cm_channels;
  Table<CmId> cm_ids;
  Table<CmEvent> cm_events;  // Handed out and not yet acknowledged.
};

inline State* state = nullptr;
inline std::mutex state_mutex;
inline std::condition_variable event_acknowledged;
inline std::atomic<bool> instant_mode = false;

inline bool instant() { return instant_mode.load(std::memory_order_relaxed); }

inline thread_local bool holds_fabric = false;

struct Lock : std::unique_lock<std::mutex> {
  Lock() : unique_lock(state_mutex) { holds_fabric = true; }
  ~Lock() { holds_fabric = false; }
};
inline Lock lock_fabric() { return {}; }

void record_violation(std::string text);

template <typename... Args>
[[gnu::cold, gnu::noinline]] void violation(fmt::format_string<Args...> format, Args&&... args) {
  record_violation(fmt::format(format, std::forward<Args>(args)...));
}

// The lock of posts and polls, which instant mode goes without. `callers` belongs to an object
// that was promised one thread at a time.
class DataPathLock {
 public:
  explicit DataPathLock(std::atomic<int>* callers = nullptr) : locked_(!instant()) {
    if (locked_) [[unlikely]]
      enter(callers);
  }
  explicit DataPathLock(Qp& qp) : locked_(!instant()) {
    if (locked_) [[unlikely]] {
      Td* thread_domain = qp.domain->thread_domain;
      enter(thread_domain != nullptr ? &thread_domain->callers : nullptr);
    }
  }
  ~DataPathLock() {
    if (locked_) [[unlikely]]
      leave();
  }
  DataPathLock(const DataPathLock&) = delete;
  DataPathLock& operator=(const DataPathLock&) = delete;

 private:
  void enter(std::atomic<int>* callers);
  void leave();

  bool locked_;
  std::atomic<int>* callers_ = nullptr;
};

template <typename T>
T& adopt(Table<T>& table, std::unique_ptr<T> object) {
  return *table.emplace_back(std::move(object));
}

template <typename T>
void destroy(Table<T>& table, const T& object) {
  std::erase_if(table, [&](const auto& owned) { return owned.get() == &object; });
}

// Whether `object` still exists; if not, that is a violation by `call`.
template <typename T>
bool is_live(const Table<T>& table, const T* object, const char* call) {
  const bool found = std::any_of(table.begin(), table.end(),
                                 [&](const auto& owned) { return owned.get() == object; });
  if (!found) violation("{}: the object does not exist", call);
  return found;
}

inline std::nullptr_t null_with(int error) {
  errno = error;
  return nullptr;
}

inline int minus_one_with(int error) {
  errno = error;
  return -1;
}

// Zero, or the error with which the test wants this call to fail.
int injected_error(const char* call = __builtin_FUNCTION());

// Records that `call` was given an object that others still use, and returns EBUSY.
int busy(const char* call, const char* users);
// rdma-core blocks a destroy call until the object's events are acknowledged.
void await_acknowledgements(Lock& lock, const int& unacknowledged, const char* call);

// context.cpp
Context& open_context(Adapter& adapter);
// Zero, or why the context cannot make an object now.
int creation_error(Context& context, const char* call = __builtin_FUNCTION());
// What a destroy call returns once it has freed its object.
inline int destroyed(const Context& context, const char* call = __builtin_FUNCTION()) {
  return context.dead ? EIO : injected_error(call);
}
void raise_event(Qp& qp, ibv_event_type type);
void raise_event(Cq& cq, ibv_event_type type);
void raise_event(Srq& srq, ibv_event_type type);
void drop_events(Context& context, const void* element);

// memory.cpp
void install_memory_operations(Context& context);
// The device's view of a gather entry, or null if the key does not cover it with that access.
std::byte* translate(const Pd& domain, const ibv_sge& entry, unsigned access);
std::byte* translate_remote_write(const Qp& target, uint32_t key, uint64_t address, uint32_t size);
// Both return null, or why the device refuses.
const char* bind_window(Qp& qp, const Wqe& request);
const char* invalidate_window(Qp& qp, uint32_t key);

// completion_queue.cpp
void install_completion_operations(Context& context);
// The entry to fill, or null if the queue has overrun.
Cqe* produce_completion(Cq& cq, bool solicited);
void fail_completion_queue(Cq& cq);

// queue_pair.cpp
void install_queue_pair_operations(Context& context);
ibv_qp* create_queue_pair(Context& context, ibv_qp_init_attr_ex& request);
int modify_queue_pair(Qp& qp, const ibv_qp_attr& attributes, int mask);
inline ibv_qp_init_attr_ex extend(const ibv_qp_init_attr& request, ibv_pd* pd) {
  ibv_qp_init_attr_ex extended{};
  std::memcpy(&extended, &request, offsetof(ibv_qp_init_attr_ex, comp_mask));
  extended.comp_mask = IBV_QP_INIT_ATTR_PD;
  extended.pd = pd;
  return extended;
}

// send_queue.cpp
void install_send_operations(Context& context);
void install_builders(Qp& qp);
void install_instant_builders(Qp& qp);
// At the post; in instant mode when the request executes.
void count_request(Counters& counters, const Wqe& wqe);
// Frees the send queue's slots before `position`, whose completion has been polled.
void retire_sends(Qp& qp, uint64_t position, bool succeeded);

// receive_queue.cpp
void install_receive_operations(Context& context);

// engine.cpp
void execute_sends(Qp& qp);
void report_sends(Qp& qp);
// Executes unless paused. The device does so only when someone could notice that it has not.
void advance(Qp& qp);
void advance_if_awaited(Qp& qp);
void advance_all_awaited();
void enter_error_state(Qp& qp);
void flush_receives(Qp& qp);

// cm_events.cpp
CmEvent& post_cm_event(CmId& id, rdma_cm_event_type type, int status = 0);
// cm_connection.cpp
void establish(CmId& initiator);
int move_attached_queue_pair(CmId& id, ibv_qp_state target);
// Tells the other side that `id` is gone.
void abandon_peer(CmId& id);
// cm_address.cpp
Adapter* find_adapter(in_addr_t address);
void attach_to_adapter(CmId& id, Adapter& adapter);

}  // namespace verbs_double
