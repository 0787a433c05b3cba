// The TCP driver's engine over simulated streams. It reports no more than edge-triggered epoll
// would, so a driver that counts on more hangs.
#pragma once

#include "tests/sim/drivers/streams.hpp"

namespace ulnet::sim {

class StreamEngine final : public tcp::Engine {
 public:
  StreamEngine(Streams& streams, std::size_t batch_size, std::function<void()> wake)
      : streams_(streams), batch_size_(batch_size), wake_(std::move(wake)) {}

  Result<void> adopt(tcp::StreamId stream) override {
    streams_.watch(stream, [this](Readiness change) { report(change); });
    interests_[stream] = {};
    report(streams_.state(stream));
    return {};
  }

  void close(tcp::StreamId stream, bool reset) override {
    interests_.erase(stream);
    pending_.erase(stream);
    streams_.close(stream, reset);
  }

  void want_writable(tcp::StreamId stream, bool wanted) override {
    interests_.at(stream).writable = wanted;
    report(streams_.state(stream));
  }

  void mute(tcp::StreamId stream, bool muted) override {
    interests_.at(stream).muted = muted;
    report(streams_.state(stream));
  }

  std::span<const Readiness> collect() override {
    collected_.clear();
    for (const auto& [stream, readiness] : std::exchange(pending_, {})) {
      collected_.push_back(readiness);
    }
    return collected_;
  }

  std::size_t batch_size() const override { return batch_size_; }

  void read(std::span<Transfer> transfers) override {
    for (auto& each : transfers) each.result = streams_.read(each.stream, each.entries);
  }

  void write(std::span<Transfer> transfers) override {
    for (auto& each : transfers) each.result = streams_.write(each.stream, each.entries);
  }

  Health health(tcp::StreamId stream) override { return streams_.health(stream); }
  bool prepare_wait() override { return pending_.empty(); }
  int wait_fd() const override { return -1; }

 private:
  struct Interest {
    bool writable = false, muted = false;
  };

  void report(Readiness change) {
    const Interest interest = interests_.at(change.stream);
    const bool wanted = change.readable || change.hung_up || (change.writable && interest.writable);
    if (interest.muted || !wanted) return;
    Readiness& sum = pending_[change.stream];
    sum = {change.stream, sum.readable || change.readable,
           sum.writable || (change.writable && interest.writable), sum.hung_up || change.hung_up};
    wake_();
  }

  Streams& streams_;
  const std::size_t batch_size_;
  const std::function<void()> wake_;
  std::map<tcp::StreamId, Interest> interests_;
  std::map<tcp::StreamId, Readiness> pending_;
  std::vector<Readiness> collected_;
};

}  // namespace ulnet::sim
