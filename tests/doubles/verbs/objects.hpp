// The objects behind the C handles. Each derives from the struct that the caller sees.
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "event_queue.hpp"
#include "verbs_double.hpp"

namespace verbs_double {

struct Context;
struct Cq;
struct Qp;

// Storage for a queue, indexed by a position that only grows. It never allocates once sized.
template <typename T>
class Ring {
 public:
  void resize(size_t slots, size_t elements_per_slot = 1) {
    mask_ = std::bit_ceil(slots) - 1;
    stride_ = elements_per_slot;
    elements_ = std::make_unique_for_overwrite<T[]>((mask_ + 1) * stride_);
  }
  T* at(uint64_t position) const { return elements_.get() + (position & mask_) * stride_; }

 private:
  std::unique_ptr<T[]> elements_;
  size_t mask_ = 0;
  size_t stride_ = 1;
};

// Bytes charged to the locked-memory limit for as long as their owner lives.
class Pinned {
 public:
  Pinned() = default;
  ~Pinned();
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  bool charge(size_t bytes);

 private:
  size_t bytes_ = 0;
};

struct Td : ibv_td {
  int users = 0;
  std::atomic<int> callers = 0;
};

struct Pd : ibv_pd {
  Pd* protection = this;  // Differs for a parent domain.
  Td* thread_domain = nullptr;
  int users = 0;
};

struct Mr : ibv_mr {
  ~Mr();
  uint64_t iova = 0;
  std::byte* bytes = nullptr;  // Where the device finds `iova`.
  unsigned access = 0;
  int bound_windows = 0;
  std::span<std::byte> dmabuf_mapping;
  Pinned pinned;
};

struct Mw : ibv_mw {
  uint32_t device_key = 0;  // `rkey` is the caller's to keep up to date.
  Qp* bound_on = nullptr;
  Mr* region = nullptr;
  uint64_t address = 0;
  uint64_t length = 0;
  unsigned access = 0;
};

struct Key {
  Mr* region = nullptr;
  Mw* window = nullptr;
};

struct Adapter : ibv_device {
  Profile profile;
  int index = 0;
  std::vector<in_addr_t> addresses;
  std::vector<Key> keys{1};  // By the upper 24 bits. Never reused, so a stale key finds nothing.
  Context* cm_context = nullptr;
  bool present = true;
  bool port_up = true;
  std::vector<const Adapter*> parted;
  bool paused = false;
  bool completions_held = false;
  std::optional<unsigned> creations_before_failure;
  bool refuses_posts_after_error = false;
  Counters counters;

  Key find_key(uint32_t key) const { return (key >> 8) < keys.size() ? keys[key >> 8] : Key{}; }
  bool reachable() const { return present && port_up; }
  bool is_parted_from(const Adapter& other) const {
    return std::find(parted.begin(), parted.end(), &other) != parted.end();
  }
};

struct Context : verbs_context {
  Adapter* adapter = nullptr;
  bool owned_by_cm = false;
  bool dead = false;
  int users = 0;
  EventQueue<ibv_async_event> events;
};

struct Channel : ibv_comp_channel {
  EventQueue<Cq*> events;
};

struct Cqe {
  ibv_wc wc;
  Qp* sender;           // Set for a send completion, until the queue pair is destroyed.
  uint64_t retires_to;  // The send queue position that polling this entry frees up to.
};

struct Cq : ibv_cq_ex {
  enum class Armed { no, solicited, all };

  Ring<Cqe> entries;
  uint64_t produced = 0;
  uint64_t consumed = 0;
  uint64_t readable_fields = 0;
  Armed armed = Armed::no;
  bool failed = false;
  bool polling = false;
  ibv_wc current{};
  Pd* parent_domain = nullptr;
  std::vector<Qp*> queue_pairs;
  int unacknowledged = 0;
  Pinned pinned;
};

struct ReceiveQueue {
  struct Request {
    uint64_t wr_id;
    uint32_t entry_count;
  };
  Ring<Request> requests;
  Ring<ibv_sge> entries;
  uint32_t capacity = 0;
  uint32_t max_sge = 0;
  uint64_t posted = 0;
  uint64_t consumed = 0;
  bool starved = false;  // A sender waits for a buffer.

