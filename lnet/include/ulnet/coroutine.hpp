// Any coroutine can co_await a Pending. This is a return type for programs that have none.
#pragma once

#include <coroutine>
#include <exception>

#include <ulnet/pending.hpp>

namespace ulnet {

// Starts at once, and frees itself when it ends. Take arguments by value, and capture nothing: the
// coroutine outlives its caller. An exception that leaves it ends the program.
struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

}  // namespace ulnet
