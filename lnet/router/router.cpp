#include "lnet/router/router.hpp"

namespace ulnet::core {
namespace {

// A ulnet sender names one NID and leaves the rails to the last hop. A kernel has chosen itself.
bool leaves_rail_open(const wire::Header& header) {
  return is_request(header.type) && header.portal != wire::ping_portal &&
         wire::is_from_ulnet(header.handle) &&
         !wire::has_any(header.handle, wire::handle_bit::pinned);
}

}  // namespace

std::array<int, 3> Router::pool_limits(const control::Settings& settings, unsigned workers) {
  const auto part = [&](std::uint32_t total) { return std::max<int>(1, total / workers); };
  return {part(settings.tiny_buffers), part(settings.small_buffers), part(settings.large_buffers)};
}

void Router::set_limits(const std::array<int, 3>& limits) {
  for (std::size_t i = 0; i < pools_.size(); ++i) pools_[i].limit = limits[i];
}

std::size_t Router::pool_of(const Message& message) {
  const std::size_t size = message.header.payload_bytes;
  return size == 0 ? 0 : size <= buffer_bytes[1] ? 1 : 2;
}

int Router::share_limit(std::size_t pool) const {
  return std::max(1, (pools_[pool].limit - pools_[pool].credits.demand()) / free_per_held);
}

lnd::Verdict::Kind Router::admit(Message& message, PeerView& destination) {
  message.arrival->link.last_sign_of_life.set(loop_.now());
  if (!destination.forward_share)
    destination.forward_share = with_reserve([] { return std::make_unique<ForwardShare>(); });
  ForwardShare& share = *destination.forward_share;
  const std::size_t pool = pool_of(message);
  message.forward_to = &destination;
  if (share.overloaded && share.buffers[pool].demand() >= share_limit(pool)) {
    return turn_away(message);
  }
  message.role = Role::forwarded;
  message.place = Place::share_queue;
  if (!share.buffers[pool].take(message, share_limit(pool))) {
    keep_waiting(message, share.stalled_at(loop_.now()));
  } else if (take_hop_credit(message)) {
    return lnd::Verdict::place;
  }
  message.held = true;
  return lnd::Verdict::hold;
}

void Router::keep_waiting(Message& message, TimePoint until) {
  waiting_.arm(message, std::min(until, loop_.now() + holding_notice_period));
  send_holding_notice(message);
}

Router::NextHops Router::next_hops_of(const Message& message) {
  NextHops hops;
  PeerView* destination = views_.view(message.forward_to->id);
  if (destination == nullptr || destination->ni == nullptr) return hops;
  views_.for_each_next_hop(*destination, [&](const Link& link) {
    if (link.last_stall.get() > loop_.now() - stall_report_life) {
      hops.any_stalled = true;
    } else {
      hops.last_heard = std::max(hops.last_heard, link.last_sign_of_life.get());
    }
  });
  return hops;
}

// The hop's pings wait behind a message that is held or slow, and must not be taken for lost.
void Router::send_holding_notice(const Message& message) {
  WorkerLink& hop = *message.arrival;
  const TimePoint now = loop_.now();
  if (now < hop.next_holding_notice) return;
  hop.next_holding_notice = now + holding_notice_period;
  const PeerView* neighbour = views_.view(hop.link.next_hop);
  if (neighbour == nullptr || neighbour->instance == 0) return;
  const wire::Header question{.destination = {hop.link.local.nid},
                              .source = hop.link.next_hop,
                              .type = MessageType::get,
                              .handle = {wire::handle_bit::from_ulnet, 0}};
  const bool is_blocked = message.place == Place::share_queue && next_hops_of(message).any_stalled;
  responder_.notify_sender(question, hop,
                           is_blocked ? wire::Refusal::blocked : wire::Refusal::holding, {});
}

lnd::Verdict::Kind Router::turn_away(Message& message) {
  intake_.drop(message.header, *message.arrival, DropCause::destination_stalled);
  if (!responder_.may_refuse(message)) return lnd::Verdict::drop;
  return message.answer_only(wire::Refusal::busy);
}

bool Router::take_hop_credit(Message& message) {
  WorkerLink& hop = *message.arrival;
  message.place = Place::hop_queue;
  return hop.router_credits.take(message, hop.link.local.router_credits.get()) &&
         take_buffer(message);
}

bool Router::take_buffer(Message& message) {
  Pool& pool = pools_[pool_of(message)];
  message.place = Place::pool_queue;
  if (!pool.credits.take(message, pool.limit)) return false;
  fill(message);
  return true;
}

void Router::grow(Pool& pool, std::size_t size_bytes) {
  pool.free.reserve(std::bit_ceil(pool.all.size() + 1));  // So that a buffer can always return.
  auto memory = memory_.allocate(size_bytes);
  if (!memory) {
    return loop_.runtime.log(LogLevel::error, "no router buffer: {}", memory.error().message());
  }
  pool.free.push_back(pool.all.emplace_back(std::move(*memory)).data());
}

// Without memory the payload has no place, and forward() drops the message.
void Router::fill(Message& message) {
  const std::size_t index = pool_of(message);
  Pool& pool = pools_[index];
  message.place = Place::elsewhere;
  message.router_buffer = {};
  message.incoming() = {};
  if (index == 0) return;
  if (index == 2) waiting_.arm(message, loop_.now() + holding_notice_period);
  if (pool.free.empty()) if_memory_allows([&] { grow(pool, buffer_bytes[index]); });
  if (pool.free.empty()) return;
  message.router_buffer = {pool.free.back(), message.header.payload_bytes};
  pool.free.pop_back();
  message.incoming() = {&message.router_buffer, 0, message.router_buffer.size};
}

void Router::resume(Message& message) { loop_.enqueue(message, Stage::resume); }

void Router::give_hop_credit(Message& message) {
  WorkerLink& hop = *message.arrival;
  hop.router_credits.give();
  while (Message* next = hop.router_credits.grant(hop.link.local.router_credits.get())) {
    if (take_buffer(*next)) resume(*next);
  }
}

void Router::give_share(Message& message) {
  const std::size_t pool = pool_of(message);
  ForwardShare& share = *message.forward_to->forward_share;
  share.buffers[pool].give();
  if (share.buffers[pool].demand() == 0) share.overloaded = false;
  while (Message* next = share.buffers[pool].grant(share_limit(pool))) {
    next->disarm_deadline();
    if (take_hop_credit(*next)) resume(*next);
  }
}

bool Router::stop_waiting(Message& message) {
  const Place place = std::exchange(message.place, Place::elsewhere);
  if (place == Place::share_queue) {
    message.disarm_deadline();
    message.forward_to->forward_share->buffers[pool_of(message)].stop_waiting(message);
    return true;
  }
  if (place == Place::hop_queue) {
    message.arrival->router_credits.stop_waiting(message);
  } else if (place == Place::pool_queue) {
    pools_[pool_of(message)].credits.stop_waiting(message);
    give_hop_credit(message);
  } else {
    return false;
  }
  give_share(message);
  return true;
}

void Router::wait_due(Message& message) {
  if (message.place != Place::share_queue) return keep_waiting(message, TimePoint::max());
  ForwardShare& share = *message.forward_to->forward_share;
  // This worker's messages may only be queued behind those of the others.
  if (const PeerNi* ni = message.forward_to->ni) share.note_progress(ni->last_forwarded.get());
  const TimePoint due = share.stalled_at(loop_.now(), next_hops_of(message).last_heard);
  if (due > loop_.now()) return keep_waiting(message, due);
  share.overloaded = true;
  stop_waiting(message);
  if (turn_away(message) == lnd::Verdict::drop) message.answer_only(Message::no_answer);
  resume(message);
}

void Router::forward(Message& message) {
  give_hop_credit(message);
  if (message.outcome.status != Errc::ok) return finish(message, DropCause::broken_off);
  if (message.incoming().size() != message.header.payload_bytes) {
    message.outcome.status = Errc::no_memory;
    return finish(message, DropCause::no_room);
  }
  const wire::Header& header = message.header;
  if (!answers_.is_empty() &&
      (header.type == MessageType::ack || header.type == MessageType::reply)) {
    answers_.end(header.handle, !wire::refusal_in(header), loop_.now());
  }
  message.outgoing() = message.incoming();
  send_on(message, false);
}

Choice Router::choose_next_hop(const Message& message, PeerView& destination) {
  const wire::Header& header = message.header;
  const bool request = is_request(header.type);
  const bool is_ping = request && header.portal == wire::ping_portal;
  PathNeeds needs{.reach = Reach::same_nid,
                  .any_source = true,
                  .size_bytes = header.payload_bytes + (request ? header.length_bytes : 0)};
  if (leaves_rail_open(header) && !views_.paths(destination).empty()) {
    needs.reach = Reach::same_net;
  }
  const Choice choice = chooser_.choose(destination, needs);
  if (!destination.multi_rail || views_.paths(destination).empty() ||
      (choice.is_sound() && !choice.link->is_next_hop_down() &&
       (is_ping || !choice.link->unproven.get()))) {
    return choice;
  }
  // Any other NID of the same peer is better than a dead one.
  needs.reach = Reach::any_nid;
  const Choice other = chooser_.choose(destination, needs);
  // Not one on the sender's own net, though: its answer could not come back through this router.
  const bool is_better = other.link != nullptr && other.gateway == nullptr &&
                         other.destination->net() != header.source.nid.net();
  return is_better ? other : choice;
}

// Tells the sender of a route trial how its destination fares here. False: the next hop is stuck,
// and the ping must fail, although it might pass where bulk does not.
bool Router::answer_trial(const Message& ping, const Choice& choice) {
  const TimePoint now = loop_.now();

  const Link& link = *choice.link;
  if (link.last_stall.get() > now - stall_report_life) return false;
  const bool vouches = choice.gateway == nullptr && !link.report_next_arrival.get();
  responder_.notify_sender(ping.header, *ping.arrival,
                           vouches ? wire::Refusal::passed_on : wire::Refusal::passed_on_blindly,
                           {});
  return true;
}

void Router::send_on(Message& message, bool is_resend) {
  const TimePoint now = loop_.now();
  PeerView* destination = views_.view(message.forward_to->id);
  const bool is_known = destination != nullptr && destination->ni != nullptr;
  const Choice choice = is_known ? choose_next_hop(message, *destination) : Choice{};
  const bool is_trial = wire::is_route_trial(message.header);
  if (choice.link != nullptr && !is_trial && hop_checks_.holds(message, *choice.link, now)) return;
  const auto is_given_up = [](const Link& link) {
    return link.is_next_hop_down() && link.local.drops_for_dead_peers.get();
  };
  if (is_trial && is_known) monitor_.report_losses(message, *destination);
  if (choice.link == nullptr || is_given_up(*choice.link) || (is_resend && !choice.is_sound())) {
    message.outcome = {.status = Errc::unreachable, .never_left = true};
    return finish(message, DropCause::no_way_on);
  }
  if (is_trial && !answer_trial(message, choice)) {
    message.outcome = {.status = Errc::unreachable, .never_left = true};
    return finish(message, DropCause::next_hop_silent);
  }
  if (choice.has_others && choice.gateway == nullptr && leaves_rail_open(message.header) &&
      wire::wants_ack(message.header.handle)) {
    if (is_resend) answers_.end(message.header.handle, false, now);
    answers_.add(message.header, *choice.link, now);
  }
  message.header.destination.nid = *choice.destination;
  message.stands_in = *choice.destination != destination->id.nid;
  message.link_epoch = choice.link->epoch.get();
  message.forward_to->forward_share->begin_send(message.header.payload_bytes, now);
  transmitter_.send_by(message, *choice.link);
}

void Router::left(Message& message) {
  const bool ok = message.outcome.status == Errc::ok;
  message.forward_to->forward_share->end_send(message.header.payload_bytes, ok, loop_.now());
  // Seldom, since the workers share the value.
  if (PeerNi* ni = message.forward_to->ni;
      ok && message.header.payload_bytes != 0 && ni != nullptr &&
      loop_.now() - ni->last_forwarded.get() > progress_grain) {
    ni->last_forwarded.set(loop_.now());
  }
  // The sender cannot know of a duplicate that is made here, so none is risked.
  if (!ok && message.outcome.never_left && transmitter_.may_resend(message)) {
    transmitter_.count_resend(message);
    return send_on(message, true);
  }
  finish(message, DropCause::forwarding_failed);
}

// `cause` counts only if the outcome is a failure.
void Router::finish(Message& message, DropCause cause) {
  const bool ok = message.outcome.status == Errc::ok;
  if (ok) {
    ++loop_.counters.forwarded;
    loop_.counters.forwarded_bytes += message.header.payload_bytes;
  } else {
    message.header.destination = message.forward_to->id;
    answers_.end(message.header.handle, false, loop_.now());
    intake_.drop(message.header, *message.arrival, cause);
  }
  Pool& pool = pools_[pool_of(message)];
  if (message.router_buffer.data != nullptr) {
    pool.free.push_back(static_cast<std::byte*>(message.router_buffer.data));
  }
  pool.credits.give();
  while (Message* next = pool.credits.grant(pool.limit)) {
    fill(*next);
    resume(*next);
  }
  give_share(message);
  if (ok || cause == DropCause::broken_off || !responder_.may_refuse(message)) {
    return intake_.recycle(message);
  }
  responder_.refuse(message, cause == DropCause::no_room  ? wire::Refusal::busy
                             : message.outcome.never_left ? wire::Refusal::unreachable
                                                          : wire::Refusal::lost);
}

}  // namespace ulnet::core
