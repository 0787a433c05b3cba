// What a process has made on a device. The kernel's commands make these; the transport runs them.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "tests/rig/device/adapter.hpp"
#include "tests/rig/device/event_pipe.hpp"
#include "tests/rig/device/keys.hpp"

namespace rig {

struct Context;
using CompletionChannel = EventPipe<ib_uverbs_comp_event_desc>;

// Destroying an object must report exactly the events that libibverbs has read for it.
struct EventSource {
  std::uint64_t user_handle = 0;
  unsigned async_events = 0;
};

struct CompletionQueue : EventSource {
  std::unique_ptr<CompletionRing> ring;
  std::shared_ptr<CompletionChannel> channel;
  bool ignores_overrun = false;
  bool failed = false;
  unsigned completion_events = 0;
  std::uint64_t entries_since_solicited = UINT32_MAX;
};

struct SharedQueue : EventSource {
  std::uint32_t domain = 0;
  ib_uverbs_query_srq_resp sizes{};
  std::unique_ptr<SharedRing> ring;
};

// How far the oldest request of a send queue has come.
struct Attempt {
  std::uint64_t ticket = 0;  // Not zero while an answer is awaited.
  std::optional<Clock::time_point> silent_since, unready_since;
  Clock::time_point next_try{};
};

struct QueuePair : EventSource {
  ibv_qp_state state() const { return attributes.qp_state; }
  Keys::User user() const { return {domain, number}; }
  DcRole dc_role() const { return rings->dc_role(); }

  Context* context = nullptr;
  std::uint32_t number = 0;
  ibv_qp_type type = IBV_QPT_RC;
  std::uint32_t domain = 0;
  ibv_qp_cap sizes{};
  bool signals_all = false;
  ibv_qp_attr attributes{};  // The two PSNs count messages here, not packets.
  CompletionQueue* send_completions = nullptr;
  CompletionQueue* receive_completions = nullptr;
  SharedQueue* shared = nullptr;
  std::unique_ptr<WorkRings> rings;
  std::deque<Posted> pending;
  Attempt attempt;
  bool has_received = false;
};

struct Context {
  void raise(ibv_event_type type, EventSource& source) {
    if (async.post({source.user_handle, type, 0})) ++source.async_events;
  }

  Adapter* adapter = nullptr;
  bool dead = false;  // The device has been removed since this was opened.
  std::unique_ptr<Vendor> vendor;
  EventPipe<ib_uverbs_async_event_desc> async;
  std::set<std::uint32_t> domains;
  std::map<std::uint32_t, std::uint32_t> address_handles;  // Each with its domain.
  Keys keys;
  std::map<std::uint32_t, CompletionQueue> completion_queues;
  std::map<std::uint32_t, SharedQueue> shared_queues;
  std::map<std::uint32_t, QueuePair> queue_pairs;  // By number, which is also the handle.
};

// By the descriptor that the process opened.
using Contexts = std::map<int, Context>;

}  // namespace rig
