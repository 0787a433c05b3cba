#pragma once

#include "lnet/rpc/completion.hpp"

namespace ulnet::rpc {

// The request buffers of one worker, which refill themselves. Requests pack into them and are
// copied out by their events, so a slow handler never holds one.
class Inboxes final : EventHandler {
 public:
  class Reader {
   public:
    virtual void arrived(const Event& event, std::span<const std::byte> message) = 0;

   protected:
    ~Reader() = default;
  };

  Inboxes(detail::Home& home, Reader& reader, std::uint32_t portal, std::size_t message_bytes);

  // Any thread, once.
  Result<void> open();
  // On the worker.
  void close();

 private:
  struct Inbox {
    RegisteredMemory memory;
    BufferId id{};
    std::uint64_t turn = 0;                   // They fill in this order.
    boost::intrusive_ptr<detail::Home> home;  // Set while it is attached.
  };

  Result<BufferId> attach(Inbox& inbox);
  void refill();
  void on_event(const Event& event) override;

  detail::Home& home_;
  Reader& reader_;
  const std::uint32_t portal_;
  const std::size_t message_bytes_;
  std::array<Inbox, 32> inboxes_;
  BufferId first_id_{};  // Apart, since the worker may be using that inbox when open() has the id.
  std::uint64_t filling_ = 0, attached_ = 0;  // Turns.
  bool closed_ = false;
};

}  // namespace ulnet::rpc
