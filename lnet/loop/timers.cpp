#include "lnet/loop/timers.hpp"

namespace ulnet {

void Timer::leave_queue() {
  using Algorithms = boost::intrusive::rbtree_algorithms<core::TimerTreeTraits>;
  Algorithms::unlink(this);
  Algorithms::init(this);
}

bool core::Timers::expire_due(TimePoint now) {
  Tree due;
  while (next() <= now) {
    Timer& timer = *armed_.begin();
    timer.disarm();
    due.push_back(timer);
  }
  soonest_ = next();
  const bool any = !due.empty();
  while (!due.empty()) {
    Timer& timer = *due.begin();
    timer.disarm();
    timer.expire();
  }
  return any;
}

}  // namespace ulnet
