#pragma once

#include <deque>

#include <ulnet/support/list.hpp>

namespace ulnet::ofi {

// Objects that are used again, and never move. Each has a `hook`, by which its user lists it.
template <class T>
class Pool {
 public:
  // The object that the next take() returns, as its last user left it. Only this can throw.
  T& next() {
    if (free_.empty()) free_.push_front(all_.emplace_back());
    return free_.front();
  }
  T& take() {
    T& item = next();
    item.hook.unlink();
    return item;
  }
  void give_back(T& item) {
    item.hook.unlink();
    free_.push_front(item);
  }

 private:
  std::deque<T> all_;
  List<T, &T::hook> free_;
};

}  // namespace ulnet::ofi
