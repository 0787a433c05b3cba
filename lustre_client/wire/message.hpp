// The envelope of every request and reply: a header, a ptlrpc_body and further buffers.
#pragma once

#include "lustre_client/wire/structs.hpp"

namespace ulnet::lustre {

enum class Service : std::uint8_t { mgs, mdt, ost };

enum class Opcode : std::uint32_t {
  ost_getattr = 1,
  read = 3,
  ost_connect = 8,
  ost_disconnect = 9,
  ost_statfs = 13,
  getattr = 33,
  getattr_name = 34,
  close = 35,
  readpage = 37,
  mdt_connect = 38,
  mdt_disconnect = 39,
  get_root = 40,
  mdt_statfs = 41,
  getxattr = 49,
  enqueue = 101,
  cancel = 103,
  mgs_connect = 250,
  mgs_disconnect = 251,
  config_read = 256,
  ping = 400,
  log_open = 501,
  log_block = 502,
  log_header = 503,
  fld_query = 900,
};

constexpr bool is_connect(Opcode opcode) {
  return opcode == Opcode::ost_connect || opcode == Opcode::mdt_connect ||
         opcode == Opcode::mgs_connect;
}

// Where a final reply lands in its buffer. Early replies, and the reply to a connect, land at 0.
inline constexpr std::uint32_t final_reply_offset = 224;

struct Request {
  Service service = Service::mdt;
  Opcode opcode = Opcode::ping;
  std::uint32_t family = 1;
  std::uint32_t portal = 0;
  std::vector<Bytes> buffers{};   // From buffer 1 on.
  std::uint32_t bulk_portal = 0;  // 0: no bulk.
  std::size_t reply_buffer_bytes = 4096;
  bool is_short_io = false;  // The data comes in buffer 2 of the reply, and not as bulk.

  std::uint32_t reply_portal() const;
};

// What differs from one attempt at a request to the next.
struct Stamp {
  std::uint64_t server_handle = 0;
  std::uint32_t connect_count = 0;
  std::uint32_t timeout_seconds = 0;
  std::uint64_t xid = 0;  // Also the match bits of the last piece of bulk.
};

Bytes encode_request(const Request& request, const Stamp& stamp);
// Tells a server that the lock which it calls back is unknown.
Bytes encode_callback_refusal(Opcode opcode);

struct Range {
  std::uint64_t offset = 0, size = 0;
};

// Splits the form that messages and configuration records share: a 32-byte header, `count` lengths,
// and buffers that are padded to 8 bytes.
std::optional<std::vector<Range>> split_buffers(ByteView bytes, std::size_t count);

class Message {
 public:
  static Result<Message> decode(ByteView bytes);

  // Empty if the message has none with this number.
  ByteView buffer(std::size_t index) const;
  // Whether the checksum that an early reply carries is right.
  bool has_early_checksum() const;

  bool is_reply = false;
  Opcode opcode{};
  std::int32_t status = 0;  // Negative: an errno.
  std::uint64_t handle = 0;
  std::uint32_t timeout_seconds = 0;

 private:
  Bytes bytes_;
  std::vector<Range> buffers_;
};

Errc errc_from_status(std::int32_t status);

}  // namespace ulnet::lustre