  void resize(uint32_t wrs, uint32_t sges) {
    capacity = wrs;
    max_sge = sges;
    requests.resize(wrs);
    entries.resize(wrs, sges);
  }
  std::span<const ibv_sge> entries_at(uint64_t position) const {
    return {entries.at(position), requests.at(position)->entry_count};
  }
};

struct Srq : ibv_srq {
  ReceiveQueue queue;
  uint32_t limit = 0;
  int users = 0;
  int unacknowledged = 0;
  Pinned pinned;
};

struct Wqe {
  uint64_t wr_id;
  ibv_wr_opcode opcode;
  ibv_wc_status status;
  uint32_t flags;
  uint32_t size_bytes;
  uint32_t entry_count;
  uint32_t key;  // To write through, to invalidate or to bind.
  uint64_t address;
  uint64_t fingerprint;  // Of a SEND's bytes when it was posted.
  uint32_t bind_old_key;
  uint32_t bind_region_key;
  uint32_t bind_access;

  bool is_inline() const { return (flags & IBV_SEND_INLINE) != 0; }
  bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_INV; }
};

struct Qp : ibv_qp_ex {
  Context* owner = nullptr;
  Adapter* adapter = nullptr;
  Pd* domain = nullptr;
  Cq* send_cq = nullptr;
  Cq* receive_cq = nullptr;
  Srq* srq = nullptr;
  ibv_qp_state state = IBV_QPS_RESET;  // The device's view; `qp_base.state` is the caller's.
  ibv_qp_attr attributes{};
  bool signal_all = false;
  std::optional<uint64_t> builder_operations;
  Qp* peer = nullptr;

  // retired <= reported <= executed <= posted
  Ring<Wqe> requests;
  Ring<ibv_sge> request_data;  // Gather entries, or inline bytes.
  uint64_t posted = 0;
  uint64_t executed = 0;
  uint64_t reported = 0;
  uint64_t retired = 0;
  uint32_t staged = 0;  // Written after `posted`, and awaiting the doorbell.
  bool waiting_for_buffer = false;
  ReceiveQueue receives;
  std::atomic<int> receive_callers = 0;

  struct Builder {
    bool open = false;
    bool awaits_data = false;
    int error = 0;
    ibv_send_wr request{};
  } builder;

  int bound_windows = 0;
  int unacknowledged = 0;
  Pinned pinned;

  std::span<const ibv_sge> entries_at(uint64_t position) const {
    return {request_data.at(position), requests.at(position)->entry_count};
  }
  std::byte* inline_bytes_at(uint64_t position) const {
    return reinterpret_cast<std::byte*>(request_data.at(position));
  }
};

struct CmEvent : rdma_cm_event {
  std::array<std::byte, 196> private_bytes{};
};

struct CmChannel : rdma_event_channel {
  EventQueue<std::unique_ptr<CmEvent>> events;
};

struct CmId : rdma_cm_id {
  enum class Phase {
    idle,
    bound,
    listening,
    address_resolved,
    route_resolved,
    connecting,
    responded,  // The accept has reached the initiator.
    requested,
    accepted,
    connected,
    disconnecting,  // Waits for the peer to answer.
    disconnected_by_peer,
    closed,
  };

  Phase phase = Phase::idle;
  Adapter* adapter = nullptr;
  CmId* peer = nullptr;
  bool holds_port = false;
  bool reuse_address = false;
  uint8_t ack_timeout = 19;
  uint8_t type_of_service = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry_count = 0;
  uint32_t remote_qp_number = 0;
  int unacknowledged = 0;
};

inline Context& unwrap(ibv_context* context) {
  return *static_cast<Context*>(verbs_get_ctx(context));
}
inline Pd& unwrap(ibv_pd* pd) { return *static_cast<Pd*>(pd); }
inline Srq& unwrap(ibv_srq* srq) { return *static_cast<Srq*>(srq); }
inline CmId& unwrap(rdma_cm_id* id) { return *static_cast<CmId*>(id); }
inline Cq& unwrap(ibv_cq_ex* cq) { return *static_cast<Cq*>(cq); }
inline Cq& unwrap(ibv_cq* cq) { return unwrap(reinterpret_cast<ibv_cq_ex*>(cq)); }
inline Qp& unwrap(ibv_qp_ex* qp) { return *static_cast<Qp*>(qp); }
inline Qp& unwrap(ibv_qp* qp) { return unwrap(reinterpret_cast<ibv_qp_ex*>(qp)); }

}  // namespace verbs_double
