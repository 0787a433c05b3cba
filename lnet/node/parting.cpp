#include "lnet/node/parting.hpp"

#include <thread>

namespace ulnet::core {
namespace {

constexpr std::chrono::seconds longest_parting{2};
// A peer that has had no PUT for this long is taken to have read all, and cannot delay the stop.
constexpr std::chrono::seconds unread_put_life{10};
constexpr std::chrono::milliseconds parting_nap{1};

bool may_hold_unread_puts(const Link& link, TimePoint now) {
  if (link.remote == nullptr || link.suspect.get() || !link.local.link_up.get()) return false;
  bool is_recent = false;
  link.for_each_part([&](unsigned, const WorkerLink& part) {
    is_recent |= part.last_put_without_ack.get() > now - unread_put_life;
  });
  return is_recent;
}

}  // namespace

// Closing a link loses what the peer has not read. A ping travels behind the link's small messages,
// so its answer shows that they have been read.
void await_last_puts(Pinger& pinger, const Worker::All& workers) {
  Network& network = pinger.network;
  Runtime& runtime = network.runtime;
  const TimePoint end = runtime.now() + longest_parting;
  for (const auto& worker : workers) {
    while (worker->parts.straight_sender.has_waiting() && runtime.now() < end) {
      std::this_thread::sleep_for(parting_nap);
    }
  }
  std::unique_lock lock{network.mutex};
  if_memory_allows([&] {
    const auto unanswered = std::make_shared<std::size_t>(0);
    const OnAnswer count_answer = [&network, unanswered](auto&, auto&) {
      if (--*unanswered == 0) network.changed.notify_all();
    };
    for (LocalNi* local : network.interfaces) {
      for (const Link& link : local->links) {
        if (!may_hold_unread_puts(link, runtime.now())) continue;
        pinger.ask({link.next_hop, local->nid, Reach::same_nid, 2 * longest_parting}, count_answer);
        ++*unanswered;
      }
    }
    if (network.changed.wait_until(lock, end, [&] { return *unanswered == 0; })) return;
    runtime.log(LogLevel::warning,
                "the node stops, and PUTs without ACK may be unread on {} of its links",
                *unanswered);
  });
}

void log_lost_puts(Runtime& runtime, const Worker::All& workers) {
  std::uint64_t lost = 0;
  for (const auto& worker : workers) lost += worker->parts.straight_sender.lost_in_stop();
  if (lost == 0) return;
  runtime.log(LogLevel::warning, "the node stopped before {} of its PUTs without ACK could leave",
              lost);
}

}  // namespace ulnet::core
