// Reads captures of kernel Lustre from $ULNET_SHARED_DIR/captures, through tshark.
#pragma once

#include <catch2/catch.hpp>
#include <cstdio>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include <ulnet/support/format.hpp>

#include <ulnet/lnd/header_codec.hpp>
#include "lnet/wire/ping_buffer.hpp"
#include "selftest/wire/lst.hpp"

namespace ulnet::captures {

using Bytes = std::vector<std::byte>;
using Counts = std::map<std::string, int>;

struct Packet {
  std::vector<std::string> fields;
  Bytes payload;
};

// The packets that have `payload_field`, each with the other fields asked for.
inline std::vector<Packet> read_packets(const std::string& file, const std::string& payload_field,
                                        const std::vector<std::string>& fields = {}) {
  std::string command = fmt::format(
      "tshark -r \"$ULNET_SHARED_DIR\"/captures/{0} --disable-protocol lnet --disable-protocol "
      "infiniband -T fields -Y {1} -e {1}",
      file, payload_field);
  for (const auto& field : fields) command += " -e " + field;
  FILE* pipe = popen(command.c_str(), "r");
  REQUIRE(pipe != nullptr);
  std::stringstream text;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) text.put(static_cast<char>(letter));
  REQUIRE(pclose(pipe) == 0);

  std::vector<Packet> packets;
  for (std::string hex; text >> hex;) {
    Packet& packet = packets.emplace_back();
    for (std::size_t at = 0; at < hex.size(); at += 2) {
      packet.payload.push_back(std::byte(std::stoi(hex.substr(at, 2), nullptr, 16)));
    }
    packet.fields.resize(fields.size());
    for (auto& field : packet.fields) text >> field;
  }
  return packets;
}

// Counts an LNet message, and takes what it carries apart and puts that together again.
inline void check_message(const wire::Header& header, std::span<const std::byte> payload,
                          Counts& counts) {
  namespace lst = selftest::lst;
  constexpr const char* names[] = {"ACK", "PUT", "GET", "REPLY"};
  ++counts[names[static_cast<unsigned>(header.type)]];
  const bool put = header.type == wire::MessageType::put;
  const bool selftest = header.portal >= lst::test_portal && header.portal <= lst::reply_portal;
  if (put && selftest && payload.size() == lst::message_bytes) {
    const auto message = lst::decode(payload);
    REQUIRE(message);
    Bytes again(lst::message_bytes);
    // A kernel leaves remains of older messages in the padding.
    again.resize(lst::encode(*message, again));
    CHECK(again == Bytes(payload.begin(), payload.begin() + std::ssize(again)));
    ++counts["selftest"];
  } else if ((put && header.portal == wire::ping_portal) || wire::ping_buffer_length(payload)) {
    const auto buffer = wire::decode_ping_buffer(payload, 200);
    REQUIRE(buffer);
    CHECK(wire::encode_ping_buffer(*buffer) == Bytes(payload.begin(), payload.end()));
    ++counts["ping buffer"];
  }
}

inline std::string summary(const Counts& counts) {
  std::string text;
  for (const auto& [name, count] : counts) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, name);
  }
  return text;
}

}  // namespace ulnet::captures
