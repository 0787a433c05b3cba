#include "lnet/link/intake.hpp"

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

}  // namespace

Message* Intake::take_record() {
  Message* message = messages_.take();
  if (message == nullptr) return nullptr;
  loop_.counters.count_new_message();
  message->home = static_cast<std::uint8_t>(loop_.index);
  message->resends = 0;
  message->urgent = message->held = message->abandoned = message->direct_get = message->stands_in =
      false;
  message->stream = nullptr;
  message->arrival = nullptr;
  message->forward_to = nullptr;
  return message;
}

Message* Intake::admit(const wire::Header& header, WorkerLink& arrival) {
  Message* message = take_record();
  if (message == nullptr) return nullptr;
  ++arrival.arrivals_in_progress;
  message->arrival = &arrival;
  message->header = header;
  message->role = Role::request;
  return message;
}

void Intake::recycle(Message& message) {
  if (WorkerLink* arrival = message.arrival) {
    --arrival->arrivals_in_progress;
    const bool made_room = message.role != Role::discarded && message.role != Role::response;
    if ((arrival->held_back_count != 0 || arrival->overruns) && made_room) [[unlikely]] {
      relieve(*arrival);
    }
  }
  --loop_.counters.messages;
  messages_.give(message);
}

void Intake::restore_health(Link& link) {
  link.local.health.change(static_cast<int>(copy_.settings.health_sensitivity));
  link.remote->health.change(static_cast<int>(copy_.settings.health_sensitivity));
  if (!link.report_next_arrival.get()) return;
  const std::lock_guard lock{network_.mutex};
  recovery_.heard(link);
}

lnd::Verdict Intake::drop(const wire::Header& header, WorkerLink& arrival, DropCause cause) {
  const auto type = static_cast<std::size_t>(header.type);
  ++loop_.counters.dropped;
  loop_.counters.dropped_bytes += header.payload_bytes;
  ++arrival.traffic.dropped[type];
  ++arrival.port.traffic.dropped[type];
  drop_log.add(header, cause, loop_.now());
  return {lnd::Verdict::drop};
}

bool Intake::has_room_for_more(const WorkerLink& arrival) const {
  const std::uint32_t in_progress = arrival.arrivals_in_progress - arrival.held_back_count;
  return in_progress <= sure_arrivals_per_link || arrival.link.remote == nullptr ||
         in_progress <= max_arrivals_per_link(messages_.in_use());
}

lnd::Verdict::Kind Intake::hold_back(Message& request) {
  WorkerLink& arrival = *request.arrival;
  if (arrival.held_back_count == 0 && !arrival.overruns) arrival.last_relief = loop_.now();
  if (arrival.overruns || arrival.held_back_count == max_held_back_per_link) {
    return drop(request.header, arrival, DropCause::unread_responses).kind;
  }
  ++arrival.held_back_count;
  arrival.held_back.push_back(request);
  request.role = Role::held_back;
  request.held = true;
  held_back_.arm(request, loop_.now() + unread_patience);
  return lnd::Verdict::hold;
}

bool Intake::stop_waiting(Message& request) {
  if (!request.wait_hook.is_linked()) return false;
  request.wait_hook.unlink();
  --request.arrival->held_back_count;
  request.disarm_deadline();
  return true;
}

void Intake::relieve(WorkerLink& arrival) {
  arrival.last_relief = loop_.now();
  arrival.overruns = false;
  if (arrival.held_back.empty()) return;
  Message& next = arrival.held_back.front();
  stop_waiting(next);
  loop_.enqueue(next, Stage::resume);
}

void Intake::wait_due(Message& request) {
  WorkerLink& arrival = *request.arrival;
  if (const TimePoint due = arrival.last_relief + unread_patience; due > loop_.now()) {
    return held_back_.arm(request, due);
  }
  arrival.overruns = true;
  stop_waiting(request);
  request.discard(DropCause::unread_responses);
  loop_.enqueue(request, Stage::resume);
}

}  // namespace ulnet::core
