// A virtual clock, the events that are due on it, and the one source of randomness.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include <ulnet/portals.hpp>

namespace ulnet::sim {

using namespace std::chrono_literals;

// Something that must hold does not.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
  Violation(std::string name, const std::string& details)
      : std::runtime_error(name + ": " + details), check(std::move(name)) {}

  std::string check = "other";  // The name of the check that found it.
};

template <class T>
T expect(Result<T> result) {
  if (!result) throw Violation{result.error().message()};
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

class World {
 public:
  explicit World(std::uint64_t seed) : random_(seed) {}

  TimePoint now() const { return now_; }

  // Not the standard distributions, whose results differ between libraries.
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  bool one_in(std::uint64_t n) { return below(n) == 0; }
  Duration between(Duration least, Duration most) {
    return least + Duration{below(static_cast<std::uint64_t>((most - least).count()) + 1)};
  }

  void after(Duration delay, std::function<void()> action) {
    events_.push_back({now_ + delay, ++count_, std::move(action)});
    std::push_heap(events_.begin(), events_.end());
  }

  // Returns whether `done` came true within the time.
  bool run_until(const std::function<bool()>& done, Duration longest) {
    const TimePoint end = now_ + longest;
    while (!done()) {
      if (events_.empty() || events_.front().due > end) {
        now_ = end;
        return false;
      }
      std::pop_heap(events_.begin(), events_.end());
      const Event event = std::move(events_.back());
      events_.pop_back();
      now_ = event.due;
      event.action();
    }
    return true;
  }

  void run_for(Duration time) {
    run_until([] { return false; }, time);
  }

  std::uint64_t event_count() const { return count_; }

 private:
  struct Event {
    TimePoint due;
    std::uint64_t order;
    std::function<void()> action;
    bool operator<(const Event& other) const {
      return due != other.due ? due > other.due : order > other.order;
    }
  };

  std::mt19937_64 random_;
  TimePoint now_{1000h};
  std::uint64_t count_ = 0;
  std::vector<Event> events_;
};

}  // namespace ulnet::sim
