#pragma once

#include <ulnet/ulnet.h>

#include <deque>
#include <optional>

#include <ulnet/rpc.hpp>
#include <ulnet/support/spin_lock.hpp>

namespace ulnet::c {

// The requests that a C program holds. A handle is the address of a slot with a count in its upper
// 16 bits, which no address uses, so that a stale handle finds nothing. Any thread.
class RequestHandles {
 public:
  ulnet_request* add(rpc::Request request, std::shared_ptr<ulnet_node> node);

  // Null if the handle is stale.
  static rpc::Request* find(ulnet_request* handle);
  // Only for a handle that is not stale.
  static const std::shared_ptr<ulnet_node>& node_of(ulnet_request* handle);

  struct Taken {
    std::shared_ptr<ulnet_node> node;  // It outlives the request.
    rpc::Request request;
  };
  // Makes the handle stale, unless it is already.
  static std::optional<Taken> take(ulnet_request* handle);

 private:
  struct Slot {
    explicit Slot(RequestHandles& owner) : owner(owner) {}

    RequestHandles& owner;
    std::atomic<std::uint16_t> uses{0};  // That have ended.
    std::optional<Taken> content;
    Slot* next_free = nullptr;
  };

  SpinLock lock_;
  std::deque<Slot> slots_;
  Slot* first_free_ = nullptr;
};

}  // namespace ulnet::c
