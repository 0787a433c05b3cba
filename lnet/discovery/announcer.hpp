#pragma once

#include "lnet/discovery/pinger.hpp"

namespace ulnet::core {

class Discovery;
class Portals;

// Keeps this node's ping buffer, and serves portal 0.
class Announcer {
 public:
  Announcer(Network& network, Portals& portals, Discovery& discovery)
      : network_(network), portals_(portals), discovery_(discovery) {}

  // Under Network::mutex.

  // Builds the buffer again, and pushes it to the peers if it differs.
  void review();
  // Traffic from a new NID must wait until the peer knows whose it is.
  void note_added_interface() { ++additions_; }
  void start_watching_nets();
  bool is_announced_up(const LocalNi& local) const;
  // A kernel never gets the trailer.
  const SharedBytes& bytes(bool for_ulnet) const {
    return for_ulnet ? bytes_with_trailer_ : bytes_;
  }
  SharedBytes bytes_without_discovery() const;
  SharedBytes full_size_bytes(bool for_ulnet) const;
  std::uint32_t sequence() const { return buffer_.sequence; }
  std::uint32_t additions() const { return additions_; }

  // Without the lock. If the header is a ping or a push, attaches a buffer for that message
  // alone: then no peer can keep another from portal 0, and nothing needs reposting.
  [[gnu::noinline]] void expect(unsigned worker, const wire::Header& header, LocalNi& local);

 private:
  bool rebuild();  // Returns whether the buffer has changed.
  bool is_quiet(Net net) const;
  void watch_nets();

  Network& network_;
  Portals& portals_;
  Discovery& discovery_;
  wire::PingBuffer buffer_{.sequence = 0};
  SharedBytes bytes_, bytes_with_trailer_;
  std::uint32_t additions_ = 1;
  bool watching_ = false;
};

}  // namespace ulnet::core
