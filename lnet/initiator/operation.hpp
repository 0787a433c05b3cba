#pragma once

#include "lnet/loop/message.hpp"
#include "lnet/memory/fragment_list.hpp"
#include "lnet/peer/link_load.hpp"
#include "lnet/peer/steering.hpp"

namespace ulnet::core {

// The record of a PUT or GET at its initiator.
struct Operation : Message {
  // The low bits of an id.
  static constexpr unsigned get_tag = 1, foreign_tag = 2;

  // Shuts responses out, unless one is on its way already.
  void close_response() {
    if (progress.response_open && response_ticket.exchange(0) != 0) progress.response_open = false;
  }
  bool awaits_response() const {
    return progress.response_open && !progress.sending && !progress.has_result;
  }
  // Returns the bits that the handle of every attempt has.
  std::uint64_t handle_flags() const {
    return wire::handle_bit::from_ulnet |
           (needs_service && wants_response ? wire::handle_bit::needs_service : 0);
  }
  bool is_on_portal_zero() const { return header.portal == 0; }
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
  std::uint32_t bulk_bytes = 0;  // PutRequest::expected_bulk_bytes.

  Reach reach = Reach::any_nid;
  bool wants_response = false;
  bool allow_repeats = false;
  bool needs_service = false;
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
    bool pinned_to_gateway = false;  // Its caller has named the gateway.
    bool loads_link = false;
    bool refused = false;  // The current attempt was, with `refusal`.
    std::uint8_t detours = 0;
  } progress;

  // Once a response that is under way has to give the sink back: by when.
  std::atomic<TimePoint> sink_due{TimePoint::max()};

  wire::Refusal refusal{};
  std::chrono::milliseconds refuser_uptime{};
  std::uint64_t instance = 0;  // Of the node that may have it.

  // Only for an operation that has several paths, or is routed.
  ListHook watch_hook;
  std::uint64_t number = 0;
  TimePoint first_launched, launched;
  std::int64_t bytes_ahead = 0;  // On its link when it was launched, its own among them.
  Nid gateway;
  Steering steering;

  FragmentList fragments;
  std::vector<std::byte> own_payload;  // For a PUT whose caller has its memory back at once.
};

// A peer can guess much of an operation's handle, but no other peer's secret. The ticket is never
// 0, and is the same for each attempt.
inline std::uint64_t ticket_for(const wire::Handle& handle) {
  const std::uint64_t secret = handle.node_cookie & wire::handle_bit::secret;
  return (handle.object_cookie ^ secret * 0x9e3779b97f4a7c15U) | 4;
}

// The outcome of an attempt whose response can no longer come.
inline constexpr lnd::Outcome answer_lost{Errc::connection_lost, lnd::Health::remote_dropped};

}  // namespace ulnet::core
