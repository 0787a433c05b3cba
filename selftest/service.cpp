#include "selftest/service.hpp"

#include <unistd.h>

#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "selftest/node/agent.hpp"

namespace ulnet::selftest {
namespace {

// An agent on a worker that another thread drives. A thread of its own sleeps until the next timer.
class ThreadedService final : public Service {
 public:
  ThreadedService(Node& node, const ServiceOptions& options)
      : worker_(node.worker()),
        timers_([this](TimePoint next) { set_alarm(next); }),
        agent_(node, timers_, options),
        alarm_thread_([this] { ring_alarms(); }) {}

  ~ThreadedService() override {
    on_worker([&] { agent_.stop(); });
    while (!on_worker([&] { return agent_.idle(); })) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    {
      const std::lock_guard lock{mutex_};
      closing_ = true;
    }
    changed_.notify_one();
    alarm_thread_.join();
    on_worker([] {});  // Tasks run in order, so no alarm is left in the queue.
  }

  Result<void> open() {
    return on_worker([&] { return agent_.open(); });
  }

 private:
  template <class Function>
  std::invoke_result_t<Function> on_worker(Function function) {
    auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Function>()>>(function);
    auto result = task->get_future();
    worker_.post([task] { (*task)(); });
    return result.get();
  }

  void set_alarm(TimePoint time) {
    const std::lock_guard lock{mutex_};
    alarm_ = time;
    changed_.notify_one();
  }

  void ring_alarms() {
    std::unique_lock lock{mutex_};
    while (!closing_) {
      if (alarm_ == TimePoint::max()) {
        changed_.wait(lock);
      } else if (const TimePoint alarm = alarm_; alarm > Clock::now()) {
        changed_.wait_until(lock, alarm);
      } else {
        alarm_ = TimePoint::max();
        worker_.post([this] { timers_.run_due(Clock::now()); });
      }
    }
  }

  Worker& worker_;
  std::mutex mutex_;
  std::condition_variable changed_;
  TimePoint alarm_ = TimePoint::max();
  bool closing_ = false;
  Timers timers_;
  Agent agent_;
  std::thread alarm_thread_;
};

}  // namespace

std::uint64_t half_of_physical_memory() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE) / 2;
}

Result<std::unique_ptr<Service>> Service::start(Node& node, const ServiceOptions& options) {
  auto service = std::make_unique<ThreadedService>(node, options);
  if (auto opened = service->open(); !opened) return opened.error();
  return service;
}

}  // namespace ulnet::selftest
