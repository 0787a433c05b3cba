// An operation's attempts: the waits before one, its path and handle, and whether another follows.
#include <algorithm>

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

// Requests that one node has unanswered at one peer. A ulnet peer takes at least twice as many.
constexpr unsigned request_window = 16384;
// Attempts that were refused or held up before they could arrive. They do not count as resends.
constexpr unsigned max_detours = 8;
constexpr unsigned max_early_copies = 3;
// How long after its answer a peer behind a kernel router is taken not to have restarted.
constexpr std::chrono::seconds instance_life{1};

bool is_on_portal_zero(const Operation& operation) {
  return operation.header.portal == wire::ping_portal;
}

// A kernel router may send a copy long after the original, when the target has restarted.
bool may_be_repeated(const Operation& operation, const Choice& choice) {
  return choice.through_kernel && !operation.allow_repeats && !is_on_portal_zero(operation);
}

}  // namespace

// Through the queue, so that no handler runs inside flush().
void Worker::fail_soon(Operation& operation, Errc status) {
  operation.link = nullptr;
  operation.outcome = {status};
  operation.progress.sending = true;
  enqueue(operation, Stage::left);
}

// The common case: a first attempt on the only path, with nothing to wait for. False: not that.
bool Worker::launch_directly(Operation& operation) {
  if (operation.progress.has_result || node_.is_stopping() || is_on_portal_zero(operation) ||
      operation.reach != Operation::Reach::any_nid || operation.fragments.on_device()) {
    return false;
  }
  PeerView* view = paths_.view(operation.target);
  if (view == nullptr || !(view->has_one_path || view->ni == nullptr) || !view->discovered ||
      view->discovery_asked || !view->backlog.empty() || !has_place_in_window(operation, *view)) {
    return false;
  }
  const bool to_self = view->ni == nullptr;
  take_place_in_window(operation, *view);
  Link& link = to_self ? *interfaces_.front()->ports[index_]->loopback : *view->paths.front().link;
  wire::Header& header = operation.header;
  header.source.nid = to_self ? header.destination.nid : link.local.nid;
  header.handle = {};
  if (operation.wants_response) {
    const std::uint64_t id = operation.id.load(std::memory_order_relaxed);
    header.handle = {wire::handle_bit::from_ulnet | link.cookie,
                     id + (view->salt << wire::sequence_shift)};
    operation.response_ticket.store(ticket_for(header.handle), std::memory_order_release);
    operation.progress.response_open = true;
  }
  operation.outgoing() =
      to_self && header.type == MessageType::get ? lnd::Payload{} : operation.fragments.all();
  operation.stands_in = false;
  operation.progress.sending = true;
  send_by(operation, link);
  return true;
}

