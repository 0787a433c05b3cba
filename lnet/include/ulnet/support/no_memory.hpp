// The policy for std::bad_alloc. Work that an application or a peer asks for fails with
// `no_memory`. A node's own bookkeeping draws on a reserve, and aborts the process once that is
// spent.
#pragma once

#include <functional>
#include <new>

namespace ulnet {

// Gives a part of the reserve back to the heap. Aborts, with a message, if none is left.
[[gnu::visibility("default")]] void spend_reserve();
// Takes back what has been spent, as far as the heap allows.
[[gnu::visibility("default")]] void refill_reserve();

// For bookkeeping that is small and cannot be left undone. If the step throws std::bad_alloc it is
// run again from its start, so it must allow that.
template <class Step>
decltype(auto) with_reserve(Step step) {
  for (refill_reserve();; spend_reserve()) {
    try {
      return step();
    } catch (const std::bad_alloc&) {
      continue;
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

// A std::function that is made with the reserve. As a parameter, it keeps a lambda from throwing at
// the call.
template <class Signature>
struct Callback : std::function<Signature> {
  using Plain = std::function<Signature>;
  Callback(Plain&& function) : Plain(std::move(function)) {}
  template <class Function>
  Callback(const Function& function) : Plain(with_reserve([&] { return Plain{function}; })) {}

  // Given the whole object, a std::function would wrap it in new memory.
  Plain&& release() { return std::move(*this); }
};

}  // namespace ulnet
