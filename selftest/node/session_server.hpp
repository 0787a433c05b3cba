// The node's side of lst's framework: one session at a time, with its batches of tests.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "selftest/load/load.hpp"
#include "selftest/rpc/inbox.hpp"
#include "selftest/rpc/outbox.hpp"
#include "selftest/rpc/retired.hpp"

namespace ulnet::selftest {

class SessionServer final : RequestHandler {
 public:
  static constexpr std::size_t max_tests = 4096;  // In one session.

  SessionServer(Context& context, std::chrono::seconds timeout);

  Result<void> open() { return inbox_.open(); }
  void stop();
  bool idle() const { return inbox_.idle() && outbox_.idle() && retired_.idle(); }

 private:
  // A batch's tests in order. Those in which this node is the server have no load.
  using Batch = std::vector<std::unique_ptr<Load>>;

  struct Session {
    lst::SessionId id;
    lst::Name name;
    std::uint32_t features = 0;
    TimePoint started;
    unsigned references = 1;
    std::size_t tests = 0;
    std::map<std::uint64_t, Batch> batches{};
  };

  struct Envelope {
    ReturnAddress console;
    std::uint64_t reply_id = 0;
    std::uint32_t features = 0;
    bool big_endian = false;
  };

  void on_request(const Event& event, std::span<const std::byte> bytes) override;
  void serve(const Envelope& envelope, const lst::MakeSessionRequest& request);
  void serve(const Envelope& envelope, const lst::RemoveSessionRequest& request);
  void serve(const Envelope& envelope, const lst::DebugRequest& request);
  void serve(const Envelope& envelope, const lst::TestRequest& request);
  void serve(const Envelope& envelope, const lst::BatchRequest& request);
  void serve(const Envelope& envelope, const lst::StatRequest& request);
  template <class Reply>
  void answer(const Envelope& envelope, Reply reply);

  bool may_command(const Event& request) const;
  std::uint32_t refusal_of(const lst::TestRequest& request) const;
  std::uint32_t add_test(const lst::TestRequest& request, std::span<const ProcessId> servers);
  bool in_session(const lst::SessionId& id) const { return session_ && session_->id == id; }
  void end_session();

  Context& context_;
  std::chrono::seconds timeout_;
  Inbox inbox_;
  Outbox outbox_;
  std::optional<Session> session_;
  Retired<Load> retired_;
  TaskTimer expiry_{[this] { end_session(); }};
};

}  // namespace ulnet::selftest
