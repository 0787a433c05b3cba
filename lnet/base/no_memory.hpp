// What to do about std::bad_alloc where there is no caller to tell. Work that an application or a
// peer asks for fails instead, with `no_memory`.
#pragma once

#include <chrono>
#include <functional>
#include <new>
#include <thread>

namespace ulnet {

// For a node's own bookkeeping, which is small and cannot be left half done: the thread pauses, and
// runs the step again from its start. So the step must allow that.
template <class Step>
decltype(auto) await_memory(Step step) {
  for (;;) {
    try {
      return step();
    } catch (const std::bad_alloc&) {
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
    }
  }
}

// For a step that can be left out, such as a line of the log. Returns whether it ran to its end.
template <class Step>
bool if_memory_allows(Step step) {
  try {
    step();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

// A std::function that awaits its memory. As a parameter, it keeps a lambda from throwing at the
// call.
template <class Signature>
struct Callback : std::function<Signature> {
  using Plain = std::function<Signature>;
  Callback(Plain&& function) : Plain(std::move(function)) {}
  template <class Function>
  Callback(const Function& function) : Plain(await_memory([&] { return Plain{function}; })) {}

  // Given the whole object, a std::function would wrap it in new memory.
  Plain&& release() { return std::move(*this); }
};

}  // namespace ulnet
