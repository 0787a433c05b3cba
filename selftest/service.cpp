#include "selftest/service.hpp"

#include <unistd.h>

#include <future>
#include <thread>

#include "selftest/node/router_meter.hpp"
#include "selftest/node/station.hpp"

namespace ulnet::selftest {
namespace {

// A station on a worker that another thread drives.
class ThreadedService final : public Service {
 public:
  ThreadedService(Node& node, const ServiceOptions& options)
      : worker_(node.worker()), station_(node, options), router_meter_(node) {}

  ~ThreadedService() override { ThreadedService::stop(); }

  Result<void> open(bool is_public) {
    return on_worker([&] {
      const auto opened = router_meter_.open();
      return opened && is_public ? station_.open(Gate{}) : opened;
    });
  }

  Result<std::string> answer_console(const std::string& text) override {
    const auto request = control::decode<relay::Request>(text);
    if (!request) return request.error();
    const auto promise = std::make_shared<std::promise<Result<relay::Reply>>>();
    auto future = promise->get_future();
    on_worker([&] {
      station_.submit(*request, [promise](auto reply) { promise->set_value(std::move(reply)); });
    });
    const auto reply = future.get();
    if (!reply) return reply.error();
    return control::encode(*reply);
  }

  // An idle station has no armed timer, so any thread may destroy it.
  void stop() override {
    on_worker([&] {
      station_.stop();
      router_meter_.stop();
    });
    while (!on_worker([&] { return station_.idle() && router_meter_.idle(); })) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
  }

 private:
  template <class Function>
  std::invoke_result_t<Function> on_worker(Function function) {
    auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Function>()>>(function);
    auto result = task->get_future();
    worker_.post_for_certain([task] { (*task)(); });
    return result.get();
  }

  Worker& worker_;
  Station station_;
  RouterMeter router_meter_;
};

}  // namespace

const char* const Service::admin_command = relay::admin_command;

std::uint64_t half_of_physical_memory() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE) / 2;
}

Result<std::unique_ptr<Service>> Service::start(Node& node, const ServiceOptions& options) {
  auto service = std::make_unique<ThreadedService>(node, options);
  if (auto opened = service->open(options.is_public); !opened) return opened.error();
  return service;
}

}  // namespace ulnet::selftest
