#pragma once

#include <array>
#include <memory>

#include <ulnet/lnd/header.hpp>
#include <ulnet/portals.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet::core {

struct WorkerLink;

// The events of messages that took the straight path, and so have no record to wait in. They wait
// here until no driver is running. When the queue is full, messages take the general path.
class EventQueue {
 public:
  struct Entry {
    Event event;
    EventHandler* handler;
    WorkerLink* ack_by;  // If not null, an ACK with this handle follows the event.
    wire::Handle handle;
  };

  bool empty() const { return head_ == tail_; }
  bool has_room() { return tail_ - head_ < room_ || allocate(); }
  // Returns the place of the next entry, which counts only after push().
  Entry& next() { return (*entries_)[tail_ % capacity]; }
  void push() { ++tail_; }

  // Entries that `raise` adds wait for the next call.
  template <class Raise>
  void drain(Raise raise) {
    for (std::uint32_t next = head_, end = tail_; next != end; head_ = ++next)
      raise((*entries_)[next % capacity]);
    if (empty()) head_ = tail_ = 0;  // The first entries are likely to be in the cache.
  }

 private:
  static constexpr std::uint32_t capacity = 512;

  [[gnu::noinline]] bool allocate() {
    if (entries_) return false;
    if_memory_allows([&] { entries_ = std::make_unique<std::array<Entry, capacity>>(); });
    room_ = entries_ ? capacity : 0;
    return room_ != 0;
  }

  std::uint32_t head_ = 0, tail_ = 0, room_ = 0;
  std::unique_ptr<std::array<Entry, capacity>> entries_;
};

}  // namespace ulnet::core
