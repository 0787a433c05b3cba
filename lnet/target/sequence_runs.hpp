#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include <ulnet/portals.hpp>

namespace ulnet::core {

// A map from sequence numbers to values, in which neighbours with one value share an entry. A call
// that adds an entry may throw std::bad_alloc, and then changes nothing.
class SequenceRuns {
 public:
  std::optional<std::uint32_t> find(std::uint64_t sequence) {
    const auto run = first_not_before(sequence);
    if (run == runs_.end() || run->first > sequence) return std::nullopt;
    return run->value;
  }

  // The number must be absent.
  void add(std::uint64_t sequence, std::uint32_t value, TimePoint now) {
    const auto next = first_not_before(sequence);
    const bool joins_next = next != runs_.end() && next->first == sequence + 1 &&
                            next->value == value && may_follow(next->first);
    const bool joins_previous = next != runs_.begin() && next[-1].last + 1 == sequence &&
                                next[-1].value == value && may_follow(sequence);
    if (joins_previous) {
      next[-1].last = joins_next ? next->last : sequence;
      next[-1].added = now;
      if (joins_next) runs_.erase(next);
    } else if (joins_next) {
      next->first = sequence;
      next->added = now;
    } else {
      runs_.insert(next, Run{sequence, sequence, now, value});
    }
  }

  // Does what add() would if the number follows the last entry and can join it, and says so.
  bool extend(std::uint64_t sequence, std::uint32_t value, TimePoint now) {
    if (runs_.empty() || runs_.back().last + 1 != sequence || runs_.back().value != value ||
        !may_follow(sequence)) {
      return false;
    }
    runs_.back().last = sequence;
    runs_.back().added = now;
    return true;
  }

  void remove(std::uint64_t sequence) {
    auto run = first_not_before(sequence);
    if (run == runs_.end() || run->first > sequence) return;
    if (run->first < sequence) {
      run = runs_.insert(run, Run{run->first, sequence - 1, run->added, run->value}) + 1;
    }
    run->first = sequence + 1;
    if (run->first > run->last) runs_.erase(run);
  }

  // Forgets the entries to which nothing has been added since that time.
  void forget_before(TimePoint time) {
    runs_.erase(std::remove_if(runs_.begin(), runs_.end(),
                               [&](const Run& run) { return run.added < time; }),
                runs_.end());
  }
  void forget_lowest() { runs_.erase(runs_.begin()); }
  std::size_t size() const { return runs_.size(); }

 private:
  struct Run {
    std::uint64_t first, last;
    TimePoint added;
    std::uint32_t value;
  };
  using Runs = std::vector<Run>;

  // A run ends at each multiple of 2^20, so that old numbers are forgotten before they come again.
  static bool may_follow(std::uint64_t sequence) { return sequence % (1U << 20) != 0; }

  Runs::iterator first_not_before(std::uint64_t sequence) {
    if (runs_.empty() || runs_.back().last < sequence) return runs_.end();
    return std::partition_point(runs_.begin(), runs_.end(),
                                [&](const Run& run) { return run.last < sequence; });
  }

  Runs runs_;
};

}  // namespace ulnet::core
