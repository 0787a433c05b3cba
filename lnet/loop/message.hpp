// A message on its way through the core. One worker at a time has it; its stage says what that
// worker does with it next.
#pragma once

#include <atomic>
#include <boost/intrusive/set_hook.hpp>
#include <memory>
#include <optional>
#include <vector>

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/support/list.hpp>
#include <ulnet/support/queue.hpp>

#include "lnet/wire/handle.hpp"

namespace ulnet::core {

struct Buffer;
struct Link;
struct Operation;
struct PeerView;
struct PutStream;
struct WorkerLink;

using NidList = std::vector<Nid>;
using wire::MessageType;

enum class Stage : std::uint8_t {
  start,     // An operation was posted.
  route,     // It has a link, and a fault rule delayed it on its way there.
  transmit,  // On the worker that carries it: take credits, and give it to the driver.
  sent,      // The driver is done with it.
  left,      // Back on its home worker, with the outcome of the send.
  resume,    // It was held, and now has a place or is to be discarded.
  received,  // The driver has moved its payload.
  event,     // On the worker of its buffer or operation.
  recycle,
};

enum class Role : std::uint8_t {
  operation,
  request,    // An incoming PUT or GET, which turns into its own ACK or REPLY.
  response,   // An incoming ACK or REPLY.
  forwarded,  // Passing through this router.
  held_back,  // A request beyond its sender's share, which waits unread.
  copy,       // A copy of a PUT, which waits unread until its original ends.
  parked,     // A request that keeps its place in a buffer, in case a copy comes.
  answered,   // A request that is not placed, but turns into an ACK or a refusal.
  discarded,  // Held, and then dropped.
  unlink,     // Carries a buffer's last event.
};

// What a message waits for: on its way out, or for a router to take it in.
enum class Place : std::uint8_t {
  elsewhere,
  link_queue,
  port_queue,
  driver,
  share_queue,
  hop_queue,
  pool_queue,
};

inline constexpr unsigned no_worker = 0xff;

enum class DropCause : std::uint8_t {
  no_match,
  wrong_node,
  late_response,
  broken_off,
  response_failed,
  unreported_put_failed,
  unreported_put_in_doubt,
  fault_rule,
  bad_source,
  asymmetric_route,
  unprotected,
  unread_responses,
  no_room,
  not_a_router,
  no_way_on,
  forwarding_failed,
  next_hop_silent,
  destination_stalled,
};

struct Message : lnd::Send, lnd::Receive {
  static constexpr std::uint32_t no_answer = ~std::uint32_t{0};

  using TreeHook =
      boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  // Returns whether it was armed.
  bool disarm_deadline() {
    if (deadline_list_hook.is_linked()) [[likely]] {
      deadline_list_hook.unlink();
      return true;
    }
    return deadline_tree_hook.is_linked() && leave_deadline_tree();
  }
  [[gnu::noinline]] bool leave_deadline_tree() {
    deadline_tree_hook.unlink();
    return true;
  }
  // The message becomes a drop, and its payload is thrown away.
  void discard(DropCause cause) {
    role = Role::discarded;
    drop_cause = cause;
    incoming() = {};
  }
  // The request is not placed, but gets this answer. Returns the verdict for the driver.
  lnd::Verdict::Kind answer_only(std::uint32_t length) {
    role = Role::answered;
    answer = length;
    incoming() = {};
    return direct_get ? lnd::Verdict::drop  // An empty reply would be a success.
                      : lnd::Verdict::place;
  }
  lnd::Verdict::Kind answer_only(wire::Refusal refusal) {
    return answer_only(static_cast<std::uint32_t>(refusal));
  }

  lnd::Payload& outgoing() { return Send::payload; }
  lnd::Payload& incoming() { return Receive::payload; }

  Message* next_ready = nullptr;
  Stage stage = Stage::start;
  Role role = Role::operation;
  Place place = Place::elsewhere;
  std::uint8_t home = 0;     // The worker whose slab it is from.
  std::uint8_t carrier = 0;  // The worker whose endpoint is to send it.
  std::uint8_t resends = 0;
  bool receiving = false;  // From a verdict of `place` or `hold` to Host::received().
  bool held = false;       // The driver waits for resume().
  bool abandoned = false;  // The driver gave up on it meanwhile.
  bool urgent = false;
  bool direct_get = false;  // The driver answers it.
  // It goes to another NID than its name, on evidence that lasts as long as `link_epoch`.
  bool stands_in = false;
  bool has_receipt = false;  // A GET's REPLY has arrived. Under the lock of its stream.
  bool parked = false;       // Under the lock of its stream.
  bool extended = false;     // Its send has outlived one deadline in the driver.
  DropCause drop_cause = DropCause::no_match;  // With Role::discarded.
  // Another thread may ask for an abort, so these two say whether and whom to ask.
  std::atomic<bool> aborted{false};
  std::atomic<std::uint8_t> transmitter{no_worker};
  std::uint32_t slot = 0;
  std::uint32_t link_epoch = 0;  // Of `link`, when it was chosen, and then when the send completed.
  lnd::Outcome outcome;
  Link* link = nullptr;             // By which it leaves.
  WorkerLink* departure = nullptr;  // The carrier's part of that link.
  WorkerLink* arrival = nullptr;    // By which it came.
  PeerView* forward_to = nullptr;   // Null unless it is for another node.

  ListHook wait_hook;  // For credits, discovery, a buffer on a lazy portal, or a router buffer.
  TimePoint deadline;
  ListHook deadline_list_hook;

  // A request's match, and what its event needs of the header once that has become a response's.
  Buffer* buffer = nullptr;
  std::size_t buffer_offset = 0;
  std::uint32_t requested_bytes = 0;
  Nid initiator;
  Operation* operation = nullptr;  // A response's.
  // Of that buffer or operation: when its memory must be taken back by force.
  const std::atomic<TimePoint>* force_at = nullptr;
  ListHook link_hook;  // An operation's place in the list of its link.

  PutStream* stream = nullptr;  // A numbered request's, while it is in the ledger.

  // The rest is seldom touched.
  ListHook ledger_hook;
  std::uint32_t answer = 0;  // With Role::answered: the ACK's length, or a wire::Refusal.
  TreeHook deadline_tree_hook;
  std::shared_ptr<const NidList> sender_nids;  // While it waits on a lazy portal.
  Fragment router_buffer;
};

inline bool is_request(MessageType type) {
  return type == MessageType::put || type == MessageType::get;
}

using ReadyQueue = Queue<Message, &Message::next_ready>;
using WaitList = List<Message, &Message::wait_hook>;

}  // namespace ulnet::core
