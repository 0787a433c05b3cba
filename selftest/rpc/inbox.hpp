#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "selftest/rpc/context.hpp"

namespace ulnet::selftest {

class RequestHandler {
 public:
  // The bytes last for this call.
  virtual void on_request(const Event& event, std::span<const std::byte> request) = 0;

 protected:
  ~RequestHandler() = default;
};

// Takes every PUT to a portal, so that none waits there and blocks its connection. Requests that
// are too long are dropped.
class Inbox final : EventHandler {
 public:
  Inbox(Context& context, std::uint32_t portal, std::size_t max_request_bytes,
        RequestHandler& handler);

  Result<void> open();
  void stop();
  bool idle() const;

 private:
  struct Buffer {
    std::unique_ptr<std::byte[]> bytes;
    std::optional<BufferId> id;
  };

  Result<void> attach(std::size_t index);
  void on_event(const Event& event) override;

  Context& context_;
  std::uint32_t portal_;
  std::size_t max_request_bytes_;
  std::size_t buffer_bytes_;
  RequestHandler& handler_;
  std::vector<Buffer> buffers_;
  bool open_ = false;
};

}  // namespace ulnet::selftest
