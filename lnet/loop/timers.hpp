#pragma once

#include <boost/intrusive/derivation_value_traits.hpp>
#include <boost/intrusive/set.hpp>

#include <ulnet/timer.hpp>

namespace ulnet::core {

// Tells Boost's red-black tree where a timer keeps its links.
struct TimerTreeTraits {
  using node = detail::TimerLinks;
  using node_ptr = node*;
  using const_node_ptr = const node*;
  using color = bool;

  static node* get_parent(const node* of) { return of->parent; }
  static node* get_left(const node* of) { return of->left; }
  static node* get_right(const node* of) { return of->right; }
  static bool get_color(const node* of) { return of->is_red; }
  static void set_parent(node* of, node* parent) { of->parent = parent; }
  static void set_left(node* of, node* left) { of->left = left; }
  static void set_right(node* of, node* right) { of->right = right; }
  static void set_color(node* of, bool is_red) { of->is_red = is_red; }
  static bool red() { return true; }
  static bool black() { return false; }
};

// A worker's one queue of timers.
class Timers {
 public:
  void arm(Timer& timer, TimePoint due) {
    timer.disarm();
    timer.due = due;
    soonest_ = std::min(soonest_, due);
    armed_.insert(armed_.end(), timer);  // Most come in order, which the hint makes cheap.
  }

  TimePoint next() const { return armed_.empty() ? TimePoint::max() : armed_.begin()->due; }

  // Returns whether any timer was due. One that is armed meanwhile waits for the next call.
  bool expire(TimePoint now) { return soonest_ <= now && expire_due(now); }

 private:
  struct Sooner {
    bool operator()(const Timer& a, const Timer& b) const { return a.due < b.due; }
  };
  using Links = boost::intrusive::derivation_value_traits<Timer, TimerTreeTraits,
                                                          boost::intrusive::auto_unlink>;
  using Tree = boost::intrusive::multiset<Timer, boost::intrusive::value_traits<Links>,
                                          boost::intrusive::compare<Sooner>,
                                          boost::intrusive::constant_time_size<false>>;

  [[gnu::noinline]] bool expire_due(TimePoint now);

  Tree armed_;
  TimePoint soonest_ = TimePoint::max();  // No timer is due before this.
};

}  // namespace ulnet::core