void Worker::dispatch(Operation& operation) {
  if (operation.progress.has_result) return fail_soon(operation, operation.result);
  if (node_.is_stopping()) return fail_soon(operation, Errc::shut_down);
  PeerView* view = paths_.view(operation.target);
  if (view == nullptr) return fail_soon(operation, Errc::limit_reached);
  if (!is_on_portal_zero(operation)) [[likely]] {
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
bool Worker::enter_window(Operation& operation, PeerView& view) {
  if (operation.progress.in_window) return true;
  if (!view.backlog.empty() || !has_place_in_window(operation, view)) [[unlikely]] {
    view.backlog.push_back(operation);
    return false;
  }
  take_place_in_window(operation, view);
  return true;
}

bool Worker::has_place_in_window(const Operation& operation, const PeerView& view) const {
  return !operation.wants_response || view.unanswered * outboxes_.size() < request_window;
}

void Worker::take_place_in_window(Operation& operation, PeerView& view) {
  operation.progress.in_window = true;
  if (!operation.wants_response) return;
  operation.view = &view;
  ++view.unanswered;
}

void Worker::advance_backlog(PeerView& view) {
  while (!view.backlog.empty()) {
    auto& next = static_cast<Operation&>(view.backlog.front());
    if (!has_place_in_window(next, view)) return;
    view.backlog.pop_front();
    take_place_in_window(next, view);
    dispatch(next);
  }
}

// After an attempt that may have arrived, a PUT goes only to a node that would know the copy.
bool Worker::may_send_to(const Operation& operation, const PeerView& view) const {
  // The router may yet repeat it to that instance, and nothing can prove that the instance is gone.
  if (operation.progress.left_through_kernel && operation.instance != view.instance) return false;
  if (!operation.progress.may_have_arrived || operation.allow_repeats) [[likely]] {
    return true;
  }
  return operation.progress.numbered && operation.instance != 0 &&
         operation.instance == view.instance &&
         now() - operation.first_launched < PutLedger::memory / 2;
}

Choice Worker::choose_path(Operation& operation, PeerView& view) {
  Wish wish{.reach = operation.reach,
            .any_source = is_on_portal_zero(operation),
            .on_device = operation.fragments.on_device(),
            .size_bytes =
                static_cast<std::uint32_t>(operation.fragments.size_bytes() + operation.bulk_bytes),
            .steering = operation.progress.steered ? &operation.steering : nullptr,
            .takes_unconfirmed = is_on_portal_zero(operation)};
  if (!operation.source.is_any()) {
    for (const LocalNi* local : interfaces_) {
      if (local->nid == operation.source) wish.source = local;
    }
    if (wish.source == nullptr) return {.error = Errc::invalid_argument};
  }
  if (view.ni != nullptr) [[likely]] {
    return paths_.choose(view, wish);
  }
  if (wish.on_device) return {.error = Errc::not_supported};
  Link& loopback = *interfaces_.front()->ports[index_]->loopback;
  return {&loopback, &view.id.nid, loopback.cookie};
}

// A request that has only one way to go, straight to the NID that it names, needs no marks.
wire::Handle Worker::make_handle(Operation& operation, PeerView& view, const Choice& choice) {
  namespace bit = wire::handle_bit;
  std::uint64_t cookie = bit::from_ulnet | (choice.cookie & bit::secret);
  const bool routed = choice.gateway != nullptr;
  const bool stands_in = *choice.destination != view.id.nid;
  auto& progress = operation.progress;
  if (!progress.may_have_arrived) operation.instance = view.instance;
  if (is_on_portal_zero(operation)) cookie |= bit::portal_zero;
  if (routed || stands_in || choice.has_others || progress.numbered) {
    // Only ulnet has processes with a PID of their own. A kernel would acknowledge any handle.
    const bool full_node = view.id.pid == lustre_pid;
    if (!operation.wants_response && view.instance == 0 && full_node) return {};
    // A GET that may be sent again needs a number to find a buffer that its original has used up.
    const bool get = operation.header.type == MessageType::get;
    const bool needs_number =
        get ? operation.allow_repeats && view.instance != 0 && !is_on_portal_zero(operation)
            : !operation.allow_repeats;
    if (needs_number && !std::exchange(progress.numbered, true)) {
      operation.number = get ? view.next_get_number++ : view.next_put_number++;
    }
    if (progress.numbered) cookie |= bit::numbered;
    if (!operation.wants_response) cookie |= bit::no_ack;
    if (operation.reach == Operation::Reach::same_nid) cookie |= bit::pinned;
    if (is_on_portal_zero(operation)) {
      if (progress.steered && !operation.steering.through.is_any()) cookie |= bit::route_trial;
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

void Worker::launch(Operation& operation, PeerView& view, const Choice& choice) {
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
  if (operation.wants_response) {
    operation.response_ticket.store(ticket_for(header.handle), std::memory_order_release);
    operation.progress.response_open = true;
  }
  operation.stands_in = false;
  operation.progress.has_other_paths = choice.has_others;
  operation.progress.routed = choice.gateway != nullptr;
  if (choice.has_others || choice.gateway != nullptr) watch_attempt(operation, view, choice);
  operation.progress.sending = true;
  send_by(operation, link);
}

void Worker::watch_attempt(Operation& operation, PeerView& view, const Choice& choice) {
  operation.launched = now();
  if (!operation.progress.may_have_arrived) operation.first_launched = now();
  if (operation.wants_response && next_probe_ == TimePoint::max()) {
    next_probe_ = now() + probe_period;
  }
  if (choice.gateway != nullptr) {
    operation.gateway = *choice.gateway;
    if (operation.progress.numbered && may_be_repeated(operation, choice)) {
      operation.progress.left_through_kernel = true;
    }
    // No overdue response would tell of what such a PUT meets beyond the router.
    if (!operation.wants_response && choice.has_others && view.id.pid == lustre_pid &&
        paths_.is_trial_due(choice)) {
      const std::lock_guard lock{node_.network.mutex};
      node_.route_trials.examine(*choice.gateway, *choice.destination);
    }
  } else if (*choice.destination != view.id.nid && !is_on_portal_zero(operation)) {
    operation.stands_in = true;
    operation.link_epoch = choice.link->epoch.get();
  }
  if (!choice.has_others || is_on_portal_zero(operation)) return;
  operation.progress.loads_link = true;
  operation.bytes_ahead = choice.link->load.add(operation.weight_bytes());
}

void Worker::unload_link(Operation& operation) {
  if (std::exchange(operation.progress.loads_link, false)) {
    operation.link->load.add(-operation.weight_bytes());
  }
}

// With an NI, the operation waits for that NI's answer; otherwise for its peer's discovery.
void Worker::hold(Operation& operation, PeerView& view, PeerNi* unconfirmed) {
  view.held.push_back(operation);
  if (std::exchange(view.discovery_asked, true)) return;
  const auto release = [this, &view, optional = unconfirmed != nullptr](Errc status) {
    post_task([this, &view, status = optional ? Errc::ok : status] { release_held(view, status); });
  };
  const std::lock_guard lock{node_.network.mutex};
  if (unconfirmed != nullptr) return node_.discovery.request_evidence(*unconfirmed, release);
  node_.discovery.request(*view.ni, false, release);
}

void Worker::release_held(PeerView& view, Errc status) {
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

void Worker::attempt_failed(Operation& operation, const lnd::Outcome& outcome) {
  operation.close_response();
  if (operation.progress.has_result) return finish_if_done(operation);
  if (operation.progress.response_open) return;  // It got there after all.
  if (node_.is_stopping()) return settle(operation, Errc::shut_down);
  if (operation.link == nullptr) return settle(operation, outcome.status);
  unload_link(operation);
  if (const auto refusal = std::exchange(operation.refusal, std::nullopt)) {
    return attempt_refused(operation, *refusal);
  }
  // A GET that the driver answers cannot wait at its target for its original to break off.
  if (outcome.status == Errc::no_match && operation.progress.may_have_arrived &&
      operation.progress.numbered && ++operation.progress.detours <= max_early_copies) {
    return attempt_refused(operation, wire::Refusal::busy);
  }
  if (!outcome.never_left) operation.progress.may_have_arrived = true;
  if (outcome.never_left && outcome.health == lnd::Health::ok &&
      outcome.status == stale_choice.status) {
    return detour(operation, outcome.status);
  }
  if (!is_path_failure(outcome) || !resend(operation)) settle(operation, outcome.status);
}

// Returns whether the operation goes on.
bool Worker::resend(Operation& operation) {
  if (!may_resend(operation)) return false;
  keep_current();
  PeerView* view = paths_.view(operation.target);
  if (view == nullptr || view->ni == nullptr || !may_send_to(operation, *view)) return false;
  const bool undiscovered = !view->discovered && !is_on_portal_zero(operation);
  const Choice choice = choose_path(operation, *view);
  if (choice.is_sound() && !undiscovered) {
    count_resend(operation);
    launch(operation, *view, choice);
    return true;
  }
  // Another rail may only need to answer for itself first.
  PeerNi* unconfirmed = choice.unconfirmed;
  if (unconfirmed == nullptr && !undiscovered && operation.reach != Operation::Reach::same_nid &&
      !is_on_portal_zero(operation)) {
    unconfirmed = paths_.unconfirmed_rail(*view);
  }
  if (unconfirmed == nullptr &&
      !(undiscovered && (choice.is_sound() || paths_.unconfirmed_rail(*view) != nullptr))) {
    return false;
  }
  count_resend(operation);
  hold(operation, *view, undiscovered ? nullptr : unconfirmed);
  return true;
}

// Each router finds out for itself that a rail has died, and the sender cannot avoid that rail. So
// one fault beyond the gateways can cost more attempts than retry_count.
void Worker::allow_extra_resend(Operation& operation) {
  if (operation.resends == 0 || may_resend(operation) || operation.progress.detours >= max_detours)
    return;
  ++operation.progress.detours;
  --operation.resends;
}

void Worker::detour(Operation& operation, Errc status) {
  if (++operation.progress.detours > max_detours) return settle(operation, status);
  keep_current();
  dispatch(operation);
}

void Worker::attempt_refused(Operation& operation, wire::Refusal refusal) {
  if (refusal == wire::Refusal::busy) {
    paused_.push_back(operation);
    if (!unpauser_.is_armed()) timers_.arm(unpauser_, now() + busy_pause);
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
    node_.log(LogLevel::warning, "address conflict: {} knows another node that lists {}",
              operation.target.nid, local.nid);
    {
      const std::lock_guard lock{node_.network.mutex};
      node_.recovery.set_health(local, 1);  // It ranks last, but is not announced as down.
    }
    return detour(operation, Errc::no_match);
  }
  if (refusal == wire::Refusal::lost) {
    operation.progress.may_have_arrived = true;
    allow_extra_resend(operation);
    if (leave_route(operation)) return;
    operation.steering = {};  // The same router may well have a new connection.
    if (!resend(operation)) settle(operation, Errc::connection_lost);
  } else if (!leave_route(operation)) {
    settle(operation, Errc::unreachable);
  }
}

// Resends by another gateway or NID than that of the last attempt. Returns whether it has.
bool Worker::leave_route(Operation& operation) {
  if (!operation.progress.routed || !operation.progress.has_other_paths) return false;
  if (operation.progress.steered && is_on_portal_zero(operation) && operation.resends == 0) {
    return false;  // It belongs to a trial of one way.
  }
  if (operation.target.pid == lustre_pid) {
    const std::lock_guard lock{node_.network.mutex};
    node_.route_trials.examine(operation.gateway, operation.header.destination.nid);
  }
  // After a second gateway has failed too, another NID of the peer is the better hope.
  const bool is_second = std::exchange(operation.progress.steered, true);
  const auto resend_with = [&](const Steering& steering) {
    operation.steering = steering;
    return resend(operation);
  };
  const Steering other_gateway{.avoid = operation.gateway}, other_nid{.other_nid = true};
  const bool may_stand_in =
      !is_on_portal_zero(operation) && operation.header.destination == operation.target;
  if (is_second && may_stand_in && resend_with(other_nid)) return true;
  return resend_with(other_gateway) || (may_stand_in && resend_with(other_nid));
}

void Worker::doubt(const Nid& nid) {
  const std::lock_guard lock{node_.network.mutex};
  const PeerNi* ni = node_.network.peers.find(nid);
  if (ni == nullptr) return;
  for (PeerNi* each : ni->peer->nis) Discovery::doubt(*each);
}

void Worker::unpause() {
  WaitList paused;
  paused.swap(paused_);
  while (!paused.empty()) {
    auto& operation = static_cast<Operation&>(paused.front());
    paused.pop_front();
    dispatch(operation);
  }
}

}  // namespace ulnet::core
