// What stands between a request's header and its buffer: the sender's share of this node, the
// question whom it is meant for, and whether it is a copy. Each may make the request wait.
#include <algorithm>

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

// Requests from one peer that are not done with, mostly because their responses are queued. The
// more a worker has from all peers, the fewer it takes from one.
constexpr std::uint32_t sure_arrivals_per_link = 32;
std::uint32_t max_arrivals_per_link(std::uint32_t arrivals) {
  return std::max(sure_arrivals_per_link, 65536U >> std::min(arrivals / 20000, 16U));
}
// A driver stops reading a connection at its first held message, or soon after.
constexpr std::uint32_t max_held_back_per_link = 4096;
// A peer that takes none of its responses for so long is no longer waited for.
constexpr std::chrono::seconds unread_patience{3};

// A sender makes a copy only after it has given up the original's connection. A router may still
// be delivering the original, though.
constexpr std::chrono::milliseconds direct_original_patience{100};
constexpr std::chrono::seconds routed_original_patience{2};
// Longer than a sender takes to find that a rail or a route is silent.
constexpr std::chrono::seconds direct_parking_time{3}, routed_parking_time{6};

bool is_same_request(const wire::Handle& one, const wire::Handle& other) {
  return one.object_cookie == other.object_cookie && wire::stream_of(one) == wire::stream_of(other);
}

}  // namespace

bool Worker::has_room_for_more(const Link& arrival) const {
  const std::uint32_t in_progress = arrival.arrivals_in_progress - arrival.held_back_count;
  return in_progress <= sure_arrivals_per_link || arrival.remote == nullptr ||
         in_progress <= max_arrivals_per_link(messages_.in_use());
}

lnd::Verdict::Kind Worker::hold_back(Message& request) {
  Link& arrival = *request.arrival;
  if (arrival.held_back_count == 0 && !arrival.overruns) arrival.last_relief = now();
  if (arrival.overruns || arrival.held_back_count == max_held_back_per_link) {
    count_drop(request.header, arrival, DropCause::unread_responses);
    return lnd::Verdict::drop;
  }
  ++arrival.held_back_count;
  arrival.held_back.push_back(request);
  request.role = Role::held_back;
  request.held = true;
  wait_deadlines_.arm(request, now() + unread_patience);
  return lnd::Verdict::hold;
}

void Worker::end_hold_back(Message& request) {
  request.wait_hook.unlink();
  --request.arrival->held_back_count;
  wait_deadlines_.disarm(request);
}

void Worker::relieve(Link& arrival) {
  arrival.last_relief = now();
  arrival.overruns = false;
  if (arrival.held_back.empty()) return;
  Message& next = arrival.held_back.front();
  end_hold_back(next);
  enqueue(next, Stage::resume);
}

bool Worker::is_addressee(const wire::Handle& handle) const {
  const std::uint64_t tag = handle.node_cookie & wire::handle_bit::addressee;
  if (tag == 0) return true;
  if (wire::has_any(handle, wire::handle_bit::for_instance)) {
    return tag == wire::addressee_tag(node_.instance);
  }
  return std::any_of(interfaces_.begin(), interfaces_.end(),
                     [&](const LocalNi* local) { return local->addressee_tag == tag; });
}

lnd::Verdict::Kind Worker::answer_only(Message& request, std::uint32_t answer) {
  request.role = Role::answered;
  request.answer = answer;
  request.incoming() = {};
  if (!request.direct_get) return lnd::Verdict::place;
  return lnd::Verdict::drop;  // An empty reply would be a success.
}

// Nothing: the request goes on to be matched.
std::optional<lnd::Verdict::Kind> Worker::screen(Message& request) {
  const wire::Header& header = request.header;
  if (!is_addressee(header.handle)) [[unlikely]] {
    count_drop(header, *request.arrival, DropCause::wrong_node);
    wire::set_time_in_refusal(request.header, now() - node_.started);
    return answer_only(request, static_cast<std::uint32_t>(wire::Refusal::wrong_node));
  }
  if (!wire::has_any(header.handle, wire::handle_bit::numbered)) return std::nullopt;
  switch (node_.ledger.begin(request, now())) {
    case PutLedger::Admission::original:
      return std::nullopt;
    case PutLedger::Admission::successor:
      return lnd::Verdict::place;
    case PutLedger::Admission::copy:
      ++counters_.copies;
      if (!wire::wants_ack(header.handle) || request.answer == PutLedger::kept_without_ack) {
        return answer_only(request, Message::no_answer);
      }
      return answer_only(request, std::min(request.answer, header.payload_bytes));
    case PutLedger::Admission::waits:
      request.role = Role::copy;
      wait_deadlines_.arm(request, now() + direct_original_patience);
      return lnd::Verdict::hold;
    case PutLedger::Admission::cannot_wait:
      count_drop(header, *request.arrival, DropCause::no_match);
      return lnd::Verdict::drop;
    case PutLedger::Admission::no_memory:
      break;
  }
  count_drop(header, *request.arrival, DropCause::no_room);
  return lnd::Verdict::drop;
}

