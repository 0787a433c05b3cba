#include "lnet/initiator/attempts.hpp"

#include <algorithm>

#include "lnet/initiator/answer_wait.hpp"

namespace ulnet::core {
namespace {

// Requests that one node has unanswered at one peer. A ulnet peer takes at least twice as many.
constexpr unsigned request_window = 16384;
// Attempts that were refused or held up before they could arrive. They do not count as resends.
constexpr unsigned max_detours = 8;
constexpr unsigned max_early_copies = 3;
// How long after its answer a peer behind a kernel router is taken not to have restarted.
constexpr std::chrono::seconds instance_life{1};

// After a request has been refused for lack of room.
constexpr std::chrono::seconds busy_pause{1};

// A kernel router may send a copy long after the original, when the target has restarted.
bool may_be_repeated(const Operation& operation, const Choice& choice) {
  return choice.through_kernel && !operation.allow_repeats && !operation.is_on_portal_zero();
}

void take_place_in_window(Operation& operation, PeerView& view) {
  operation.progress.in_window = true;
  if (!operation.wants_response) return;
  operation.view = &view;
  ++view.unanswered;
}

// A request that has only one way to go, straight to the NID that it names, needs no marks.
wire::Handle make_handle(Operation& operation, PeerView& view, const Choice& choice) {
  namespace bit = wire::handle_bit;
  std::uint64_t cookie = operation.handle_flags() | (choice.cookie & bit::secret);
  const bool routed = choice.gateway != nullptr;
  const bool stands_in = *choice.destination != view.id.nid;
  auto& progress = operation.progress;
  if (!progress.may_have_arrived) operation.instance = view.instance;
  if (operation.is_on_portal_zero()) cookie |= bit::portal_zero;
  if (routed || stands_in || choice.has_others || progress.numbered) {
    // Only ulnet has processes with a PID of their own. A kernel would acknowledge any handle.
    const bool full_node = view.id.pid == lustre_pid;
    if (!operation.wants_response && view.instance == 0 && full_node) return {};
    // A GET that may be sent again needs a number to find a buffer that its original has used up.
    const bool get = operation.header.type == MessageType::get;
    const bool needs_number =
        get ? operation.allow_repeats && view.instance != 0 && !operation.is_on_portal_zero()
            : !operation.allow_repeats;
    if (needs_number && !std::exchange(progress.numbered, true)) {
      operation.number = get ? view.next_get_number++ : view.next_put_number++;
    }
    if (progress.numbered) cookie |= bit::numbered;
    if (!operation.wants_response) cookie |= bit::no_ack;
    if (operation.reach == Reach::same_nid) cookie |= bit::pinned;
    if (operation.is_on_portal_zero()) {
      if (progress.steered && !progress.pinned_to_gateway && !operation.steering.through.is_any()) {
        cookie |= bit::route_trial;
      }
    } else if (view.instance != 0 && (operation.wants_response || progress.may_have_arrived ||
                                      view.is_former_name || may_be_repeated(operation, choice))) {
      cookie |= bit::for_instance | wire::addressee_tag(view.instance);
    } else if (full_node && (routed || stands_in)) {
      // A refusal comes too late for a PUT without ACK, so a restart must not cause one.
      cookie |= view.addressee_tag;
    }
  } else if (!operation.wants_response) {
    return {};
  }
  const std::uint64_t id = operation.id.load(std::memory_order_relaxed);
  constexpr unsigned shift = wire::sequence_shift;
  const std::uint64_t number = progress.numbered ? operation.number : (id >> shift) + view.salt;
  return {cookie, number << shift | (id & ((std::uint64_t{1} << shift) - 1))};
}

void unload_link(Operation& operation) {
  if (std::exchange(operation.progress.loads_link, false)) {
    operation.link->load.add(-operation.weight_bytes());
  }
}

}  // namespace

// Through the queue, so that no handler runs inside flush().
void Attempts::fail_soon(Operation& operation, Errc status) {
  unload_link(operation);
  operation.link = nullptr;
  operation.outcome = {status};
  operation.progress.sending = true;
  loop_.enqueue(operation, Stage::left);
}

// The common case: a first attempt on the only path, with nothing to wait for. False: not that.
bool Attempts::launch_directly(Operation& operation) {
  if (operation.progress.has_result || !copy_.allows_straight_path() ||
      operation.is_on_portal_zero() || operation.reach != Reach::any_nid ||
      operation.fragments.on_device() || operation.progress.steered ||
      operation.progress.numbered) {
    return false;
  }
  PeerView* view = views_.find_current(operation.target);
  if (view == nullptr || !(view->has_one_path || view->ni == nullptr) || !view->discovered ||
      view->discovery_asked || !view->backlog.empty() || !has_place_in_window(operation, *view)) {
    return false;
  }
  const bool to_self = view->ni == nullptr;
  take_place_in_window(operation, *view);
  Link& link = to_self ? loopback() : *view->paths.front().link;
  wire::Header& header = operation.header;
  header.source.nid = to_self ? header.destination.nid : link.local.nid;
  const std::uint64_t id = operation.id.load(std::memory_order_relaxed);
  header.handle = !operation.wants_response
                      ? wire::Handle{}
                      : wire::Handle{operation.handle_flags() | link.cookie,
                                     id + (view->salt << wire::sequence_shift)};
  operation.outgoing() =
      to_self && header.type == MessageType::get ? lnd::Payload{} : operation.fragments.all();
  operation.stands_in = false;
  hand_over(operation, link);
  return true;
}

// A request that awaits a response needs no word that it has left, so it may be only copied.
void Attempts::hand_over(Operation& operation, Link& link) {
  WorkerLink& part = link.part_of(loop_.index);
  operation.link_hook.unlink();
  part.operations.push_back(operation);
  if (operation.wants_response) {
    operation.response_ticket.store(ticket_for(operation.header.handle), std::memory_order_release);
    operation.progress.response_open = true;
    if (transmitter_.send_copy_of(operation, part)) {
      operation.link = &link;
      operation.link_epoch = link.epoch.get();
      return;
    }
  } else {
    part.last_put_without_ack.set(now());
  }
  operation.progress.sending = true;
  transmitter_.send_by(operation, link);
}

void Attempts::end(Operation& operation) {
  operation.link_hook.unlink();
  operation.watch_hook.unlink();
  unload_link(operation);
  if (PeerView* view = operation.view) {
    --view->unanswered;
    if (!view->backlog.empty()) [[unlikely]] {
      advance_backlog(*view);
    }
  }
}

void Attempts::dispatch(Operation& operation) {
  if (operation.progress.has_result) return fail_soon(operation, operation.result);
  if (loop_.runtime.is_stopping()) return fail_soon(operation, Errc::shut_down);
  PeerView* view = views_.view(operation.target);
  if (view == nullptr) return fail_soon(operation, views_.shortage());
  if (!operation.is_on_portal_zero()) [[likely]] {
    if (!view->discovered || view->discovery_asked) [[unlikely]] {
      return hold(operation, *view, nullptr);
    }
    if (!enter_window(operation, *view)) return;
    if (!may_send_to(operation, *view)) return fail_soon(operation, Errc::connection_lost);
  }
  const Choice choice = choose_path(operation, *view);
  if (choice.unconfirmed != nullptr) return hold(operation, *view, choice.unconfirmed);
  if (choice.link == nullptr) return fail_soon(operation, choice.error);
  // The PUT cannot move to another instance afterwards, so the one that it names must be recent.
  if (view->instance != 0 && may_be_repeated(operation, choice) &&
      !operation.progress.left_through_kernel && *choice.destination == view->id.nid &&
      std::max(view->ni->checked_at.get(), view->instance_seen) <= now() - instance_life)
      [[unlikely]] {
    return hold(operation, *view, view->ni);
  }
  launch(operation, *view, choice);
}

// False: the operation waits its turn. One that needs no place still does not pass the others.
bool Attempts::enter_window(Operation& operation, PeerView& view) {
  if (operation.progress.in_window) return true;
  if (!view.backlog.empty() || !has_place_in_window(operation, view)) [[unlikely]] {
    view.backlog.push_back(operation);
    return false;
  }
  take_place_in_window(operation, view);
  return true;
}

bool Attempts::has_place_in_window(const Operation& operation, const PeerView& view) const {
  return !operation.wants_response ||
         view.unanswered * loop_.runtime.options.workers < request_window;
}

void Attempts::advance_backlog(PeerView& view) {
  while (!view.backlog.empty()) {
    auto& next = static_cast<Operation&>(view.backlog.front());
    if (!has_place_in_window(next, view)) return;
    view.backlog.pop_front();
    take_place_in_window(next, view);
    dispatch(next);
  }
}

// After an attempt that may have arrived, a PUT goes only to a node that would know the copy.
bool Attempts::may_send_to(const Operation& operation, const PeerView& view) const {
  // The router may yet repeat it to that instance, and nothing can prove that the instance is gone.
  if (operation.progress.left_through_kernel && operation.instance != view.instance) return false;
  if (!operation.progress.may_have_arrived || operation.allow_repeats) [[likely]] {
    return true;
  }
  return operation.progress.numbered && operation.instance != 0 &&
         operation.instance == view.instance &&
         now() - operation.first_launched < wire::copy_memory / 2;
}

Choice Attempts::choose_path(Operation& operation, PeerView& view) {
  PathNeeds needs{.reach = operation.reach,
                  .any_source = operation.is_on_portal_zero(),
                  .on_device = operation.fragments.on_device(),
                  .size_bytes = static_cast<std::uint32_t>(operation.fragments.size_bytes() +
                                                           operation.bulk_bytes),
                  .steering = operation.progress.steered ? &operation.steering : nullptr,
                  .takes_unconfirmed = operation.is_on_portal_zero()};
  if (!operation.source.is_any()) {
    for (const LocalNi* local : copy_.interfaces) {
      if (local->nid == operation.source) needs.source = local;
    }
    if (needs.source == nullptr) return {.error = Errc::invalid_argument};
  }
  if (view.ni != nullptr) [[likely]] {
    return chooser_.choose(view, needs);
  }
  if (needs.on_device) return {.error = Errc::not_supported};
  return {&loopback(), &view.id.nid, loopback().cookie};
}

void Attempts::launch(Operation& operation, PeerView& view, const Choice& choice) {
  Link& link = *choice.link;
  wire::Header& header = operation.header;
  header.destination.nid = *choice.destination;
  if (link.remote != nullptr) [[likely]] {
    header.source.nid = link.local.nid;
  } else if (operation.source.is_any()) {
    header.source.nid = header.destination.nid;
  }
  const bool carries_memory = header.type == MessageType::put ||
                              (link.remote != nullptr && link.next_hop.nid == *choice.destination);
  operation.outgoing() = carries_memory ? operation.fragments.all() : lnd::Payload{};
  header.handle = make_handle(operation, view, choice);
  operation.stands_in = false;
  operation.progress.has_other_paths = choice.has_others;
  operation.progress.routed = choice.gateway != nullptr;
  if (choice.has_others || choice.gateway != nullptr) watch_attempt(operation, view, choice);
  hand_over(operation, link);
}

void Attempts::watch_attempt(Operation& operation, PeerView& view, const Choice& choice) {
  operation.launched = now();
  if (!operation.progress.may_have_arrived) operation.first_launched = now();
  if (operation.wants_response) answer_wait_.watch(operation);
  if (choice.gateway != nullptr) {
    operation.gateway = *choice.gateway;
    if (operation.progress.numbered && may_be_repeated(operation, choice)) {
      operation.progress.left_through_kernel = true;
    }
    // No overdue response would tell of what such a PUT meets beyond the router.
    if (!operation.wants_response && choice.has_others && view.id.pid == lustre_pid &&
        chooser_.is_trial_due(choice)) {
      const std::lock_guard lock{network_.mutex};
      trials_.examine(*choice.gateway, {*choice.destination});
    }
  } else if (*choice.destination != view.id.nid && !operation.is_on_portal_zero()) {
    operation.stands_in = true;
    operation.link_epoch = choice.link->epoch.get();
  }
  if (!choice.has_others || operation.is_on_portal_zero()) return;
  operation.progress.loads_link = true;
  operation.bytes_ahead = choice.link->load.add(operation.weight_bytes());
}

// With an NI, the operation waits for that NI's answer; otherwise for its peer's discovery.
void Attempts::hold(Operation& operation, PeerView& view, PeerNi* unconfirmed) {
  view.held.push_back(operation);
  if (std::exchange(view.discovery_asked, true)) return;
  const auto release = [this, &view, optional = unconfirmed != nullptr](Errc status) {
    loop_.post_task(
        [this, &view, status = optional ? Errc::ok : status] { release_held(view, status); });
  };
  const std::lock_guard lock{network_.mutex};
  if (unconfirmed != nullptr) return discovery_.request_evidence(*unconfirmed, release);
  discovery_.request(*view.ni, false, release);
}

void Attempts::release_held(PeerView& view, Errc status) {
  view.discovery_asked = false;
  WaitList held;
  held.swap(view.held);
  while (!held.empty()) {
    auto& operation = static_cast<Operation&>(held.front());
    held.pop_front();
    // A ping that was only unanswered is tried again, for as long as the operation may wait.
    if (status == Errc::ok || status == Discovery::unanswered) {
      dispatch(operation);
    } else {
      fail_soon(operation, status);
    }
  }
}

void Attempts::failed(Operation& operation, const lnd::Outcome& outcome) {
  operation.close_response();
  if (operation.progress.has_result) return operations_.finish_if_done(operation);
  if (operation.progress.response_open) return;  // It got there after all.
  if (loop_.runtime.is_stopping()) return operations_.settle(operation, Errc::shut_down);
  if (operation.link == nullptr) return operations_.settle(operation, outcome.status);
  unload_link(operation);
  if (std::exchange(operation.progress.refused, false))
    return refused(operation, operation.refusal);
  // A GET that the driver answers cannot wait at its target for its original to break off.
  if (outcome.status == Errc::no_match && operation.progress.may_have_arrived &&
      operation.progress.numbered && ++operation.progress.detours <= max_early_copies) {
    return refused(operation, wire::Refusal::busy);
  }
  if (!outcome.never_left) operation.progress.may_have_arrived = true;
  if (outcome.never_left && outcome.health == lnd::Health::ok &&
      outcome.status == stale_choice.status) {
    return detour(operation, outcome.status);
  }
  if (!is_path_failure(outcome) || !resend(operation))
    operations_.settle(operation, outcome.status);
}

// Returns whether the operation goes on.
bool Attempts::resend(Operation& operation) {
  if (!transmitter_.may_resend(operation)) return false;
  copy_.keep_current();
  PeerView* view = views_.view(operation.target);
  if (view == nullptr || view->ni == nullptr || !may_send_to(operation, *view)) return false;
  const bool undiscovered = !view->discovered && !operation.is_on_portal_zero();
  const Choice choice = choose_path(operation, *view);
  // Whoever pings a peer by any rail wants to know whether a path that has failed still does.
  const bool tries_any_path = operation.is_on_portal_zero() && operation.reach == Reach::any_nid &&
                              operation.header.type == MessageType::get &&
                              !operation.progress.steered && view->members.size() > 1;
  if ((choice.is_sound() && !undiscovered) || (tries_any_path && choice.link != nullptr)) {
    transmitter_.count_resend(operation);
    launch(operation, *view, choice);
    return true;
  }
  // Another rail may only need to answer for itself first.
  PeerNi* unconfirmed = choice.unconfirmed;
  if (unconfirmed == nullptr && !undiscovered && operation.reach != Reach::same_nid &&
      !operation.is_on_portal_zero()) {
    unconfirmed = chooser_.unconfirmed_rail(*view);
  }
  if (unconfirmed == nullptr &&
      !(undiscovered && (choice.is_sound() || chooser_.unconfirmed_rail(*view) != nullptr))) {
    return false;
  }
  transmitter_.count_resend(operation);
  hold(operation, *view, undiscovered ? nullptr : unconfirmed);
  return true;
}

// Each router finds out for itself that a rail has died, and the sender cannot avoid that rail. So
// one fault beyond the gateways can cost more attempts than retry_count.
void Attempts::allow_extra_resend(Operation& operation) {
  if (operation.resends == 0 || transmitter_.may_resend(operation) ||
      operation.progress.detours >= max_detours)
    return;
  ++operation.progress.detours;
  --operation.resends;
}

void Attempts::detour(Operation& operation, Errc status) {
  if (++operation.progress.detours > max_detours) return operations_.settle(operation, status);
  copy_.keep_current();
  dispatch(operation);
}

void Attempts::refused(Operation& operation, wire::Refusal refusal) {
  if (refusal == wire::Refusal::no_service) return operations_.settle(operation, Errc::no_service);
  if (refusal == wire::Refusal::busy) {
    paused_.push_back(operation);
    if (!is_armed()) loop_.timers.arm(*this, now() + busy_pause);
    return;
  }
  if (refusal == wire::Refusal::wrong_node) {
    // A kernel router may have given an earlier copy to the node that has since been replaced.
    if (operation.progress.routed && operation.refuser_uptime < now() - operation.launched) {
      operation.progress.may_have_arrived = true;
    }
    doubt(operation.header.destination.nid);
    return detour(operation, Errc::unreachable);
  }
  if (refusal == wire::Refusal::disputed_source) {
    LocalNi& local = operation.link->local;
    loop_.runtime.log(LogLevel::warning, "address conflict: {} knows another node that lists {}",
                      operation.target.nid, local.nid);
    {
      const std::lock_guard lock{network_.mutex};
      recovery_.set_health(local, 1);  // It ranks last, but is not announced as down.
    }
    return detour(operation, Errc::no_match);
  }
  if (refusal == wire::Refusal::lost) {
    operation.progress.may_have_arrived = true;
    allow_extra_resend(operation);
    if (leave_route(operation)) return;
    if (!operation.progress.pinned_to_gateway)
      operation.steering = {};  // The same router may well have a new connection.
    if (!resend(operation)) operations_.settle(operation, Errc::connection_lost);
  } else if (!leave_route(operation)) {
    operations_.settle(operation, Errc::unreachable);
  }
}

// Resends by another gateway or NID than that of the last attempt. Returns whether it has.
bool Attempts::leave_route(Operation& operation) {
  if (!operation.progress.routed || !operation.progress.has_other_paths ||
      operation.progress.pinned_to_gateway)
    return false;
  if (operation.progress.steered && operation.is_on_portal_zero() && operation.resends == 0) {
    return false;  // It belongs to a trial of one way.
  }
  if (operation.target.pid == lustre_pid) {
    const std::lock_guard lock{network_.mutex};
    trials_.examine(operation.gateway, operation.header.destination);
  }
  // After a second gateway has failed too, another NID of the peer is the better hope.
  const bool is_second = std::exchange(operation.progress.steered, true);
  const auto resend_with = [&](const Steering& steering) {
    operation.steering = steering;
    return resend(operation);
  };
  const Steering other_gateway{.avoid = operation.gateway}, other_nid{.other_nid = true};
  const bool may_stand_in =
      !operation.is_on_portal_zero() && operation.header.destination == operation.target;
  if (is_second && may_stand_in && resend_with(other_nid)) return true;
  return resend_with(other_gateway) || (may_stand_in && resend_with(other_nid));
}

void Attempts::doubt(const Nid& nid) {
  const std::lock_guard lock{network_.mutex};
  const PeerNi* ni = network_.peers.find(nid);
  if (ni == nullptr) return;
  for (PeerNi* each : ni->peer->nis) Discovery::doubt(*each);
}

void Attempts::expire() {
  WaitList paused;
  paused.swap(paused_);
  while (!paused.empty()) {
    auto& operation = static_cast<Operation&>(paused.front());
    paused.pop_front();
    dispatch(operation);
  }
}

}  // namespace ulnet::core
