// The server's side of lst's ping and brw. Requests carry no session, so it serves at all times.
#pragma once

#include <deque>
#include <vector>

#include <ulnet/support/queue.hpp>

#include "selftest/load/checker.hpp"
#include "selftest/rpc/inbox.hpp"
#include "selftest/rpc/outbox.hpp"

namespace ulnet::selftest {

// It takes memory from the pool as the load grows and keeps it, up to these limits.
class TestServer final : RequestHandler, EventHandler {
 public:
  static constexpr std::size_t max_exchanges = 1 << 16;  // More requests are dropped.
  static constexpr std::size_t max_checked_sinks = 64;   // More checked writes wait.

  explicit TestServer(Context& context)
      : context_(context), inbox_(context, lst::test_portal, lst::message_bytes, *this) {}

  Result<void> open() { return inbox_.open(); }
  void stop();
  bool idle() const { return inbox_.idle() && posted_ == 0; }

 private:
  // One request being served: its bulk, if any, and then its reply.
  struct Exchange {
    Exchange* next = nullptr;
    std::span<std::byte> reply;
    ReturnAddress client{};
    Nid gateway{};  // Of the bulk. The wildcard lets the node choose.
    std::uint32_t features = 0;
    bool big_endian = false;
    lst::BrwRequest request{};
    std::byte* checked_sink = nullptr;
    OperationId operation{};
    bool posted = false;
    bool replying = false;
    bool has_replied = false;  // Another exchange carries the reply, and this one only the bulk.
    bool failed = false;
  };

  void on_request(const Event& event, std::span<const std::byte> bytes) override;
  void on_event(const Event& event) override;

  Nid gateway_for(const Event& request) const;
  void serve_brw(Exchange& exchange);
  void reply_beside_bulk(Exchange& exchange);
  void move_bulk(Exchange& exchange, std::byte* data);
  void on_bulk_moved(Exchange& exchange);
  void send_reply(Exchange& exchange, std::uint64_t reply_id, const lst::Body& body);
  void send_status(Exchange& exchange, std::uint32_t status);
  void track(Exchange& exchange, const Result<OperationId>& operation);

  Exchange* take_exchange();
  void recycle(Exchange& exchange);
  std::byte* allocate(std::size_t size_bytes);
  std::byte* take_checked_sink();
  void return_checked_sink(Exchange& exchange);

  Context& context_;
  Inbox inbox_;
  Checker checker_;
  std::vector<RegisteredMemory> memory_;
  std::deque<Exchange> exchanges_;
  Queue<Exchange> free_;
  Queue<Exchange> waiting_for_sink_;
  std::size_t posted_ = 0;
  bool stopped_ = false;
  std::byte* source_ = nullptr;          // Of every read.
  std::byte* unchecked_sink_ = nullptr;  // Of every write that nobody looks at.
  std::vector<std::byte*> free_checked_sinks_;
  std::size_t checked_sinks_ = 0;
};

}  // namespace ulnet::selftest
