#pragma once

#include <functional>

#include "lnet/loop/loop.hpp"

namespace ulnet::core {

// Messages by deadline, behind one timer. Nearly all come in order, and take a list; the others
// take a tree. A message leaves by Message::disarm_deadline(), which does not touch the timer.
class Deadlines final : Timer {
 public:
  // `on_due` gets each message that is due, disarmed. If it arms one, that waits for a later turn.
  Deadlines(Loop& loop, std::function<void(Message&)> on_due)
      : loop_(loop), on_due_(std::move(on_due)) {}

  void arm(Message& message, TimePoint deadline) {
    message.deadline = deadline;
    if (deadline != TimePoint::max() && (list_.empty() || list_.back().deadline <= deadline)) {
      list_.push_back(message);
    } else {
      insert_out_of_order(message);
    }
    if (deadline < soonest_) [[unlikely]] {
      expire_at(deadline);
    }
  }

  // Makes every message due in the next turn.
  void hurry_all() {
    if (take_due(TimePoint::max())) expire_at(loop_.now());
  }

  // The visitor must not arm or disarm.
  template <class Visit>
  void for_each(Visit visit) {
    for (Message& message : due_) visit(message);
    for (Message& message : list_) visit(message);
    for (Message& message : tree_) visit(message);
  }

 private:
  struct Sooner {
    bool operator()(const Message& a, const Message& b) const { return a.deadline < b.deadline; }
  };

  [[gnu::noinline]] void insert_out_of_order(Message& message) { tree_.insert(message); }
  [[gnu::noinline]] void expire_at(TimePoint time) { loop_.timers.arm(*this, soonest_ = time); }

  Message* first() {
    if (tree_.empty()) return list_.empty() ? nullptr : &list_.front();
    return list_.empty() || Sooner{}(*tree_.begin(), list_.front()) ? &*tree_.begin()
                                                                    : &list_.front();
  }

  bool take_due(TimePoint time) {
    for (Message* each = first(); each != nullptr && each->deadline <= time; each = first()) {
      each->disarm_deadline();
      due_.push_back(*each);
    }
    return !due_.empty();
  }

  void expire() override {
    take_due(loop_.now());
    soonest_ = first() != nullptr ? first()->deadline : TimePoint::max();
    if (soonest_ != TimePoint::max()) expire_at(soonest_);
    while (!due_.empty()) {
      Message& message = due_.front();
      due_.pop_front();
      on_due_(message);
    }
  }

  Loop& loop_;
  const std::function<void(Message&)> on_due_;
  List<Message, &Message::deadline_list_hook> list_, due_;
  boost::intrusive::multiset<
      Message, boost::intrusive::compare<Sooner>, boost::intrusive::constant_time_size<false>,
      boost::intrusive::member_hook<Message, Message::TreeHook, &Message::deadline_tree_hook>>
      tree_;
  TimePoint soonest_ = TimePoint::max();  // When the timer expires. No deadline is sooner.
};

}  // namespace ulnet::core
