// Work that has started, and the ways to wait for it: a callback, co_await, or blocking.
#pragma once

#include <cstddef>
#include <functional>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>

#include <ulnet/result.hpp>

namespace ulnet {
namespace detail {

class Completion;

#pragma GCC visibility push(default)

// How a piece of work has ended.
struct Status {
  Errc code = Errc::ok;
  bool from_handler = false;
};

// Not for applications.
class PendingBase {
 public:
  explicit PendingBase(Completion& completion) : completion_(&completion) {}
  explicit PendingBase(Errc failure) : failure_(failure) {}
  PendingBase(PendingBase&& other) noexcept { swap(other); }
  PendingBase& operator=(PendingBase&& other) noexcept {
    PendingBase{std::move(other)}.swap(*this);
    return *this;
  }
  ~PendingBase() {
    if (completion_ != nullptr) let_go();
  }

  static constexpr std::size_t room_bytes = 48;
  using Notify = void (*)(void* room, Status status, const void* value) noexcept;

  // Space for what `Notify` needs. Null if the work never started.
  void* room() const;
  // Gives up this handle, unless the work has ended already: then it returns false.
  bool watch(Notify notify);
  // Copies the value out if there is one.
  Status wait(void* value, std::size_t size_bytes);
  bool has_ended() const;
  std::function<void()> canceller() const;

 private:
  void let_go();
  void swap(PendingBase& other) noexcept {
    std::swap(completion_, other.completion_);
    std::swap(failure_, other.failure_);
  }

  Completion* completion_ = nullptr;
  Errc failure_ = Errc::invalid_argument;
};

#pragma GCC visibility pop

}  // namespace detail

#pragma GCC visibility push(default)

// The work runs whether or not anyone waits, and ends exactly once, when neither the library nor a
// device touches its memory any more. Take the result once, in one of the three ways. Destroying a
// Pending does not stop the work. One thread at a time may use it.
template <class T = void>
class [[nodiscard]] Pending {
 public:
  explicit Pending(detail::PendingBase base) : base_(std::move(base)) {}

  bool has_ended() const { return base_.has_ended(); }

  // Blocks; on a thread that drives a worker it drives it meanwhile. A handler, and so a coroutine
  // that has had to wait, may call it only on work that has ended: the program aborts otherwise.
  Result<T> get() {
    if constexpr (std::is_void_v<T>) {
      return to_result(base_.wait(nullptr, 0), nullptr);
    } else {
      T value;
      const detail::Status status = base_.wait(&value, sizeof value);
      return to_result(status, &value);
    }
  }

  // Calls function(Result<T>) on the work's worker, or now if the work has ended. Like any handler
  // it must not block or throw. Up to 48 bytes of captures need no allocation. Work that is
  // refused ends at once, so a function that retries without a limit would recurse for ever.
  template <class Function>
  void then(Function function) {
    if constexpr (sizeof(Function) > detail::PendingBase::room_bytes ||  // NOLINT(misc-redundant-*)
                  alignof(Function) > alignof(std::max_align_t)) {
      then([large = new Function(std::move(function))](Result<T> result) {
        (*large)(std::move(result));
        delete large;
      });
    } else if (void* room = base_.room()) {
      auto* stored = new (room) Function(std::move(function));
      if (!base_.watch(&run<Function>)) take(stored)(get());
    } else {
      function(get());
    }
  }

  // Makes the work end soon with `cancelled`, unless it ends otherwise first.
  void cancel() const { canceller()(); }
  // The same for later, from any thread, also after then().
  std::function<void()> canceller() const { return base_.canceller(); }

  // co_await gives the Result<T>. If it has to wait, the coroutine goes on as a handler on the
  // work's worker.
  bool await_ready() const { return has_ended(); }
  template <class Coroutine>
  bool await_suspend(Coroutine coroutine) {
    auto resume = [this, coroutine](Result<T> result) mutable {
      awaited_.emplace(std::move(result));
      coroutine.resume();
    };
    new (base_.room()) decltype(resume)(resume);
    return base_.watch(&run<decltype(resume)>);
  }
  Result<T> await_resume() { return awaited_ ? *std::move(awaited_) : get(); }
  // g++ 12 tries to copy an awaiter that a function returns by reference, as `co_await list[i]`
  // has.
  auto operator co_await() { return Awaiter{*this}; }

 private:
  struct Awaiter {
    bool await_ready() const { return pending.await_ready(); }
    template <class Coroutine>
    bool await_suspend(Coroutine coroutine) const {
      return pending.await_suspend(coroutine);
    }
    Result<T> await_resume() const { return pending.await_resume(); }

    Pending& pending;
  };

  static Result<T> to_result(detail::Status status, [[maybe_unused]] const void* value) {
    if constexpr (!std::is_void_v<T>) {
      if (status.code == Errc::ok) return *static_cast<const T*>(value);
    }
    return Error{status.code, {}, status.from_handler};
  }
  template <class Function>
  static Function take(Function* stored) {
    Function function(std::move(*stored));
    stored->~Function();
    return function;
  }
  template <class Function>
  static void run(void* room, detail::Status status, const void* value) noexcept {
    take(static_cast<Function*>(room))(to_result(status, value));
  }

  detail::PendingBase base_;
  std::optional<Result<T>> awaited_;
};

#pragma GCC visibility pop

}  // namespace ulnet
