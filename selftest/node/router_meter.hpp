#pragma once

#include "selftest/rpc/inbox.hpp"
#include "selftest/rpc/outbox.hpp"

namespace ulnet::selftest {

// Tells a survey how much a router has forwarded, and how much CPU time it has used. It causes no
// load and keeps no state, so a router need not open its selftest for that.
class RouterMeter final : RequestHandler {
 public:
  explicit RouterMeter(Node& node);

  Result<void> open() { return inbox_.open(); }
  void stop() {
    inbox_.stop();
    outbox_.stop();
  }
  bool idle() const { return inbox_.idle() && outbox_.idle(); }

 private:
  void on_request(const Event& event, std::span<const std::byte> bytes) override;

  Context context_;
  Inbox inbox_;
  Outbox outbox_;
};

}  // namespace ulnet::selftest
