#pragma once

#include <ulnet/support/queue.hpp>

#include "lnd_shm/link/context.hpp"
#include "lnd_shm/ring/layout.hpp"

namespace ulnet::shm {

// The outgoing half of a link. It makes no system call but to check the application's memory.
class Sender {
 public:
  // Memory up to this size is copied unchecked, since a check would cost more than the message.
  static constexpr std::uint32_t max_unchecked_bytes = 512;

  Sender(Context& context, Direction& out, std::uint64_t key, const Nid& peer, bool shows_addresses)
      : context_(context),
        out_(out),
        messages_(out.messages, key),
        transfers_(out.transfers, key),
        peer_(peer),
        shows_addresses_(shows_addresses) {}

  // As Channel::send_copy().
  bool send_copy(const wire::Header& header, const lnd::Payload& payload) {
    return small_.empty() && write_message(header, payload);
  }
  void send(lnd::Send& send);
  // Always completes the send.
  void abort(lnd::Send& send, bool expired);
  void end(Errc status, lnd::Health health);

  // Whether a send waits for the receiver.
  bool is_waiting() const { return sending_ != 0 || !small_.empty() || !large_.empty(); }
  // Goes on with what waits. Returns whether anything moved.
  bool advance();

 private:
  struct Transfer {
    std::uint64_t ticket = 0;
    lnd::Send* send = nullptr;
    std::uint32_t sent_bytes = 0;
  };

  bool write_message(const wire::Header& header, const lnd::Payload& payload);
  bool write_small();
  bool announce();
  std::uint32_t list_pieces(unsigned slot, const lnd::Payload& payload);
  bool is_answered(unsigned slot, Answer answer) const;
  bool take_answers();
  bool write_chunks();
  void complete(unsigned slot, const lnd::Outcome& outcome);
  void revoke(unsigned slot, const lnd::Outcome& outcome);

  Context& context_;
  Direction& out_;
  RingWriter<MessageRing> messages_;
  RingWriter<TransferRing> transfers_;
  Nid peer_;
  bool shows_addresses_;

  Queue<lnd::Send> small_, large_;  // Nothing of these has left.
  SlotMask taken_ = 0;              // Slots that the receiver has not finished with.
  SlotMask sending_ = 0;            // Those of them that still have their send.
  SlotMask asked_ = 0;              // Those of them whose chunks the receiver wants.
  std::uint64_t announced_ = 0;
  std::array<Transfer, slot_count> slots_{};
};

}  // namespace ulnet::shm
