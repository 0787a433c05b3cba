#pragma once

#include <atomic>
#include <cstdint>

namespace ulnet {

// A value that one thread writes and any thread reads, at the cost of a plain integer.
template <class T>
class Published {
 public:
  Published(T value = {}) : value_(value) {}
  T get() const { return value_.load(std::memory_order_relaxed); }
  void set(T value) { value_.store(value, std::memory_order_relaxed); }
  void operator+=(T amount) { set(get() + amount); }
  void operator-=(T amount) { set(get() - amount); }
  void operator++() { *this += 1; }
  void operator--() { *this -= 1; }

 private:
  std::atomic<T> value_;
};

using Counter = Published<std::uint64_t>;

}  // namespace ulnet
