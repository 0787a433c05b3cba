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

#include "lnet/memory/fragment_list.hpp"
#include "lnet/peer/link_load.hpp"
#include "lnet/wire/handle.hpp"
#include "lnet/worker/drop_log.hpp"

namespace ulnet::core {

struct Buffer;
struct Link;
struct Operation;
struct PeerView;
struct PutStream;

using NidList = std::vector<Nid>;
using wire::MessageType;

enum class Stage : std::uint8_t {
  start,     // An operation was posted.
  route,     // It has a link, and was delayed on its way there.
  transmit,  // On its link's worker: take credits, and give it to the driver.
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

// Narrows the routes that an operation may take. The wildcard is no condition.
struct Steering {
  Nid through{}, avoid{};  // Gateways.
  bool other_nid = false;  // Any NID of the peer but the one that is named.
};

struct Message : lnd::Send, lnd::Receive {
  static constexpr std::uint32_t no_answer = ~std::uint32_t{0};

  lnd::Payload& outgoing() { return Send::payload; }
  lnd::Payload& incoming() { return Receive::payload; }

  Message* next_ready = nullptr;
  Stage stage = Stage::start;
  Role role = Role::operation;
  Place place = Place::elsewhere;
  std::uint8_t home = 0;  // The worker whose slab it is from.
  std::uint8_t resends = 0;
  bool receiving = false;   // From a verdict of `place` or `hold` to Host::received().
  bool held = false;        // The driver waits for resume().
  bool abandoned = false;   // The driver gave up on it meanwhile.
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
  Link* link = nullptr;            // By which it leaves.
  Link* arrival = nullptr;         // By which it came.
  PeerView* forward_to = nullptr;  // Null unless it is for another node.

  ListHook wait_hook;  // For credits, discovery, a buffer on a lazy portal, or a router buffer.
  TimePoint deadline;
  ListHook deadline_list_hook;

  // A request's match, and what its event needs of the header once that has become a response's.
  Buffer* buffer = nullptr;
  std::size_t buffer_offset = 0;
  std::uint32_t requested_bytes = 0;
  Nid initiator;
  Operation* operation = nullptr;  // A response's.

  PutStream* stream = nullptr;  // A numbered request's, while it is in the ledger.

  // The rest is seldom touched.
  ListHook ledger_hook;
  std::uint32_t answer = 0;  // With Role::answered: the ACK's length, or a wire::Refusal.
  boost::intrusive::set_member_hook<> deadline_tree_hook;
  std::shared_ptr<const NidList> sender_nids;  // While it waits on a lazy portal.
  Fragment router_buffer;
};

struct Operation : Message {
  // Shuts responses out, unless one is on its way already.
  void close_response() {
    if (progress.response_open && response_ticket.exchange(0) != 0) progress.response_open = false;
  }
  bool awaits_response() const {
    return progress.response_open && !progress.sending && !progress.has_result;
  }

  std::int64_t weight_bytes() const {
    return static_cast<std::int64_t>(fragments.size_bytes()) + bulk_bytes +
           LinkLoad::bytes_per_message;
  }

  // Not 0 while a response is welcome. The worker that receives one takes it, with the
  // right to fill the sink; the home worker takes it to shut responses out.
  std::atomic<std::uint64_t> response_ticket{0};

  std::atomic<std::uint64_t> id{0};  // 0 while the slot is free.
  std::uint64_t generation = 0;

  ProcessId target;
  Nid source;
  Duration timeout{};
  TimePoint started;
  EventHandler* handler = nullptr;
  std::uint64_t user_data = 0;
  Errc result = Errc::ok;
  std::uint32_t result_bytes = 0;

  // Which of the target's NIDs may stand in for the one that was named.
  enum class Reach : std::uint8_t { any_nid, same_net, same_nid };
  Reach reach = Reach::any_nid;
  bool wants_response = false;
  bool allow_repeats = false;
  PeerView* view = nullptr;  // While the operation has a place in that view's window.

  struct Progress {
    bool sending = false;        // From choosing a path to Stage::left.
    bool response_open = false;  // The ticket is out, or a response that took it is on its way.
    bool has_other_paths = false;
    bool has_result = false;
    bool abort_asked = false;
    bool reported = false;
    bool in_window = false;
    bool may_have_arrived = false;  // By an earlier attempt.
    bool numbered = false;
    bool routed = false;
    bool left_through_kernel = false;  // A kernel router has had it, and may repeat it.
    bool steered = false;
    bool loads_link = false;
    std::uint8_t detours = 0;
  } progress;

  // Equal to `id` once a response that is under way has to give the sink back, by `force_at`.
  std::atomic<std::uint64_t> recalled_id{0};
  std::atomic<TimePoint> force_at{};

  std::optional<wire::Refusal> refusal;  // Of the current attempt.
  std::chrono::milliseconds refuser_uptime{};
  std::uint64_t instance = 0;  // Of the node that may have it.

  // Only for an operation that has several paths, or is routed.
  std::uint64_t number = 0;
  TimePoint first_launched, launched;
  std::uint32_t bulk_bytes = 0;  // See Worker::expect_bulk().
  std::int64_t bytes_ahead = 0;  // On its link when it was launched, its own among them.
  Nid gateway;
  Steering steering;

  FragmentList fragments;
};

// A peer can guess much of an operation's handle, but no other peer's secret. It is never 0, and is
// the same for each attempt.
inline std::uint64_t ticket_for(const wire::Handle& handle) {
  const std::uint64_t secret = handle.node_cookie & wire::handle_bit::secret;
  return (handle.object_cookie ^ secret * 0x9e3779b97f4a7c15U) | 4;
}

using ReadyQueue = Queue<Message, &Message::next_ready>;
using WaitList = List<Message, &Message::wait_hook>;

}  // namespace ulnet::core
