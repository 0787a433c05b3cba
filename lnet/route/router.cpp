#include "lnet/route/router.hpp"

#include "lnet/node/node.hpp"

namespace ulnet::core {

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
  message.arrival->last_sign_of_life.set(worker_.now());
  if (!destination.forward_share)
    destination.forward_share = await_memory([] { return std::make_unique<ForwardShare>(); });
  ForwardShare& share = *destination.forward_share;
  const std::size_t pool = pool_of(message);
  if (share.overloaded && share.buffers[pool].demand() >= share_limit(pool)) {
    return lnd::Verdict::drop;
  }
  message.role = Role::forwarded;
  message.forward_to = &destination;
  message.place = Place::share_queue;
  if (!share.buffers[pool].take(message, share_limit(pool))) {
    waiting_.arm(message, worker_.now() + longest_wait);
  } else if (take_hop_credit(message)) {
    return lnd::Verdict::place;
  }
  message.held = true;
  return lnd::Verdict::hold;
}

bool Router::take_hop_credit(Message& message) {
  Link& hop = *message.arrival;
  message.place = Place::hop_queue;
  return hop.router_credits.take(message, hop.local.router_credits.get()) && take_buffer(message);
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
  auto memory = worker_.node().memory.allocate(size_bytes);
  if (!memory) {
    return worker_.node().log(LogLevel::error, "no router buffer: {}", memory.error().message());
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
  if (pool.free.empty()) if_memory_allows([&] { grow(pool, buffer_bytes[index]); });
  if (pool.free.empty()) return;
  message.router_buffer = {pool.free.back(), message.header.payload_bytes};
  pool.free.pop_back();
  message.incoming() = {&message.router_buffer, 0, message.router_buffer.size};
}

void Router::resume(Message& message) { worker_.enqueue(message, Stage::resume); }

void Router::give_hop_credit(Message& message) {
  Link& hop = *message.arrival;
  hop.router_credits.give();
  while (Message* next = hop.router_credits.grant(hop.local.router_credits.get())) {
    if (take_buffer(*next)) resume(*next);
  }
}

void Router::give_share(Message& message) {
  const std::size_t pool = pool_of(message);
  ForwardShare& share = *message.forward_to->forward_share;
  share.buffers[pool].give();
  if (share.buffers[pool].demand() <= share_limit(pool) / 2) share.overloaded = false;
  while (Message* next = share.buffers[pool].grant(share_limit(pool))) {
    waiting_.disarm(*next);
    if (take_hop_credit(*next)) resume(*next);
  }
}

bool Router::stop_waiting(Message& message) {
  const Place place = std::exchange(message.place, Place::elsewhere);
  if (place == Place::share_queue) {
    waiting_.disarm(message);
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

bool Router::drop_overdue(TimePoint now) {
  bool any = false;
  while (Message* message = waiting_.pop_due(now)) {
    message->forward_to->forward_share->overloaded = true;
    stop_waiting(*message);
    message->role = Role::discarded;
    message->incoming() = {};
    resume(*message);
    any = true;
  }
  return any;
}

void Router::forward(Message& message) {
  give_hop_credit(message);
  if (message.incoming().size() != message.header.payload_bytes) {
    message.outcome.status = Errc::no_memory;
  }
  if (message.outcome.status != Errc::ok) return finish(message);
  message.outgoing() = message.incoming();
  send_on(message, false);
}

void Router::send_on(Message& message, bool is_resend) {
  Paths& paths = worker_.paths();
  Choice choice;
  PeerView* destination = paths.view(message.forward_to->id);
  if (destination != nullptr && destination->ni != nullptr) {
    choice = paths.choose(*destination, {.reach = Operation::Reach::same_nid, .any_source = true});
    // On the last hop, another NID of the same peer is better than a dead one.
    if (destination->multi_rail && !destination->paths.empty() &&
        (!choice.is_sound() || !destination->ni->up.get())) {
      choice = paths.choose(*destination, {.any_source = true});
    }
  }
  if (choice.link != nullptr && !is_resend &&
      hop_checks_.holds(message, *choice.link, worker_.now())) {
    return;
  }
  const auto is_given_up = [](const Link& link) {
    return !link.remote->up.get() && link.local.drops_for_dead_peers.get();
  };
  if (choice.link == nullptr || is_given_up(*choice.link) || (is_resend && !choice.is_sound())) {
    message.outcome.status = Errc::unreachable;
    return finish(message);
  }
  if (is_resend) worker_.count_resend(message);
  message.header.destination.nid = *choice.destination;
  worker_.send_by(message, *choice.link);
}

void Router::left(Message& message) {
  // The sender cannot know of a duplicate that is made here, so none is risked.
  if (message.outcome.status != Errc::ok && message.outcome.never_left &&
      worker_.may_resend(message)) {
    return send_on(message, true);
  }
  finish(message);
}

void Router::finish(Message& message) {
  if (message.outcome.status == Errc::ok) {
    ++worker_.counters().forwarded;
    worker_.counters().forwarded_bytes += message.header.payload_bytes;
  } else {
    worker_.count_drop(message.header, *message.arrival);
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
  worker_.recycle(message);
}

}  // namespace ulnet::core
