// The callers that `max_handshakes` counts.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <tuple>

#include <ulnet/nid.hpp>

namespace ulnet::lnd {

// Callers in their handshake, and who must leave when there is no room: the oldest of the address
// that has the most. A flood from one address then pushes out only its own.
template <class Caller>
class WaitingRoom {
 public:
  struct Ticket {
    Nid address;
    std::uint64_t number = 0;
  };

  std::size_t size() const { return size_; }

  // Changes nothing if it throws.
  Ticket enter(const Nid& address, std::shared_ptr<Caller> caller) {
    Queue newcomer{{++latest_, std::move(caller)}};
    Ranks spare{Rank{}};
    Queue& queue = queues_[address];
    auto rank = queue.empty() ? spare.extract(spare.begin()) : ranks_.extract(rank_of(address));
    queue.merge(newcomer);
    rank.value() = rank_of(address);
    ranks_.insert(std::move(rank));
    ++size_;
    return {address, latest_};
  }

  // By value: it may be part of the caller.
  void leave(Ticket ticket) {
    auto rank = ranks_.extract(rank_of(ticket.address));
    Queue& queue = queues_.at(ticket.address);
    size_ -= queue.erase(ticket.number);
    if (queue.empty()) {
      queues_.erase(ticket.address);
    } else {
      rank.value() = rank_of(ticket.address);
      ranks_.insert(std::move(rank));
    }
  }

  template <class Predicate>
  void leave_if(Predicate must_leave) {
    for (auto next = queues_.begin(); next != queues_.end();) {
      const auto& [address, queue] = *next++;
      auto caller = queue.begin();
      // Counted, since the queue goes with its last caller.
      for (std::size_t left = queue.size(); left != 0; --left) {
        const auto& [number, each] = *caller++;
        if (must_leave(*each)) leave({address, number});
      }
    }
  }

  // Only if there is any.
  Caller& next_to_leave() const {
    return *queues_.at(std::get<Nid>(*ranks_.begin())).begin()->second;
  }

 private:
  using Queue = std::map<std::uint64_t, std::shared_ptr<Caller>>;
  using Rank = std::tuple<std::ptrdiff_t, std::uint64_t, Nid>;  // Minus the count; the oldest.
  using Ranks = std::set<Rank>;

  Rank rank_of(const Nid& address) const {
    const Queue& queue = queues_.at(address);
    return {-std::ssize(queue), queue.begin()->first, address};
  }

  std::map<Nid, Queue> queues_;
  Ranks ranks_;
  std::uint64_t latest_ = 0;
  std::size_t size_ = 0;
};

}  // namespace ulnet::lnd
