// The messages of Lustre's selftest protocol. No I/O: bytes in, bytes out.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <ulnet/nid.hpp>
#include <ulnet/result.hpp>

namespace ulnet::selftest::lst {

inline constexpr std::uint32_t test_portal = 50;
inline constexpr std::uint32_t framework_portal = 51;
inline constexpr std::uint32_t reply_portal = 52;  // Bulk data too.

inline constexpr std::size_t message_bytes = 160;
inline constexpr std::uint32_t protocol_version = 1;
inline constexpr std::uint32_t feature_bulk_bytes = 1;  // Without it, sizes are whole pages.
inline constexpr std::uint32_t known_features = feature_bulk_bytes;
inline constexpr std::uint32_t page_bytes = 4096;
inline constexpr std::uint32_t max_concurrency = 1024;
// One page of them. A kernel node fetches a longer list wrongly.
inline constexpr std::size_t max_destinations = 341;
inline constexpr std::size_t destination_bytes = 12;
inline constexpr std::size_t max_name_length = 31;
inline constexpr std::uint32_t ping_magic = 0xbabeface;
// In a field of the DEBUG reply that a kernel never sets: this node serves the control protocol.
inline constexpr std::uint32_t ulnet_mark = 0x756c6e31;

// The match bits of a request.
enum class ServiceId : std::uint32_t {
  debug = 0,
  make_session = 1,
  remove_session = 2,
  batch = 3,
  test = 4,
  stat = 5,
  brw = 11,
  ping = 12,
};

enum class Direction : std::uint32_t { read = 1, write = 2 };
enum class Check : std::uint32_t { none = 1, simple = 2, full = 3 };
enum class BatchOperation : std::uint32_t { run = 1, stop = 2, query = 3 };

// The default value is "no session".
struct SessionId {
  std::uint64_t nid4 = ~std::uint64_t{0};
  std::int64_t stamp = -1;

  bool is_none() const { return nid4 == ~std::uint64_t{0}; }
  void fields(auto& io) { io(nid4, stamp); }
  friend bool operator==(const SessionId&, const SessionId&) = default;
};

struct Name {
  std::array<char, max_name_length + 1> letters{};

  static Name from(std::string_view text);  // Cut to fit.
  std::string text() const;
};

// Each body lists its fields in wire order; they are packed. A status is 0 or a positive errno.

struct MakeSessionReply {
  static constexpr std::uint32_t type = 1;
  std::uint32_t status = 0;
  SessionId session{};
  std::uint32_t timeout_s = 0;
  Name name{};
  void fields(auto& io) { io(status, session, timeout_s, name); }
};

struct MakeSessionRequest {
  static constexpr std::uint32_t type = 0;
  static constexpr ServiceId service_id = ServiceId::make_session;
  using Reply = MakeSessionReply;
  std::uint64_t reply_id = 0;
  SessionId session{};
  std::uint32_t force = 0;
  Name name{};
  void fields(auto& io) { io(reply_id, session, force, name); }
};

struct RemoveSessionReply {
  static constexpr std::uint32_t type = 3;
  std::uint32_t status = 0;
  SessionId session{};
  void fields(auto& io) { io(status, session); }
};

struct RemoveSessionRequest {
  static constexpr std::uint32_t type = 2;
  static constexpr ServiceId service_id = ServiceId::remove_session;
  using Reply = RemoveSessionReply;
  std::uint64_t reply_id = 0;
  SessionId session{};
  void fields(auto& io) { io(reply_id, session); }
};

struct BatchReply {
  static constexpr std::uint32_t type = 5;
  std::uint32_t status = 0;
  SessionId session{};
  std::uint32_t active = 0;
  std::uint32_t time = 0;
  void fields(auto& io) { io(status, session, active, time); }
};

struct BatchRequest {
  static constexpr std::uint32_t type = 4;
  static constexpr ServiceId service_id = ServiceId::batch;
  using Reply = BatchReply;
  std::uint64_t reply_id = 0;
  SessionId session{};
  std::uint64_t batch_id = 0;
  BatchOperation operation{};
  std::uint32_t test_index = 0;  // From 1; 0 is the whole batch.
  std::uint32_t argument = 0;    // With stop: abort what is in flight.
  void fields(auto& io) { io(reply_id, session, batch_id, operation, test_index, argument); }
};

struct RpcCounters {
  std::uint32_t errors = 0, sent = 0, received = 0, dropped = 0, expired = 0;
  std::uint64_t bulk_get_bytes = 0, bulk_put_bytes = 0;
  void fields(auto& io) {
    io(errors, sent, received, dropped, expired, bulk_get_bytes, bulk_put_bytes);
  }
};

struct LnetCounters {
  std::uint32_t msgs_alloc = 0, msgs_max = 0, errors = 0;
  std::uint32_t send_count = 0, recv_count = 0, route_count = 0, drop_count = 0;
  std::uint64_t send_length = 0, recv_length = 0, route_length = 0, drop_length = 0;
  void fields(auto& io) {
    io(msgs_alloc, msgs_max, errors, send_count, recv_count, route_count, drop_count);
    io(send_length, recv_length, route_length, drop_length);
  }
};

struct StatReply {
  static constexpr std::uint32_t type = 7;
  std::uint32_t status = 0;
  SessionId session{};
  std::uint32_t running_ms = 0, active_batches = 0, zombie_sessions = 0;
  std::uint32_t brw_errors = 0, ping_errors = 0;
  RpcCounters rpc{};
  LnetCounters lnet{};
  void fields(auto& io) {
    io(status, session, running_ms, active_batches, zombie_sessions, brw_errors, ping_errors);
    io(rpc, lnet);
  }
};

struct StatRequest {
  static constexpr std::uint32_t type = 6;
  static constexpr ServiceId service_id = ServiceId::stat;
  using Reply = StatReply;
  std::uint64_t reply_id = 0;
  SessionId session{};
  std::uint32_t kind = 0;
  void fields(auto& io) { io(reply_id, session, kind); }
};

struct TestReply {
  static constexpr std::uint32_t type = 9;
  std::uint32_t status = 0;
  SessionId session{};
  void fields(auto& io) { io(status, session); }
};

struct TestRequest {
  static constexpr std::uint32_t type = 8;
  static constexpr ServiceId service_id = ServiceId::test;
  using Reply = TestReply;
  std::uint64_t reply_id = 0;
  std::uint64_t bulk_id = 0;  // Of a client's destination list.
  SessionId session{};
  std::uint64_t batch_id = 0;
  ServiceId service{};
  std::int32_t loops = 0;  // Negative: no end. To a server, how many buffers it will need.
  std::uint32_t concurrency = 0;
  std::uint8_t is_client = 0;
  std::uint8_t stop_on_error = 1;
  std::uint32_t destination_count = 0;
  // Only for brw.
  Direction direction{};
  Check check{};
  std::uint32_t length = 0;  // In bytes, or in pages without feature_bulk_bytes.
  std::uint32_t offset = 0;

