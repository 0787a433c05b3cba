#pragma once

#include <boost/intrusive/set.hpp>

#include <ulnet/portals.hpp>

namespace ulnet::core {

// For the layers above the core. It is armed and expires on one worker.
class Timer : public boost::intrusive::set_base_hook<
                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  virtual void expire() = 0;
  void disarm() { unlink(); }

 protected:
  ~Timer() = default;

 private:
  friend class Timers;
  TimePoint due_;
};

class Timers {
 public:
  void arm(Timer& timer, TimePoint due) {
    timer.disarm();
    timer.due_ = due;
    armed_.insert(armed_.end(), timer);  // Most come in order, which the hint makes cheap.
  }

  TimePoint next() const { return armed_.empty() ? TimePoint::max() : armed_.begin()->due_; }

  // Returns whether any was due.
  bool expire(TimePoint now) {
    if (next() > now) return false;
    do {
      Timer& timer = *armed_.begin();
      timer.disarm();
      timer.expire();
    } while (next() <= now);
    return true;
  }

 private:
  struct Sooner {
    bool operator()(const Timer& a, const Timer& b) const { return a.due_ < b.due_; }
  };
  boost::intrusive::multiset<Timer, boost::intrusive::compare<Sooner>,
                             boost::intrusive::constant_time_size<false>>
      armed_;
};

}  // namespace ulnet::core
