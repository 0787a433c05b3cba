#pragma once

#include <map>
#include <mutex>

#include "lnet/peer/records.hpp"

namespace ulnet::core {

// Times the large requests that a router has chosen a rail for, until their responses pass back.
// A send that completes says little of a rail's speed, and nothing of a GET's. Any worker may call
// this, since a request and its response come by different links.
class AnswerWatch {
 public:
  static constexpr std::size_t max_requests = 1 << 16;
  // A request that has no response by then no longer counts as work of its rail.
  static constexpr std::chrono::seconds patience{10};

  void add(const wire::Header& request, Link& link, TimePoint now);
  // For a response or a refusal. Only one that is `timed` gives a sample.
  void end(const wire::Handle& handle, bool timed, TimePoint now);
  bool is_empty() const { return count_.get() == 0; }

 private:
  using Key = std::pair<std::uint64_t, std::uint64_t>;
  struct Request {
    std::shared_ptr<Link> link;
    std::int64_t weight_bytes, bytes_ahead;
    TimePoint sent;
  };
  void forget_unanswered(TimePoint now);

  std::mutex mutex_;
  std::map<Key, Request> requests_;
  Published<std::size_t> count_;
  TimePoint next_sweep_;
};

}  // namespace ulnet::core
