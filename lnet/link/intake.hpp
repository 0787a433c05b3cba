#pragma once

#include "lnet/base/slab.hpp"
#include "lnet/discovery/recovery.hpp"
#include "lnet/link/drop_log.hpp"
#include "lnet/loop/deadlines.hpp"
#include "lnet/path/network_copy.hpp"

namespace ulnet::core {

// Owns the records of one worker's incoming messages. It counts what each link brings, and makes a
// peer wait that has more than its share in progress.
class Intake {
 public:
  Intake(Loop& loop, Network& network, const NetworkCopy& copy, Recovery& recovery)
      : drop_log(loop.runtime), loop_(loop), network_(network), copy_(copy), recovery_(recovery) {}

  // Both return null if there is no memory.
  Message* take_record();
  Message* admit(const wire::Header& header, WorkerLink& arrival);
  void recycle(Message& message);
  // Includes the free ones.
  template <class Visit>
  void for_each_record(Visit visit) {
    for (std::uint32_t slot = 0; slot < messages_.capacity(); ++slot) visit(*messages_.find(slot));
  }

  // Something has come by the link, which shows that both of its ends work.
  void note_arrival(WorkerLink& arrival, MessageType type) {
    ++arrival.traffic.received[static_cast<std::size_t>(type)];
    ++arrival.port.traffic.received[static_cast<std::size_t>(type)];
    const Link& link = arrival.link;
    if (link.remote != nullptr && (link.report_next_arrival.get() || !link.local.health.is_best() ||
                                   !link.remote->health.is_best())) [[unlikely]] {
      restore_health(arrival.link);
    }
  }
  void count_received(std::uint32_t size_bytes) {
    WorkerCounters& counters = loop_.counters;
    ++counters.received;
    counters.received_bytes += size_bytes;
  }
  [[gnu::noinline]] lnd::Verdict drop(const wire::Header& header, WorkerLink& arrival,
                                      DropCause cause);

  bool has_room_for_more(const WorkerLink& arrival) const;
  // The request waits unread, and returns at Stage::resume when its turn comes.
  [[gnu::noinline]] lnd::Verdict::Kind hold_back(Message& request);
  // Returns false if the wait is over already.
  static bool stop_waiting(Message& request);

  DropLog drop_log;

 private:
  [[gnu::noinline]] void restore_health(Link& link);
  [[gnu::noinline]] void relieve(WorkerLink& arrival);
  void wait_due(Message& request);

  Loop& loop_;
  Network& network_;
  const NetworkCopy& copy_;
  Recovery& recovery_;
  Slab<Message> messages_;
  Deadlines held_back_{loop_, [this](Message& request) { wait_due(request); }};
};

}  // namespace ulnet::core
