// The bytes of socklnd: the acceptor request, the HELLO and the frame header. We write them
// little-endian and read either order.
#pragma once

#include <boost/crc.hpp>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <ulnet/lnd/header_codec.hpp>

namespace ulnet::tcp {

using Bytes = std::vector<std::byte>;

inline constexpr std::uint32_t acceptor_magic = 0xacce7100;
inline constexpr std::uint32_t hello_magic = 0x45726963;
inline constexpr std::uint32_t version1_magic = 0xeebc0ded;
inline constexpr std::uint32_t oldest_version = 2, newest_version = 4;
inline constexpr std::uint16_t last_privileged_port = 1023;

// Both handshake messages start with a magic number and a version.
inline constexpr std::size_t preamble_bytes = 8;

struct AcceptorRequest {
  static AcceptorRequest to(const Nid& nid) { return {nid.is_large() ? 2U : 1U, nid}; }

  std::uint32_t version = 1;  // 2 carries the large form of the NID.
  Nid target{};
};

// Named as the side that holds it sees it.
enum class ConnectionType : std::uint32_t {
  any = 0,
  control = 1,
  bulk_in = 2,
  bulk_out = 3,
  none = 0xffffffff,  // In an answer: refused.
};

// The other side's name for the same connection.
constexpr ConnectionType inverse(ConnectionType type) {
  if (type == ConnectionType::bulk_in) return ConnectionType::bulk_out;
  return type == ConnectionType::bulk_out ? ConnectionType::bulk_in : type;
}

struct Hello {
  std::uint32_t version = 3;
  ProcessId source{};
  ProcessId destination{Nid{}, 0};
  std::uint64_t source_incarnation = 0;
  std::uint64_t destination_incarnation = 0;
  ConnectionType type = ConnectionType::none;
  bool swapped = false;  // It came big-endian, as the frame headers behind it will.
};

inline std::uint32_t default_version(const Nid& nid) { return nid.is_large() ? 4 : 3; }

void append(Bytes& out, const AcceptorRequest& request);
void append(Bytes& out, const Hello& hello);
Bytes encode(const auto&... messages) {
  Bytes bytes;
  (append(bytes, messages), ...);
  return bytes;
}

// How long the message is, as far as its first bytes tell: ask again once that many are there.
// A version that we do not speak is `not_supported`; all else that is wrong, `protocol_error`.
Result<std::size_t> acceptor_request_length(std::span<const std::byte> start);
Result<std::size_t> hello_length(std::span<const std::byte> start);

// Each takes exactly one whole message.
Result<AcceptorRequest> decode_acceptor_request(std::span<const std::byte> bytes);
Result<Hello> decode_hello(std::span<const std::byte> bytes);

inline constexpr std::uint32_t noop_frame = 0xc0, lnet_frame = 0xc1;
inline constexpr std::uint64_t keepalive_cookie = 1;

// Signals are ulnet's addition to versions 3 and 4. A caller offers them in a field of its HELLO
// that kernels never read. A kernel's answer repeats that field, so acceptance is another word.
inline constexpr std::uint64_t offers_signals = 0x01'00'00'74'65'6e'6c'75;   // "ulnet", then 1.
inline constexpr std::uint64_t accepts_signals = 0x02'00'00'74'65'6e'6c'75;  // "ulnet", then 2.
inline bool has_signals(const Hello& peers_hello, bool peer_called) {
  return peers_hello.version > 2 &&
         peers_hello.destination_incarnation == (peer_called ? offers_signals : accepts_signals);
}

// A caller that is known by its port asks for its name in the destination PID of its first HELLO,
// which kernels never read, and gets it there in the answer. Its further connections give that
// name, and prove it with the first one's incarnation, which is a random secret.
inline bool is_user_process(const ProcessId& id) { return (id.pid & user_pid_flag) != 0; }
inline bool asks_for_name(const Hello& hello) { return hello.destination.pid == user_pid_flag; }
inline bool gives_name(const Hello& hello) { return hello.destination.pid > user_pid_flag; }

// A signal is the first cookie of a NOOP whose second is 0, which acknowledges nothing.
enum class Signal : std::uint8_t {
  stalled = 1,  // Another connection of the link cannot get its data through.
  farewell,     // Nothing more comes on this connection, and the link goes on without it.
  offer,        // These four set up shared memory; see ../endpoint/shortcuts.hpp.
  joined,
  moved,
  declined,
};
// The signal is the cookie's low byte. The other bytes are the argument of `offer` and `joined`.
constexpr Signal kind_of_signal(std::uint64_t cookie) { return static_cast<Signal>(cookie & 0xff); }
constexpr std::uint64_t argument_of_signal(std::uint64_t cookie) { return cookie >> 8; }

// Where there are signals, a trailer follows each payload above a size. The length in the LNet
// header counts it, so that a packet analyser keeps its place in the stream. It is little-endian.
enum class Trailer : std::uint8_t {
  sound = 1,  // The payload is the sender's data.
  padded,     // It is not: the message has failed.
};
inline constexpr std::size_t max_bare_payload_bytes = 512, trailer_size_bytes = 4;

struct FrameHeader {
  std::uint32_t type = lnet_frame;
  std::uint32_t checksum = 0;
  std::uint64_t request_cookie = 0;  // In a NOOP, the second value of the ACK.
  std::uint64_t ack_cookie = 0;
};

inline constexpr std::size_t frame_header_bytes = 24;
inline constexpr std::size_t max_headers_bytes = frame_header_bytes + wire::header16_bytes;

// Of an LNET frame: its own header and LNet's.
constexpr std::size_t headers_bytes(std::uint32_t version) {
  return frame_header_bytes + (version == 4 ? wire::header16_bytes : wire::header4_bytes);
}

// Where the length of the payload is, within those headers.
constexpr std::size_t payload_length_offset(std::uint32_t version) {
  using wire::detail::RawTail;
  return headers_bytes(version) - sizeof(RawTail) + offsetof(RawTail, payload_bytes);
}

inline void encode_trailer(Trailer trailer, std::span<std::byte> out) {
  store<le32>(out, static_cast<std::uint32_t>(trailer), 0);
}

inline void encode_frame_header(const FrameHeader& header, std::span<std::byte> out) {
  store<le32>(out, header.type, 0);
  store<le32>(out, header.checksum, 4);
  store<le64>(out, header.request_cookie, 8);
  store<le64>(out, header.ack_cookie, 16);
}

inline FrameHeader decode_frame_header(std::span<const std::byte> bytes, bool swapped) {
  return {load<le32>(bytes, 0).get(swapped), load<le32>(bytes, 4).get(swapped),
          load<le64>(bytes, 8).get(swapped), load<le64>(bytes, 16).get(swapped)};
}

// Whether bulk should make way for a message like this, if it is small.
inline bool is_urgent(const wire::Header& header) {
  return header.payload_bytes != 0 && header.offset != wire::bulk_request_offset;
}

// From the headers of an LNET frame.
inline Errc decode_lnet_header(std::uint32_t version, std::span<const std::byte> frame,
                               wire::Header& header) {
  const auto lnet = frame.subspan(frame_header_bytes);
  return version == 4 ? wire::decode_header16(lnet.first<wire::header16_bytes>(), header)
                      : wire::decode_header4(lnet.first<wire::header4_bytes>(), header);
}

// CRC-32 without its final inversion.
using Checksum = boost::crc_optimal<32, 0x04c11db7, 0xffffffff, 0, true, true>;

}  // namespace ulnet::tcp
