#include "lnet/link/recall.hpp"

namespace ulnet::core {
namespace {

// Most transfers end by themselves within this time, and many recalls share one sweep.
constexpr std::chrono::milliseconds sweep_period{50};

// When the message's connection must be closed to free its memory; never, unless it is recalled.
TimePoint force_time(const Message& message) {
  const bool has_memory = message.role == Role::request || message.role == Role::response;
  return has_memory ? message.force_at->load() : TimePoint::max();
}

}  // namespace

void Recall::start_sweeps() {
  if (loop_.runtime.is_stopping()) return;
  for (Recall* each : std::span{all_}.first(loop_.runtime.loops.size())) {
    if (each->asked_.exchange(true)) continue;
    each->loop_.post_task([each] {
      if (!each->is_armed()) each->loop_.timers.arm(*each, each->loop_.now() + sweep_period);
    });
  }
}

void Recall::expire() {
  const TimePoint now = loop_.now();
  // A message that is passing between two workers is missed, so one sweep is not enough.
  if (asked_.exchange(false)) until_ = now + lnd::release_grace;
  const bool found_sends = sweep_replies();
  const bool found_receives = sweep_receives();
  const bool found_delayed = faults_.hurry_if([](const Message& each) {
    return each.role == Role::operation ? each.aborted.load()
                                        : force_time(each) != TimePoint::max();
  });
  if (found_sends || found_receives || found_delayed || now < until_) {
    loop_.timers.arm(*this, now + sweep_period);
  }
}

bool Recall::sweep_replies() {
  bool found = false;
  transmitter_.for_each_timed([&](Message& each) {
    if (each.header.type != MessageType::reply || force_time(each) == TimePoint::max()) return;
    found = true;
    transmitter_.abort(each, false);
    if (loop_.now() >= force_time(each)) transmitter_.abort(each, true);
  });
  return found;
}

bool Recall::sweep_receives() {
  bool found = false;
  intake_.for_each_record([&](Message& each) {
    if (!each.receiving || each.held || force_time(each) == TimePoint::max()) return;
    found = true;
    ports_.give(each.arrival->port, [&](lnd::Endpoint& driver) { driver.abort_receive(each); });
    if (each.receiving && loop_.now() >= force_time(each)) {
      each.receiving = false;  // Asking again could close the next connection.
      monitor_.disconnect_soon(each.arrival->link);
    }
  });
  return found;
}

}  // namespace ulnet::core
