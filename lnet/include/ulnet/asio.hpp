// For applications on Boost.Asio 1.81 or later. Nothing else in ulnet includes this header.
#pragma once

#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <memory>

#include <ulnet/pending.hpp>
#include <ulnet/worker.hpp>

namespace ulnet::asio {

// Completes with void(Result<T>) on the token's executor, or else on `executor`, which has work
// until then. Any type of cancellation from the token cancels the work.
template <class Executor, class T, class Token>
auto async_wait(const Executor& executor, Pending<T> pending, Token&& token) {
  const auto start = [](auto handler, const Executor& fallback, Pending<T> work) {
    auto slot = boost::asio::get_associated_cancellation_slot(handler);
    if (slot.is_connected()) slot.assign([cancel = work.canceller()](auto /*type*/) { cancel(); });
    auto guard =
        boost::asio::make_work_guard(boost::asio::get_associated_executor(handler, fallback));
    work.then([handler = std::move(handler), guard = std::move(guard),
               slot](Result<T> result) mutable {
      boost::asio::post(guard.get_executor(),
                        [handler = std::move(handler), result = std::move(result), slot]() mutable {
                          slot.clear();
                          std::move(handler)(std::move(result));
                        });
    });
  };
  return boost::asio::async_initiate<Token, void(Result<T>)>(start, token, executor,
                                                             std::move(pending));
}

// Turns a worker of a node made with `own_threads` off, on an executor that one thread runs, and
// keeps that executor busy until it is destroyed. Destroy it on that thread, before the node.
class WorkerLoop {
 public:
  static Result<WorkerLoop> start(const boost::asio::any_io_executor& executor, Worker& worker) {
    const Result<int> fd = worker.wait_fd();
    if (!fd) return fd.error();
    WorkerLoop loop{std::make_shared<State>(executor, worker, *fd)};
    turn_soon(loop.state_);
    return loop;
  }

 private:
  struct State {
    State(const boost::asio::any_io_executor& executor, Worker& driven, int fd)
        : worker(driven), descriptor(executor, fd) {}
    ~State() { descriptor.release(); }  // It is the worker's.

    Worker& worker;
    boost::asio::posix::stream_descriptor descriptor;
  };

  explicit WorkerLoop(std::shared_ptr<State> state) : state_(std::move(state)) {}

  static void turn_soon(const std::shared_ptr<State>& state) {
    boost::asio::post(state->descriptor.get_executor(),
                      [weak = std::weak_ptr{state}] { turn(weak); });
  }

  static void turn(const std::weak_ptr<State>& weak) {
    const auto state = weak.lock();
    if (!state) return;
    if (state->worker.progress() || !state->worker.prepare_wait()) return turn_soon(state);
    state->descriptor.async_wait(boost::asio::posix::descriptor_base::wait_read,
                                 [weak](const auto& /*error*/) { turn(weak); });
  }

  std::shared_ptr<State> state_;
};

}  // namespace ulnet::asio
