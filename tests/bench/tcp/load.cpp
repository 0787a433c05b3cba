#include "tests/bench/tcp/load.hpp"

#include <thread>
#include <utility>

namespace bench {

void serve(Channel& channel, const Load& load) {
  for (Arrivals unanswered;;) {
    const Arrivals arrivals = channel.receive();
    unanswered.messages += arrivals.messages;
    unanswered.probes += arrivals.probes;
    while (unanswered.probes != 0 && channel.send(probe_bytes)) --unanswered.probes;
    while (unanswered.messages >= load.messages_per_ack() && channel.send(ack_bytes)) {
      unanswered.messages -= load.messages_per_ack();
    }
  }
}

Tally Client::run(Seconds length) {
  Tally tally;
  tally.round_trips.reserve(static_cast<std::size_t>(length.count() * 5e5));
  const auto start = Clock::now();
  auto now = start;
  while (now - start < length) {
    if (load_.rate > 0) {
      std::this_thread::sleep_until(start +
                                    Seconds{static_cast<double>(tally.messages) / load_.rate});
      now = Clock::now();
    }
    const Arrivals answers = exchange();
    const auto before = std::exchange(now, Clock::now());
    in_flight_ -= answers.messages * load_.messages_per_ack();
    tally.messages += answers.messages * load_.messages_per_ack();
    if (answers.probes != 0) {
      tally.round_trips.emplace_back(now - *std::exchange(probe_sent_, std::nullopt));
    } else if (load_.concurrency == 1 && !load_.probes) {
      tally.round_trips.emplace_back(now - before);
    }
  }
  tally.elapsed = now - start;
  return tally;
}

// Keeps the window full until some answer comes.
Arrivals Client::exchange() {
  for (;;) {
    if (load_.probes && !probe_sent_) {
      const auto now = Clock::now();
      if (channel_.send(probe_bytes)) probe_sent_ = now;
    }
    while (in_flight_ < load_.concurrency && channel_.send(load_.size_bytes)) ++in_flight_;
    if (const Arrivals answers = channel_.receive(); answers.total() != 0) return answers;
  }
}

}  // namespace bench
