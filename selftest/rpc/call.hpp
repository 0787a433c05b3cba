// The requester's side of one RPC: a request, its reply, and bulk data that the server moves.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "selftest/rpc/context.hpp"

namespace ulnet::selftest {

struct CallPlan {
  ProcessId server{};
  // The request then asks for an ACK. Without one, the node would not notice that a router has lost
  // the request, and so would not resend it.
  bool is_routed = false;
  std::uint32_t portal = 0;
  std::uint64_t match_bits = 0;
  std::uint64_t header_data = 0;
  Fragment request{};
  std::uint64_t reply_id = 0;
  Fragment reply{};
  std::uint64_t bulk_id = 0;
  std::span<const Fragment> bulk{};  // Empty: none.
  bool bulk_is_sink = false;
};

// Reusable, and allocates nothing. It has no deadline of its own.
class Call : EventHandler {
 public:
  explicit Call(Context& context) : context_(context) {}
  Call(const Call&) = delete;

  // Once this succeeds, on_finished() follows. `abort` makes that soon.
  Errc start(const CallPlan& plan);
  void abort(Errc reason);
  bool idle() const { return pending_ == 0; }

 protected:
  ~Call() = default;

  // The reply is in. Returns whether the bulk is still to be expected: data can trail its reply.
  virtual bool on_reply(std::size_t size_bytes, std::uint64_t header_data) = 0;
  // All memory is released.
  virtual void on_finished(Errc status) = 0;

  Context& context() const { return context_; }
  std::size_t bulk_bytes_moved() const { return bulk_bytes_moved_; }

 private:
  enum Part : std::uint64_t { request_part = 1, reply_part = 2, bulk_part = 4 };

  Errc attach(Part part, const CallPlan& plan, BufferId& buffer);
  Errc send(const CallPlan& plan);
  void withdraw(Part part, BufferId buffer);
  void on_event(const Event& event) override;

  Context& context_;
  std::uint64_t pending_ = 0;  // Parts that are not released.
  Errc status_ = Errc::ok;
  bool has_reply_ = false;
  std::size_t bulk_bytes_moved_ = 0;
  OperationId request_{};
  BufferId reply_{};
  BufferId bulk_{};
};

}  // namespace ulnet::selftest
