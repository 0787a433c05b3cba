#pragma once

#include <utility>

namespace ulnet {

// First in, first out, linked through a member of its items. It owns and allocates nothing.
template <class T, auto Next = &T::next>
class Queue {
 public:
  Queue() = default;
  Queue(Queue&& other) noexcept : head_(std::exchange(other.head_, nullptr)), tail_(other.tail_) {}
  Queue& operator=(Queue&& other) noexcept {
    head_ = std::exchange(other.head_, nullptr);
    tail_ = other.tail_;
    return *this;
  }

  bool empty() const { return head_ == nullptr; }
  T* front() const { return head_; }

  void push_back(T& item) {
    item.*Next = nullptr;
    (empty() ? head_ : tail_->*Next) = &item;
    tail_ = &item;
  }

  void push_front(T& item) {
    if (empty()) tail_ = &item;
    item.*Next = std::exchange(head_, &item);
  }

  // Null if empty.
  T* pop_front() { return empty() ? nullptr : std::exchange(head_, head_->*Next); }

  void append(Queue&& other) {
    if (other.empty()) return;
    (empty() ? head_ : tail_->*Next) = std::exchange(other.head_, nullptr);
    tail_ = other.tail_;
  }

  // Takes time in proportion to the item's place. Returns whether it was there.
  bool remove(T& item) {
    T* previous = nullptr;
    for (T* each = head_; each != nullptr; previous = std::exchange(each, each->*Next)) {
      if (each != &item) continue;
      (previous != nullptr ? previous->*Next : head_) = item.*Next;
      if (tail_ == &item) tail_ = previous;
      return true;
    }
    return false;
  }

 private:
  T* head_ = nullptr;
  T* tail_ = nullptr;
};

}  // namespace ulnet
