#pragma once

#include <condition_variable>
#include <thread>

#include "lnet/rpc/exchange.hpp"

namespace ulnet::rpc {

// The requests of a service whose handler runs off the workers. They wait here, and not in the
// executor, so that one of high priority can go first and one that was cancelled never runs.
class HandlerQueue : public std::enable_shared_from_this<HandlerQueue> {
 public:
  HandlerQueue(Service::Handler handler, Executor executor)
      : handler_(std::move(handler)), executor_(std::move(executor)) {}

  Result<void> start_threads(unsigned count);
  // On a worker, and not after close().
  void push(Exchange& exchange);
  // Refuses the requests that wait, and waits for the handlers that run on other threads.
  void close();

 private:
  using Queue = List<Exchange, &Exchange::queue_hook>;

  Exchange* take();
  void run(Exchange& exchange, std::unique_lock<std::mutex>& lock);

  Service::Handler handler_;
  Executor executor_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable has_work_, handler_ended_;
  std::array<Queue, 3> queues_;  // By Priority.
  unsigned running_ = 0;
  bool is_closed_ = false;
};

}  // namespace ulnet::rpc
