#pragma once

#include "lnet/rpc/completion.hpp"

namespace ulnet::rpc {

class Dispatcher;

// One Service::drain(), on worker 0. It looks at the dispatchers' counts every few milliseconds,
// which costs the calls themselves nothing.
class Drain final : public detail::Completion, Timer {
 public:
  using Dispatchers = std::vector<boost::intrusive_ptr<Dispatcher>>;

  static Pending<> start(const Dispatchers& dispatchers, Duration timeout);

  explicit Drain(Dispatcher& first);
  ~Drain();
  void finish(Errc result);

  ListHook running_hook;

 private:
  void cancel() override { finish(Errc::cancelled); }
  void return_to_pool() override;
  void expire() override;

  Dispatcher& first_;
  Dispatchers dispatchers_;
  TimePoint deadline_;
};

}  // namespace ulnet::rpc
