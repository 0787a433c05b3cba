// What the tests of the I/O-free parts share.
#pragma once

#include <catch2/catch.hpp>
#include <deque>
#include <map>
#include <string>

#include <ulnet/lnd/endpoint.hpp>

#include "lnd_tcp/protocol/wire.hpp"
#include "lnd_tcp/settings.hpp"

namespace ulnet::tcp::test {

using namespace std::chrono_literals;
using Catch::Contains;
using TunableValues = std::map<std::string, std::string>;

inline Nid nid(std::string_view text) { return *Nid::parse(text); }

inline Bytes from_hex(std::string_view text) {
  Bytes bytes;
  for (std::size_t i = 0; i < text.size(); i += text[i] == ' ' ? 1 : 2) {
    if (text[i] != ' ')
      bytes.push_back(std::byte(std::stoi(std::string{text.substr(i, 2)}, {}, 16)));
  }
  return bytes;
}

inline Bytes operator+(Bytes first, const Bytes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Bytes pattern(std::size_t size, unsigned seed = 0) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = std::byte((i * 2654435761U >> 13) + seed);
  return bytes;
}

template <class Message>
Bytes encoded(const Message& message) {
  Bytes bytes;
  append(bytes, message);
  return bytes;
}

inline Bytes encoded(const FrameHeader& frame) {
  Bytes bytes(frame_header_bytes);
  encode_frame_header(frame, bytes);
  return bytes;
}

inline wire::Header put_header(const Nid& from, const Nid& to, std::size_t size,
                               std::uint64_t match_bits = 0) {
  return {.destination = {to},
          .source = {from},
          .type = wire::MessageType::put,
          .payload_bytes = static_cast<std::uint32_t>(size),
          .match_bits = match_bits,
          .portal = 9};
}

// Of version 2 or 3.
inline Bytes frame_of(const wire::Header& header, const Bytes& payload, FrameHeader frame = {}) {
  Bytes lnet(wire::header4_bytes);
  wire::encode_header4(header, std::span{lnet}.first<wire::header4_bytes>());
  return encoded(frame) + lnet + payload;
}

inline Settings settings_with(const TunableValues& values = {}) {
  return *Settings::from(*lnd::Tunables::resolve(declared_tunables(), values), nid("10.0.0.1"));
}

// A PUT that owns its memory.
struct Outgoing {
  Outgoing(const wire::Header& header, std::size_t fragment_bytes = max_message_bytes)
      : data(pattern(header.payload_bytes, header.match_bits)) {
    for (std::size_t at = 0; at < data.size(); at += fragment_bytes) {
      fragments.push_back({data.data() + at, std::min(fragment_bytes, data.size() - at)});
    }
    send.header = header;
    send.next_hop = header.destination;
    send.payload = {fragments.data(), 0, data.size()};
  }
  Bytes data;
  std::vector<Fragment> fragments;
  lnd::Send send{};
};

// Stands where the core would, and keeps what a driver tells it.
struct RecordingHost : lnd::Host {
  virtual ~RecordingHost() = default;

  struct Arrival : lnd::Receive {
    wire::Header header;
    Bytes data;
    Fragment fragment;
    std::optional<Errc> status;
  };

  lnd::Verdict arrived(const wire::Header& header, const ProcessId& /*last_hop*/,
                       bool /*direct_get*/) override {
    Arrival& arrival = arrivals.emplace_back();
    arrival.header = header;
    arrival.data.resize(std::min<std::size_t>(header.payload_bytes, keep_bytes));
    arrival.fragment = {arrival.data.data(), arrival.data.size()};
    arrival.payload = {&arrival.fragment, 0, arrival.data.size()};
    return {verdict, verdict <= lnd::Verdict::hold ? &arrival : nullptr};
  }
  void received(lnd::Receive& receive, Errc status) override {
    auto& arrival = static_cast<Arrival&>(receive);
    REQUIRE_FALSE(arrival.status);
    arrival.status = status;
  }
  void sent(lnd::Send& send, const lnd::Outcome& outcome) override {
    REQUIRE(outcomes.emplace(&send, outcome).second);
  }
  bool arrived_whole(lnd::Channel& /*channel*/, const wire::Header& header,
                     const std::byte* payload) override {
    if (takes_whole) whole.push_back({header, Bytes(payload, payload + header.payload_bytes)});
    return takes_whole;
  }
  void copy_failed(const wire::Header& header, const std::byte* payload, bool never_left) override {
    CHECK(losses.empty());
    failed_copies.push_back({header, Bytes(payload, payload + header.payload_bytes), never_left});
  }
  void offer_bulk(const ProcessId& /*peer*/, bool can_send) override { offers_bulk = can_send; }
  void peer_lost(const ProcessId& /*peer*/, Errc status, std::string_view why) override {
    losses.push_back({status, std::string{why}});
    arrivals_before_loss = arrivals.size();
  }
  void peer_stalled(const ProcessId& /*peer*/) override { ++stalls; }

  struct Whole {
    wire::Header header;
    Bytes data;
    bool never_left = false;
  };
  bool takes_whole = false, offers_bulk = false;
  std::vector<Whole> whole, failed_copies;
  lnd::Verdict::Kind verdict = lnd::Verdict::place;
  std::size_t keep_bytes = max_message_bytes;
  std::deque<Arrival> arrivals;
  std::map<const lnd::Send*, lnd::Outcome> outcomes;
  std::vector<Error> losses;
  std::size_t arrivals_before_loss = 0;
  unsigned stalls = 0;
};

}  // namespace ulnet::tcp::test
