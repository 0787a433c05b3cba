// What two interfaces tell each other over their control socket.
#pragma once

#include <array>
#include <string>

#include <ulnet/nid.hpp>
#include <ulnet/support/bytes.hpp>

namespace ulnet::ofi {

inline constexpr std::size_t max_address_bytes = 128, max_protocol_bytes = 48;

enum class NoticeType : std::uint8_t {
  hello = 1,  // The caller's first notice, and the answer that accepts it.
  refusal,
  moved,  // The sender has opened its fabric endpoint again, at this address.
  ready,  // The sender knows the address of the receiver's `generation`.
  ping,
  pong,
};

enum class Refusal : std::uint8_t {
  none,
  wrong_nid,
  wrong_address,
  unprivileged,
  not_allowed,
  too_many,
  other_protocol,
  name_taken,
  no_fabric,
};

// Begins each frame of a connection. The receiver chose it, and has told it to the peer alone.
struct Token {
  std::uint64_t secret = 0;
  std::uint32_t slot = 0;
};

// Memory that a peer may read.
struct RemoteMemory {
  std::uint64_t address = 0, key = 0;
};

struct Notice {
  NoticeType type = NoticeType::hello;
  Refusal refusal = Refusal::none;
  bool listens = true;
  Nid source{}, destination{};
  std::uint64_t incarnation = 0;  // Drawn when the sender's interface was opened.
  std::uint64_t serial = 0;       // Rises with each hello of an incarnation.
  Token token{};
  std::uint32_t generation = 0;  // Of a fabric endpoint; it rises with each opening.
  RemoteMemory guard{};          // Holds the token's secret for as long as the connection lives.
  std::string protocol{};        // Provider::protocol.
  std::string address{};         // As fi_getname() gives it.
};

struct RawNotice {
  le32 magic;
  std::uint8_t version, type, refusal, listens;
  le64 source, destination, incarnation, serial, secret;
  le32 slot, generation;
  le64 guard_address, guard_key;
  le32 protocol_bytes, address_bytes;
  std::array<char, max_protocol_bytes> protocol;
  std::array<char, max_address_bytes> address;
};
static_assert(sizeof(RawNotice) == 256 && offsetof(RawNotice, protocol) == 80);

RawNotice encode_notice(const Notice& notice);
// Fails with protocol_error, and a phrase about the sender.
Result<Notice> decode_notice(const RawNotice& raw);

// The name under which a caller is known. One that does not listen is a user process.
ProcessId caller_of(const Notice& hello);
inline bool is_user_process(const ProcessId& id) { return (id.pid & user_pid_flag) != 0; }

// What a refusal means to the caller, whose own protocol is given.
Error explain_refusal(const Notice& refusal, const std::string& own_protocol);

}  // namespace ulnet::ofi
