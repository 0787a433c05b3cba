// Timers.
#include <cstdio>

#include "lnet/c/handles.hpp"

using namespace ulnet;
using namespace ulnet::c;

struct ulnet_timer final : Timer {
  ulnet_timer(const ulnet_worker& on, void (*function)(void*), void* argument)
      : node(on.node->shared_from_this()),
        worker(*on.worker),
        expired(function),
        context(argument) {}
  // The timer must leave the worker's queue while the node still exists.
  ~ulnet_timer() { disarm(); }
  void expire() override { expired(context); }

  int check_thread() const {
    if (node->node->is_stopping()) return report(Errc::shut_down);
    if (worker.is_own_thread()) return 0;
    return report(Errc::not_permitted, "only its worker's thread may arm or disarm a timer");
  }

  std::shared_ptr<ulnet_node> node;
  Worker& worker;
  void (*expired)(void*);
  void* context;
};

int ulnet_timer_create(ulnet_worker* worker, void (*expired)(void*), void* context,
                       ulnet_timer** timer) {
  return guarded({{"worker", worker}, {"expired", expired}, {"timer", timer}}, [&] {
    *timer = new ulnet_timer{*worker, expired, context};
    return 0;
  });
}

int ulnet_timer_arm(ulnet_timer* timer, int64_t delay_ns) {
  return guarded({{"timer", timer}}, [&] {
    if (const int status = timer->check_thread()) return status;
    timer->worker.arm(*timer, after(timer->worker.now(), Duration{std::max<int64_t>(delay_ns, 0)}));
    return 0;
  });
}

int ulnet_timer_disarm(ulnet_timer* timer) {
  return guarded({{"timer", timer}}, [&] {
    if (const int status = timer->check_thread()) return status;
    timer->disarm();
    return 0;
  });
}

void ulnet_timer_destroy(ulnet_timer* timer) {
  if (timer == nullptr || timer->node->node->is_inherited()) return;
  if (timer->is_armed() && timer->check_thread() == -EPERM) {
    std::fputs("ulnet: only its worker's thread may destroy a timer that is armed\n", stderr);
    std::abort();
  }
  delete timer;
}