  void fields(auto& io) {
    io(reply_id, bulk_id, session, batch_id, service, loops, concurrency, is_client);
    io(stop_on_error, destination_count);
    if ((io.features() & feature_bulk_bytes) == 0) return io(direction, length, check);
    auto short_direction = static_cast<std::uint16_t>(direction);
    auto short_check = static_cast<std::uint16_t>(check);
    io(short_direction, short_check, length, offset);
    direction = Direction{short_direction};
    check = Check{short_check};
  }
};

struct DebugReply {
  static constexpr std::uint32_t type = 11;
  std::uint32_t status = 0;
  SessionId session{};
  std::uint32_t timeout_s = 0;
  std::uint32_t mark = 0;
  Name name{};
  void fields(auto& io) { io(status, session, timeout_s, mark, name); }
};

struct DebugRequest {
  static constexpr std::uint32_t type = 10;
  static constexpr ServiceId service_id = ServiceId::debug;
  using Reply = DebugReply;
  std::uint64_t reply_id = 0;
  SessionId session{};
  std::uint32_t flags = 0;
  void fields(auto& io) { io(reply_id, session, flags); }
};

struct BrwReply {
  static constexpr std::uint32_t type = 13;
  std::uint32_t status = 0;
  void fields(auto& io) { io(status); }
};

struct BrwRequest {
  static constexpr std::uint32_t type = 12;
  static constexpr ServiceId service_id = ServiceId::brw;
  using Reply = BrwReply;
  std::uint64_t reply_id = 0;
  std::uint64_t bulk_id = 0;
  Direction direction{};
  std::uint32_t size_bytes = 0;
  Check check{};
  void fields(auto& io) { io(reply_id, bulk_id, direction, size_bytes, check); }
};

struct PingReply {
  static constexpr std::uint32_t type = 15;
  std::uint32_t status = 0;
  std::uint32_t magic = ping_magic;
  std::uint32_t sequence = 0;
  void fields(auto& io) { io(status, magic, sequence); }
};

struct PingRequest {
  static constexpr std::uint32_t type = 14;
  static constexpr ServiceId service_id = ServiceId::ping;
  using Reply = PingReply;
  std::uint64_t reply_id = 0;
  std::uint32_t magic = ping_magic;
  std::uint32_t sequence = 0;
  std::uint64_t seconds = 0, nanoseconds = 0;  // For the client's own use.
  void fields(auto& io) { io(reply_id, magic, sequence, seconds, nanoseconds); }
};

// In the order of their `type`.
using Body =
    std::variant<MakeSessionRequest, MakeSessionReply, RemoveSessionRequest, RemoveSessionReply,
                 BatchRequest, BatchReply, StatRequest, StatReply, TestRequest, TestReply,
                 DebugRequest, DebugReply, BrwRequest, BrwReply, PingRequest, PingReply>;

struct Message {
  Body body{};
  std::uint32_t features = known_features;
  std::uint32_t version = protocol_version;
  bool big_endian = false;
};

// Fails on a wrong length, magic or type. The version and the values are the caller's to judge.
Result<Message> decode(std::span<const std::byte> bytes);
// Fills all 160 bytes, and returns how many lead up to the padding. A kernel's padding is not zero.
std::size_t encode(const Message& message, std::span<std::byte> bytes);

std::vector<std::byte> encode_destinations(std::span<const ProcessId> destinations);
std::vector<ProcessId> decode_destinations(std::span<const std::byte> bytes, bool big_endian);

// Whether a ulnet node serves this transfer.
bool is_valid_transfer(Direction direction, Check check, std::uint64_t size_bytes,
                       std::uint32_t features);
// A kernel node meets some transfers with a failed assertion, not an error reply.
Result<void> check_safe_for_kernel(std::uint32_t size_bytes, std::uint32_t offset);

}  // namespace ulnet::selftest::lst
