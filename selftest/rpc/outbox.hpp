#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "selftest/rpc/context.hpp"

namespace ulnet::selftest {

// Where the answer to a request goes, and from which NID: the requester's buffer matches no other.
struct ReturnAddress {
  ProcessId requester;
  Nid local;
  bool is_routed = false;

  static ReturnAddress of(const Event& request) {
    return {request.source, request.target.nid,
            request.sender != request.source.nid && request.sender != Nid::loopback()};
  }

  // The PUT of a reply or of bulk. Across routers it asks for an ACK, so that the node resends what
  // a router loses. A requester that has withdrawn its buffer then refuses the PUT at once.
  PutRequest put(std::uint64_t id, std::span<const Fragment> fragments) const {
    return {.target = requester,
            .portal = lst::reply_portal,
            .match_bits = id,
            .fragments = fragments,
            .ack = is_routed,
            .source = local,
            .needs_service = is_routed};
  }
};

// The server's side of RPCs that are not timed: it owns what it sends. Past 4096 transfers in
// flight it drops new ones.
class Outbox final : EventHandler {
 public:
  using Fetched = std::function<void(std::span<const std::byte>)>;

  explicit Outbox(Context& context) : context_(context) {}

  void reply(const ReturnAddress& to, std::uint64_t reply_id, std::span<const std::byte> bytes,
             std::uint64_t header_data = 0);
  // `then` runs only if all the bytes came.
  void fetch(const ReturnAddress& from, std::uint64_t bulk_id, std::size_t size_bytes,
             Fetched then);

  void stop();
  bool idle() const { return transfers_.empty(); }

 private:
  struct Transfer {
    std::vector<std::byte> bytes;
    Fetched then;
    OperationId operation{};
  };

  template <class Post>
  void begin(Transfer transfer, Post post);
  void on_event(const Event& event) override;

  Context& context_;
  std::map<std::uint64_t, Transfer> transfers_;
  bool stopped_ = false;
};

}  // namespace ulnet::selftest
