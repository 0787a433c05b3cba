#pragma once

#include <sys/socket.h>

#include <ulnet/lnd/payload.hpp>

#include "lnd_shm/ring/layout.hpp"

namespace ulnet::shm {

// Copies a payload straight out of the other process, with process_vm_readv().
//
// The peer chooses the addresses, so three things could be abused. Its memory could block us for
// ever, and we could have rights that it lacks: we therefore read only processes of our own user.
// And its PID could by now name another program: each read therefore also fetches a fresh random
// number through the peer's mapping of the segment, which no other program has.
class PeerMemory {
 public:
  enum class Read : std::uint8_t {
    done,
    failed,   // This payload must come another way.
    refused,  // So must all later ones.
  };

  PeerMemory(const ucred& peer, bool wanted);

  // Whether the two processes may tell each other addresses.
  bool is_trusted() const { return is_trusted_; }
  bool is_readable() const { return pid_ != 0; }

  // Fills the sink from the first `piece_count` pieces of a slot. Unless the result is `done`, the
  // sink holds nothing of the peer's.
  Read read(Direction& from, unsigned slot, std::size_t piece_count, std::uint64_t witness_address,
            const lnd::Payload& sink);

 private:
  bool draw_witnesses();

  bool is_trusted_;
  pid_t pid_;
  std::array<std::uint64_t, 16> witnesses_{};
  std::size_t witnesses_left_ = 0;
};

// The errno with which the kernel refuses process_vm_readv() even on this process itself, or 0.
int one_copy_obstacle();

void fill_with_zeros(const lnd::Payload& payload);

}  // namespace ulnet::shm
