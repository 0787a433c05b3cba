#include "lnet/target/copy_guard.hpp"

#include <algorithm>

namespace ulnet::core {
namespace {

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

bool CopyGuard::is_addressee(const wire::Handle& handle) const {
  const std::uint64_t tag = handle.node_cookie & wire::handle_bit::addressee;
  if (tag == 0) return true;
  if (wire::has_any(handle, wire::handle_bit::for_instance)) {
    return tag == wire::addressee_tag(loop_.runtime.instance);
  }
  return copy_.any_interface([&](const LocalNi& local) { return local.addressee_tag == tag; });
}

// A request may name an NI that was removed while it was on its way. Its sender took that NID and
// the one that it sent to for one node's, so it means this node if this node had both at once. A
// router's choice of NID proves no such thing: its sender may know the name's new owner.
bool CopyGuard::is_for_former_name(const Message& request) const {
  const wire::Header& header = request.header;
  const Link& link = request.arrival->link;
  if (header.source != link.next_hop ||
      wire::has_any(header.handle, wire::handle_bit::for_instance)) {
    return false;
  }
  return std::ranges::any_of(copy_.removed_interfaces, [&](const LocalNi* former) {
    return former->addressee_tag == (header.handle.node_cookie & wire::handle_bit::addressee) &&
           link.local.added_in.get() < former->removed_in.get();
  });
}

std::optional<lnd::Verdict::Kind> CopyGuard::screen(Message& request) {
  const wire::Header& header = request.header;
  if (!is_addressee(header.handle) && !is_for_former_name(request)) [[unlikely]] {
    intake_.drop(header, *request.arrival, DropCause::wrong_node);
    wire::set_time_in_refusal(request.header, loop_.now() - loop_.runtime.started);
    return request.answer_only(wire::Refusal::wrong_node);
  }
  if (!wire::has_any(header.handle, wire::handle_bit::numbered)) return std::nullopt;
  switch (ledger_.begin(request, loop_.now())) {
    case PutLedger::Admission::original:
      return std::nullopt;
    case PutLedger::Admission::successor:
      return lnd::Verdict::place;
    case PutLedger::Admission::copy:
      ++loop_.counters.copies;
      if (!wire::wants_ack(header.handle) || request.answer == PutLedger::kept_without_ack) {
        return request.answer_only(Message::no_answer);
      }
      return request.answer_only(std::min(request.answer, header.payload_bytes));
    case PutLedger::Admission::waits:
      request.role = Role::copy;
      deadlines_.arm(request, loop_.now() + direct_original_patience);
      return lnd::Verdict::hold;
    case PutLedger::Admission::cannot_wait:
      intake_.drop(header, *request.arrival, DropCause::no_match);
      return lnd::Verdict::drop;
    case PutLedger::Admission::no_memory:
      break;
  }
  intake_.drop(header, *request.arrival, DropCause::no_room);
  return lnd::Verdict::drop;
}

bool CopyGuard::uses_up_buffer(const Message& request) {
  return portals_.table(SlotId::worker(request.buffer->id)).is_used_up_by_messages(*request.buffer);
}

// A copy of a GET can be served like any other GET, unless its original has used the buffer up.
void CopyGuard::review_numbered_get(Message& get) {
  if (uses_up_buffer(get)) return;
  leave_ledger(get, std::nullopt);
  get.header.handle.node_cookie &= ~wire::handle_bit::numbered;
}

// A PUT that broke off, or a GET whose REPLY may be lost, keeps its place in a buffer that it has
// used up. Its copy would otherwise find none.
bool CopyGuard::parks(Message& request) {
  if (request.stream == nullptr || request.outcome.status == Errc::cancelled ||
      request.outcome.status == Errc::bad_address || loop_.runtime.is_stopping() ||
      !uses_up_buffer(request)) {
    return false;
  }
  auto copies = ledger_.park(request);
  if (!copies) return false;
  const wire::Header& header = request.header;
  const ProcessId& initiator =
      header.type == MessageType::reply ? header.destination : header.source;
  request.role = Role::parked;
  deadlines_.arm(request,
                 loop_.now() + (initiator == request.arrival->link.next_hop ? direct_parking_time
                                                                            : routed_parking_time));
  loop_.send_home(std::move(*copies));
  return true;
}

void CopyGuard::take_receipt(const wire::Handle& handle) {
  Message* get = ledger_.take_receipt(handle);
  if (get == nullptr) return;
  CopyGuard& owner = *all_[get->home];
  const auto end_parking = [&owner, get, handle] {
    if (get->role != Role::parked || !is_same_request(get->header.handle, handle)) return;
    get->outcome.status = Errc::ok;
    get->disarm_deadline();
    owner.deadlines_.arm(*get, owner.loop_.now());
  };
  &owner == this ? end_parking() : owner.loop_.post_task(end_parking);
}

// The original's connection is probably dead, which its driver may take long to find out.
void CopyGuard::hurry_original_of(Message& copy) {
  Message* original = ledger_.original_of(copy);
  if (original == nullptr) return;
  const bool is_second_try = copy.resends++ != 0;
  deadlines_.arm(copy, loop_.now() + routed_original_patience);
  // An original that is not coming in on its home worker may be a REPLY that is going out on
  // another.
  const unsigned sender = original->transmitter.load(std::memory_order_relaxed);
  CopyGuard& owner = *all_[sender != no_worker ? sender : original->home];
  owner.loop_.post_task([&owner, original, is_second_try, handle = copy.header.handle] {
    const unsigned here = owner.loop_.index;
    const wire::Header& header = original->header;
    const bool replying = original->transmitter.load(std::memory_order_relaxed) == here;
    if (!(replying || (original->home == here && original->receiving)) ||
        !is_same_request(header.handle, handle))
      return;
    const ProcessId& initiator = replying ? header.destination : header.source;
    if (is_second_try || initiator == original->arrival->link.next_hop) {
      owner.monitor_.disconnect_soon(replying ? *original->link : original->arrival->link);
    }
  });
}

void CopyGuard::wait_due(Message& message) {
  if (message.role == Role::copy) return hurry_original_of(message);
  message.role = Role::request;
  if (!ledger_.unpark(message)) return intake_.recycle(message);
  loop_.pass(SlotId::worker(message.buffer->id), message, Stage::event);
}

bool CopyGuard::stop_waiting(Message& copy) {
  copy.disarm_deadline();
  return ledger_.stop_waiting(copy);
}

}  // namespace ulnet::core