// Behind a router nothing shows that an address has changed hands. So if a buffer would have taken
// the request from another node, its source is asked who it is now.
bool Worker::doubts_sender(const Message& request, const PeerView& source) {
  const wire::Header& header = request.header;
  if (header.source == request.arrival->next_hop || header.source.pid != lustre_pid ||
      source.ni == nullptr)
    return false;
  for (unsigned worker = 0; worker < outboxes_.size(); ++worker) {
    if (!node_.portals.table(worker).awaits_other_sender(header, *source.nids)) continue;
    const std::lock_guard lock{node_.network.mutex};
    if (source.ni->peer && source.ni->evidence_waiters.empty()) {
      node_.discovery.request_evidence(*source.ni, [](Errc /*status*/) {});
    }
    return true;
  }
  return false;
}

void Worker::leave_ledger(Message& put, std::optional<std::uint32_t> kept) {
  if (put.stream != nullptr) send_home(node_.ledger.end(put, kept, now()));
}

bool Worker::uses_up_buffer(const Message& request) {
  return node_.portals.table(SlotId::worker(request.buffer->id))
      .is_used_up_by_messages(*request.buffer);
}

// A copy of a GET can be served like any other GET, unless its original has used the buffer up.
void Worker::review_numbered_get(Message& get) {
  if (uses_up_buffer(get)) return;
  leave_ledger(get, std::nullopt);
  get.header.handle.node_cookie &= ~wire::handle_bit::numbered;
}

// A PUT that broke off, or a GET whose REPLY may be lost, keeps its place in a buffer that it has
// used up. Its copy would otherwise find none.
bool Worker::parks(Message& request) {
  if (request.stream == nullptr || request.outcome.status == Errc::cancelled ||
      request.outcome.status == Errc::bad_address || node_.is_stopping() ||
      !uses_up_buffer(request)) {
    return false;
  }
  auto copies = node_.ledger.park(request);
  if (!copies) return false;
  const wire::Header& header = request.header;
  const ProcessId& initiator =
      header.type == MessageType::reply ? header.destination : header.source;
  request.role = Role::parked;
  wait_deadlines_.arm(
      request,
      now() + (initiator == request.arrival->next_hop ? direct_parking_time : routed_parking_time));
  send_home(std::move(*copies));
  return true;
}

void Worker::take_receipt(const wire::Handle& handle) {
  Message* get = node_.ledger.take_receipt(handle);
  if (get == nullptr) return;
  Worker& owner = *node_.workers[get->home];
  const auto end_parking = [&owner, get, handle] {
    if (get->role != Role::parked || !is_same_request(get->header.handle, handle)) return;
    get->outcome.status = Errc::ok;
    owner.wait_deadlines_.disarm(*get);
    owner.wait_deadlines_.arm(*get, owner.now());
  };
  &owner == this ? end_parking() : owner.post_task(end_parking);
}

// The original's connection is probably dead, which its driver may take long to find out.
void Worker::hurry_original_of(Message& copy) {
  Message* original = node_.ledger.original_of(copy);
  if (original == nullptr) return;
  const bool is_second_try = copy.resends++ != 0;
  wait_deadlines_.arm(copy, now() + routed_original_patience);
  Worker& owner = *node_.workers[original->home];
  owner.post_task([&owner, original, is_second_try, handle = copy.header.handle] {
    const wire::Header& header = original->header;
    const bool replying = original->transmitter.load(std::memory_order_relaxed) == owner.index();
    if (!(original->receiving || replying) || !is_same_request(header.handle, handle)) return;
    const ProcessId& initiator = replying ? header.destination : header.source;
    if (is_second_try || initiator == original->arrival->next_hop) {
      owner.disconnect(replying ? *original->link : *original->arrival);
    }
  });
}

void Worker::wait_due(Message& message) {
  if (message.role == Role::copy) return hurry_original_of(message);
  if (message.role == Role::parked) {
    message.role = Role::request;
    if (!node_.ledger.unpark(message)) return recycle(message);
    return pass_to<Stage::event>(SlotId::worker(message.buffer->id), message);
  }
  Link& arrival = *message.arrival;
  if (const TimePoint due = arrival.last_relief + unread_patience; due > now()) {
    return wait_deadlines_.arm(message, due);
  }
  arrival.overruns = true;
  end_hold_back(message);
  discard(message, DropCause::unread_responses);
  enqueue(message, Stage::resume);
}

// False if the wait is over already, and the message is on its way to being resumed.
bool Worker::stop_waiting(Message& message) {
  if (message.forward_to != nullptr) return router_.stop_waiting(message);
  if (message.role == Role::copy) {
    wait_deadlines_.disarm(message);
    return node_.ledger.stop_waiting(message);
  }
  if (message.role != Role::held_back) return node_.portals.stop_waiting(message);
  if (!message.wait_hook.is_linked()) return false;
  end_hold_back(message);
  return true;
}

}  // namespace ulnet::core
