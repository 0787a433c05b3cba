#include "lnet/rpc/handler_queue.hpp"

#include <pthread.h>

#include <csignal>

#include "lnet/rpc/dispatcher.hpp"

namespace ulnet::rpc {
namespace {

// The queue whose handler this thread is running.
thread_local const HandlerQueue* queue_of_this_thread = nullptr;

}  // namespace

Result<void> HandlerQueue::start_threads(unsigned count) {
  threads_.reserve(count);
  // The threads inherit the mask, so the application's signals never land on them.
  sigset_t blocked, before;
  ::sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) ::sigdelset(&blocked, fault);
  ::pthread_sigmask(SIG_BLOCK, &blocked, &before);
  int error = 0;
  try {
    while (threads_.size() < count) {
      threads_.emplace_back([self = shared_from_this()] {
        std::unique_lock lock{self->mutex_};
        while (!self->is_closed_) {
          Exchange* exchange = self->take();
          exchange != nullptr ? self->run(*exchange, lock) : self->has_work_.wait(lock);
        }
      });
      ::pthread_setname_np(threads_.back().native_handle(), "ulnet-handler");
    }
  } catch (const std::system_error& failure) {
    error = failure.code().value();
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) return fail_errno(error, "cannot start {} threads for the handler", count);
  return {};
}

void HandlerQueue::push(Exchange& exchange) {
  {
    const std::lock_guard lock{mutex_};
    queues_[static_cast<std::size_t>(exchange.header().priority)].push_back(exchange);
  }
  if (!executor_) return has_work_.notify_one();
  // Each task runs whichever request is first by then.
  executor_(Callback<void()>{[self = shared_from_this()] {
              std::unique_lock lock{self->mutex_};
              if (Exchange* first = self->take()) self->run(*first, lock);
            }}.release());
}

Exchange* HandlerQueue::take() {
  for (const Priority priority : {Priority::high, Priority::normal, Priority::low}) {
    Queue& queue = queues_[static_cast<std::size_t>(priority)];
    if (queue.empty()) continue;
    Exchange& exchange = queue.front();
    queue.pop_front();
    return &exchange;
  }
  return nullptr;
}

void HandlerQueue::run(Exchange& exchange, std::unique_lock<std::mutex>& lock) {
  if (!exchange.dispatcher().is_usable()) return;
  ++running_;
  lock.unlock();
  const HandlerQueue* outer = std::exchange(queue_of_this_thread, this);
  if (exchange.is_cancelled()) {
    exchange.note_failure(Errc::cancelled);
    exchange.answer_unhandled({});
  } else {
    handler_(exchange.hand_to_handler(exchange.dispatcher().node.now()));
  }
  queue_of_this_thread = outer;
  lock.lock();
  if (--running_ <= 1 && is_closed_) handler_ended_.notify_all();
}

void HandlerQueue::close() {
  const bool is_in_handler = queue_of_this_thread == this;
  Queue waiting;
  std::unique_lock lock{mutex_};
  is_closed_ = true;
  for (Queue& queue : queues_) waiting.splice(waiting.end(), queue);
  has_work_.notify_all();
  handler_ended_.wait(lock, [&] { return running_ == (is_in_handler ? 1 : 0); });
  lock.unlock();
  while (!waiting.empty()) {
    Exchange& exchange = waiting.front();
    waiting.pop_front();
    if (exchange.dispatcher().is_usable()) exchange.answer_unhandled({wire::Answer::Kind::busy});
  }
  for (std::thread& thread : threads_) {
    thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
  }
  if (!is_in_handler) handler_ = nullptr;  // What it captured goes now, and on this thread.
}

}  // namespace ulnet::rpc
