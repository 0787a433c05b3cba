// What the connections of one worker share, and what the parts of one connection share.
#pragma once

#include <array>

#include <ulnet/lnd/payload_check.hpp>

#include "lnd_ofi/data/buffers.hpp"
#include "lnd_ofi/data/pool.hpp"

namespace ulnet::ofi {

// A payload that its receiver may read.
struct Offer {
  lnd::Send* send = nullptr;
  std::uint32_t id = 0;
  bool revoked = false;
  bool needs_revocation = false, needs_renewal = false;  // The record is yet to be written.
  std::uint32_t requested_bytes = 0, sent_bytes = 0;     // For a receiver that cannot read.
  Pages staging;
  std::size_t piece_count = 0;
  std::array<std::span<std::byte>, max_pieces> pieces;
  std::array<Registration, max_pieces> registrations;
  ListHook hook;
};

// A message that has arrived, and whose payload is yet to be placed.
struct Arrival : Operation {
  Arrival() : Operation(read) {}

  lnd::Receive* receive = nullptr;
  std::uint32_t credits = 0;
  bool held = false, is_offer = false;
  std::vector<std::byte> payload;  // Of a message that came whole.

  // Of an offer.
  OfferBody offer{};
  std::array<OfferPiece, max_pieces> pieces{};
  bool started = false;
  bool revoked = false, unwanted = false;  // By its sender, and by this side.
  std::size_t placed_bytes = 0, reading_bytes = 0;
  Pages staging;
  Registration registration;  // Of what is being read into, unless a region holds that.
  std::uint64_t guard = 0;    // As read from the sender after the payload.

  ListHook hook;
};

struct WorkerState {
  WorkerState(Site& its_site, unsigned worker, lnd::Host& its_host)
      : site(its_site),
        provider(site.provider),
        host(its_host),
        tally(site.workers[worker].tally),
        fabric(site, tally) {}
  ~WorkerState() { fabric.shut(); }

  // Memory that the node has registered is known to be there, which spares a system call.
  template <class Check>
  bool may_touch(const lnd::Payload& payload, Check check) {
    return lnd::holds_for_all(payload, [&](std::span<std::byte> run) {
      return run.empty() || fabric.is_in_region(run) || check(run);
    });
  }

  Site& site;
  const Provider& provider;
  lnd::Host& host;
  Tally& tally;
  Fabric fabric;
  FramePool frames;
  ReceiveBuffers receive_buffers{provider};
  StagingPool staging;
  Pool<Offer> offers;
  Pool<Arrival> arrivals;
  TimePoint now;
};

struct Session {
  // The provider has taken an operation.
  void begin(Operation& operation) {
    operation.posted = true;
    operation.connection = &connection;
    ++in_flight;
  }

  Connection& connection;
  const ProcessId peer;

  Token peer_token{};
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  std::uint32_t peer_generation = 0;
  RemoteMemory peer_guard{};

  unsigned in_flight = 0;   // Operations that the provider has.
  bool progressed = false;  // The peer has done something that this side was waiting for.

  // What each frame tells the peer, and what the last one told.
  std::uint32_t taken = 0, released = 0;
  std::uint32_t told_taken = 0, told_released = 0;
  bool ack_wanted = false;
};

// The outcome of handing operations to the provider: 0, -FI_EAGAIN or another of its errors.
using Posted = ssize_t;

}  // namespace ulnet::ofi
