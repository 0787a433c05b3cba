#pragma once

#include <ulnet/support/list.hpp>

#include "lnd_shm/link/receiver.hpp"
#include "lnd_shm/link/sender.hpp"
#include "lnd_shm/system/segment.hpp"
#include "lnd_shm/system/socket.hpp"

namespace ulnet::shm {

// A connection to another process: a segment for the messages, and a socket that wakes a sleeper
// and tells of the other's end. A Poller runs it.
struct Link {
  // Small messages from the peer are offered to Host::arrived_whole() in the name of `channel`.
  Link(Context& context, const ProcessId& to, lnd::Channel& channel, UniqueFd connected,
       Segment shared)
      : peer(to),
        socket(std::move(connected)),
        segment(std::move(shared)),
        memory(credentials_of(socket.get()), context.one_copy),
        sender(context, segment.outgoing(), segment.key(), to.nid, memory.is_trusted()),
        receiver(context, segment.incoming(), segment.key(), to, channel, memory, tag()) {}
  Link(const Link&) = delete;
  ~Link() { ::shutdown(socket.get(), SHUT_RDWR); }  // A forked child may hold the socket too.

  // Sends and receives find their link again through scratch[0]. The tag is odd, so a driver can
  // tell it from the address of a connection of its own.
  std::uint64_t tag() const { return reinterpret_cast<std::uintptr_t>(this) + 1; }
  static Link* from_tag(std::uint64_t tag) {
    return tag % 2 != 0 ? reinterpret_cast<Link*>(tag - 1) : nullptr;
  }

  const ProcessId peer;
  UniqueFd socket;
  Segment segment;
  PeerMemory memory;

  // The poller's.
  ListHook in_poller{}, awake{}, to_flush{}, broken{};
  unsigned news = 0;      // What we have done since the last flush.
  bool has_rung = false;  // The socket has bytes to throw away.
  TimePoint last_traffic{};

  Sender sender;
  Receiver receiver;
};

}  // namespace ulnet::shm
