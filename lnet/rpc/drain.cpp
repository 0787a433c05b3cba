#include "lnet/rpc/drain.hpp"

#include "lnet/rpc/dispatcher.hpp"

namespace ulnet::rpc {

Drain::Drain(Dispatcher& first) : first_(first) {}
Drain::~Drain() = default;

Pending<> Drain::start(const Dispatchers& dispatchers, Duration timeout) {
  if (timeout < Duration{}) return detail::refused(Errc::invalid_argument);
  Dispatcher& first = *dispatchers.front();
  Drain* drain = first.drains.take();
  if (!if_memory_allows([&] {
        if (drain == nullptr) drain = &first.drains.adopt(std::make_unique<Drain>(first));
        drain->dispatchers_ = dispatchers;
      })) {
    return detail::refused(Errc::no_memory);
  }
  for (const auto& dispatcher : dispatchers) dispatcher->start_draining();
  drain->deadline_ = after(first.node.now(), timeout_or_default(timeout));
  Pending<> pending{drain->begin(first)};
  run_on(first.worker, [drain, &first] {
    first.running_drains.push_back(*drain);
    first.can_receive() ? first.worker.arm(*drain, first.worker.now())
                        : drain->finish(Errc::shut_down);
  });
  return pending;
}

void Drain::expire() {
  constexpr std::chrono::milliseconds check_period{2};
  const TimePoint now = first_.worker.now();
  if (std::all_of(dispatchers_.begin(), dispatchers_.end(),
                  [](const auto& dispatcher) { return dispatcher->is_drained(); })) {
    return finish(Errc::ok);
  }
  if (now < deadline_) return first_.worker.arm(*this, std::min(deadline_, now + check_period));
  for (const auto& dispatcher : dispatchers_) dispatcher->abandon_all();
  finish(Errc::timed_out);
}

void Drain::finish(Errc result) {
  disarm();
  running_hook.unlink();
  dispatchers_.clear();
  end({result});
}

void Drain::return_to_pool() { first_.drains.give(*this); }

}  // namespace ulnet::rpc
