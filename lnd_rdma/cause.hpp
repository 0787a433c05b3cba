// How the driver fails without throwing. A shared receive queue, its completions and the dials
// under way outlive an endpoint, so none may be left half way by std::bad_alloc: small records wait
// for their memory, and all else fails one message or connection.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <string_view>

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet::rdma {

// A phrase that can always be made and copied.
class Why {
 public:
  Why(const char* literal = "") : literal_(literal) {}
  template <std::invocable Write>
  Why(Write write) {
    if_memory_allows([&] { written_ = std::make_shared<const std::string>(write()); });
  }
  Why(const Error& error) : Why([&] { return error.message(); }) {}

  std::string_view text() const { return written_ ? std::string_view{*written_} : literal_; }

 private:
  std::string_view literal_ = "out of memory";
  std::shared_ptr<const std::string> written_;
};

// Why a connection ended, or could not be made.
struct Cause {
  Errc status = Errc::ok;
  lnd::Health health = lnd::Health::ok;
  Why why{};
};

template <class Step>
Result<void> or_no_memory(Step step) {
  Result<void> result = Errc::no_memory;
  if_memory_allows([&] { result = step(); });
  return result;
}

}  // namespace ulnet::rdma
