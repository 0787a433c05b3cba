#pragma once

#include "lnd_shm/link/context.hpp"
#include "lnd_shm/system/peer_memory.hpp"

namespace ulnet::shm {

// The incoming half of a link. It copies each header out of the shared memory before it checks it.
// It leaves `tag` in scratch[0] of each Receive, and uses scratch[1].
class Receiver {
 public:
  Receiver(Context& context, Direction& in, std::uint64_t key, const ProcessId& peer,
           lnd::Channel& channel, PeerMemory& memory, std::uint64_t tag)
      : context_(context),
        in_(in),
        messages_(in.messages, key),
        transfers_(in.transfers, key),
        channel_(channel),
        memory_(memory),
        peer_(peer),
        tag_(tag) {}

  // Does a bounded amount of work. Returns whether anything moved.
  bool advance() {
    const bool moved = messages_.next_kind() && read_messages();
    if ((held_ | ready_ | asked_) == 0 && !transfers_.next_kind()) [[likely]] {
      return moved;
    }
    return advance_transfers() || moved;
  }
  // While it is paused, the message ring is left unread.
  void pause(bool paused) { paused_ = paused; }
  void resume(lnd::Receive& receive);
  void abort(lnd::Receive& receive);
  // Call it once a second. Returns whether a payload that we have asked for is still to come.
  bool time_transfers();

  // Delivers what has arrived whole. A held message can wait no longer, and fails.
  void drain();
  void end(Errc status);

  // After a fault, nothing more is read.
  const Fault& fault() const { return fault_; }
  void fail(const Fault& fault) {
    if (fault_.status == Errc::ok) fault_ = fault;
  }

 private:
  struct Transfer {
    std::uint64_t ticket = 0, witness_address = 0;
    lnd::Receive* receive = nullptr;
    std::uint32_t piece_count = 0, placed_bytes = 0, waited_s = 0;
  };
  // The first message of the ring, while it waits for a buffer.
  struct Held {
    lnd::Receive* receive = nullptr;
    std::uint32_t headers_bytes = 0, payload_bytes = 0;
  };
  static constexpr std::uint64_t no_slot = slot_count;

  bool read_messages();
  void read_message(unsigned kind);
  bool decode(const RawHeader& raw, wire::Header& header);
  lnd::Verdict judge(const wire::Header& header, std::uint64_t slot);
  void deliver(const Held& message);
  void skip_held(Errc status);

  bool advance_transfers();
  bool read_transfer_frames(unsigned most);
  void read_announcement();
  void read_chunk();
  bool is_revoked(unsigned slot) const;
  // Returns how many bytes it has copied.
  std::size_t fetch(unsigned slot);
  void ask(unsigned slot);
  void finish(unsigned slot, Errc status);

  Context& context_;
  Direction& in_;
  RingReader<MessageRing> messages_;
  RingReader<TransferRing> transfers_;
  // Transfers that wait for a buffer, for us to fetch them, and for their chunks.
  SlotMask held_ = 0, ready_ = 0, asked_ = 0;
  bool paused_ = false;
  Held held_message_;
  Fault fault_;
  lnd::Channel& channel_;
  PeerMemory& memory_;
  ProcessId peer_;
  std::uint64_t tag_;
  std::array<Transfer, slot_count> slots_{};
};

}  // namespace ulnet::shm
