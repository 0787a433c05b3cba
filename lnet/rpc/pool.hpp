#pragma once

#include <bit>
#include <memory>
#include <mutex>
#include <vector>

#include <ulnet/support/spin_lock.hpp>

namespace ulnet::rpc {

// Objects that are made on demand, reused newest first, and last as long as the pool. Any thread.
template <class T>
class Pool {
 public:
  // Null if none is free.
  T* take() {
    const std::lock_guard lock{lock_};
    if (free_.empty()) return nullptr;
    T* item = free_.back();
    free_.pop_back();
    return item;
  }

  // Takes in a new one, which is in use.
  T& adopt(std::unique_ptr<T> item) {
    const std::lock_guard lock{lock_};
    free_.reserve(std::bit_ceil(all_.size() + 1));  // So that give() cannot fail.
    return *all_.emplace_back(std::move(item));
  }

  void give(T& item) {
    const std::lock_guard lock{lock_};
    free_.push_back(&item);
  }

 private:
  SpinLock lock_;
  std::vector<std::unique_ptr<T>> all_;
  std::vector<T*> free_;
};

}  // namespace ulnet::rpc
