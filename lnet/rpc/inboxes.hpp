#pragma once

#include "lnet/rpc/work_owner.hpp"

namespace ulnet::rpc {

// The request buffers of one worker, which refill themselves. Requests pack into them and are
// copied out by their events, so a slow handler never holds one. Behind them is a buffer of no
// length, which takes the header of whatever finds no room.
class Inboxes final : EventHandler {
 public:
  class Reader {
   public:
    virtual void arrived(const Event& event, std::span<const std::byte> message, bool had_room) = 0;
    // Nothing more will arrive: the inboxes were closed, or the node is stopping.
    virtual void inboxes_closed() = 0;

   protected:
    ~Reader() = default;
  };

  Inboxes(WorkOwner& owner, Reader& reader, std::uint32_t portal, std::size_t message_bytes);

  // Any thread, once.
  Result<void> open();
  // On the worker.
  void close();

 private:
  struct Inbox {
    RegisteredMemory memory;
    BufferId id{};
    bool has_room = false;                  // As far as events have shown.
    boost::intrusive_ptr<WorkOwner> owner;  // Set while it is attached.
  };

  Result<void> allocate(Inbox& inbox) const;
  Errc attach(Inbox& inbox);
  void refill();
  void on_event(const Event& event) override;

  WorkOwner& owner_;
  Reader& reader_;
  const std::uint32_t portal_;
  const std::size_t message_bytes_;
  std::array<Inbox, 33> inboxes_;
  Inbox& overflow_ = inboxes_.back();
  bool closed_ = false;
};

}  // namespace ulnet::rpc
