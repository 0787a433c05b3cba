#pragma once

#include <algorithm>
#include <boost/intrusive/set.hpp>

#include <ulnet/support/no_memory.hpp>
#include <ulnet/timer.hpp>

#include "lnet/worker/message.hpp"

namespace ulnet::core {

// Messages by deadline. Nearly all come in order, and take a list; the others take a tree.
class Deadlines {
 public:
  void arm(Message& message, TimePoint deadline) {
    message.deadline = deadline;
    soonest_ = std::min(soonest_, deadline);
    if (deadline != TimePoint::max() && (list_.empty() || list_.back().deadline <= deadline)) {
      list_.push_back(message);
    } else {
      insert_out_of_order(message);
    }
  }

  // Returns whether it was armed.
  bool disarm(Message& message) {
    if (message.deadline_list_hook.is_linked()) [[likely]] {
      message.deadline_list_hook.unlink();
    } else if (message.deadline_tree_hook.is_linked()) {
      erase_out_of_order(message);
    } else {
      return false;
    }
    return true;
  }

  TimePoint next() {
    const Message* message = first();
    return soonest_ = message != nullptr ? message->deadline : TimePoint::max();
  }

  bool may_be_due(TimePoint now) const { return soonest_ <= now; }

  // Disarms and returns one that is due, or null.
  Message* pop_due(TimePoint now) { return may_be_due(now) ? pop_first_if_due(now) : nullptr; }

  // Disarms all that are due, into `scratch`.
  const std::vector<Message*>& take_due(TimePoint now, std::vector<Message*>& scratch) {
    scratch.clear();
    while (Message* due = pop_due(now)) with_reserve([&] { scratch.push_back(due); });
    return scratch;
  }

  // The visitor must not arm or disarm.
  template <class Visit>
  void for_each(Visit visit) {
    for (Message& message : list_) visit(message);
    for (Message& message : tree_) visit(message);
  }

 private:
  struct Sooner {
    bool operator()(const Message& a, const Message& b) const { return a.deadline < b.deadline; }
  };

  [[gnu::cold, gnu::noinline]] Message* pop_first_if_due(TimePoint now) {
    if (next() > now) return nullptr;
    Message* message = first();
    disarm(*message);
    return message;
  }
  [[gnu::noinline]] void insert_out_of_order(Message& message) { tree_.insert(message); }
  [[gnu::noinline]] void erase_out_of_order(Message& message) {
    tree_.erase(tree_.iterator_to(message));
  }

  Message* first() {
    if (tree_.empty()) return list_.empty() ? nullptr : &list_.front();
    return list_.empty() || Sooner{}(*tree_.begin(), list_.front()) ? &*tree_.begin()
                                                                    : &list_.front();
  }

  List<Message, &Message::deadline_list_hook> list_;
  boost::intrusive::multiset<
      Message, boost::intrusive::compare<Sooner>,
      boost::intrusive::member_hook<Message, boost::intrusive::set_member_hook<>,
                                    &Message::deadline_tree_hook>>
      tree_;
  TimePoint soonest_ = TimePoint::max();  // No deadline is sooner.
};

}  // namespace ulnet::core
