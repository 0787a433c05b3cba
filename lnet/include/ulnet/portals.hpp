// What an application asks for (buffers on portals, PUTs, GETs) and the events that answer it.
// Write the structs with designated initialisers: later releases may append members.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <ulnet/memory.hpp>
#include <ulnet/nid.hpp>
#include <ulnet/result.hpp>

namespace ulnet {

#pragma GCC visibility push(default)

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::steady_clock::time_point;

// Portal 0 belongs to LNet itself.
inline constexpr std::uint32_t portal_count = 64;

// An id that is used after its release finds nothing.
enum class BufferId : std::uint64_t {};
enum class OperationId : std::uint64_t {};

enum class EventType : std::uint8_t {
  get = 1,     // Target: a GET has been answered from the buffer.
  put = 2,     // Target: a PUT's data is in the buffer. Its ACK leaves after the handler returns.
  reply = 3,   // Initiator: the result of a GET.
  ack = 4,     // Initiator: the result of a PUT that asked for an ACK.
  send = 5,    // Initiator: the result of any other PUT. It has left; it may not have arrived.
  unlink = 6,  // Either: nothing but the release.
};

// An operation has exactly one result, by its deadline. Operations and buffers have exactly one
// event with `released` set, their last; after it neither the library nor a device touches the
// memory. A result that a driver could not wait for is followed by an `unlink` event.
struct Event {
  EventType type = EventType::unlink;
  bool released = false;
  Errc status = Errc::ok;
  std::uint64_t user_data = 0;
  std::uint32_t portal = 0;
  std::uint32_t requested_bytes = 0;  // LNet's rlength.
  std::uint32_t size_bytes = 0;       // LNet's mlength: what the receiving side kept.
  std::size_t offset = 0;             // Where in the target's buffer; 0 for the initiator.
  std::uint64_t match_bits = 0;
  std::uint64_t header_data = 0;
  ProcessId target{};     // The request's destination. Answer from this NID...
  ProcessId source{};     // ...to this one, the request's source.
  ProcessId initiator{};  // The source, which a target sees under its primary NID.
  Nid sender{};           // At the target, the last hop.
};

// Runs on the worker that took the operation or buffer, never inside the call that posted it. It
// may post, attach and unlink; it must not block, throw or drive the worker.
class EventHandler {
 public:
  virtual void on_event(const Event& event) = 0;

 protected:
  ~EventHandler() = default;
};

// Makes a handler of a lambda: `OnEvent done{[&](const Event& event) { ... }};`
template <class Function>
class OnEvent final : public EventHandler {
 public:
  explicit OnEvent(Function function) : function_(std::move(function)) {}
  void on_event(const Event& event) override { function_(event); }

 private:
  Function function_;
};

struct MatchEntry {
  std::uint32_t portal = 0;
  // Who may use the buffer. Any NID of a peer stands for all of them.
  ProcessId from = ProcessId::any();
  std::uint64_t match_bits = 0;
  std::uint64_t ignore_bits = 0;
  bool insert_first = false;  // Ahead of the entries that this worker has on the portal.
};

inline constexpr int unlimited = -1;

struct MemoryDescriptor {
  std::span<const Fragment> fragments{};  // The list is copied; the memory is not.
  bool accept_put = false;
  bool accept_get = false;
  bool remote_offset = false;  // The initiator picks the offset; else messages pack back to back.
  bool truncate = false;       // Cut a message that is too long, instead of dropping it.
  bool never_ack = false;
  // Above 0: caps each message, and exhausts the buffer once less than this is left.
  std::size_t max_size_bytes = 0;
  int threshold = unlimited;  // How many messages exhaust the buffer.
  bool retain = false;        // Stay attached when exhausted, until unlinked.
  EventHandler* handler = nullptr;
  std::uint64_t user_data = 0;
};

struct PutRequest {
  ProcessId target{};
  std::uint32_t portal = 0;
  std::uint64_t match_bits = 0;
  std::span<const Fragment> fragments{};  // The list is copied; the memory is not.
  std::uint32_t offset = 0;               // In the target's buffer, if that allows it.
  std::uint64_t header_data = 0;
  bool ack = false;
  // Overrides `allow_repeats`. Without either, a PUT is placed at most once too.
  bool at_most_once = false;
  Nid source{};        // A local NID fixes both ends; the wildcard lets the node choose a path.
  Duration timeout{};  // 0 is the node's transaction timeout; Duration::max() is none.
  EventHandler* handler = nullptr;
  std::uint64_t user_data = 0;
  // A PUT whose path fails is sent again on another, and a ulnet target knows the copy. A kernel
  // target would not, so there a PUT that may have arrived fails, unless this is set.
  bool allow_repeats = false;
  // The bytes that the target will move in answer to this PUT. They count in the choice of a rail.
  std::uint64_t expected_bulk_bytes = 0;
  Nid gateway{};  // Unless it is the wildcard, the message leaves only by a route through this.
  bool urgent = false;  // It passes the other messages that wait for credits.
  // With `ack`: if the PUT matches nothing and its portal is not reserved (Node::reserve_portal()),
  // a ulnet target refuses it at once, and its result is `no_service`.
  bool needs_service = false;
};

// The largest payload of Worker::inject().
inline constexpr std::size_t max_inject_bytes = 1024;

struct GetRequest {
  ProcessId target{};
  std::uint32_t portal = 0;
  std::uint64_t match_bits = 0;
  std::span<const Fragment> fragments{};  // The sink. Its length is what the GET asks for.
  std::uint32_t offset = 0;
  // A promise that the reply fills the sink. It saves a round trip on RDMA towards a kernel peer,
  // which can lose the end of a shorter reply.
  bool exact_size = false;
  // A GET whose path fails is sent again on another. With this set, one that may have arrived
  // fails.
  bool at_most_once = false;
  Nid source{};
  Duration timeout{};
  EventHandler* handler = nullptr;
  std::uint64_t user_data = 0;
  Nid gateway{};
  bool urgent = false;
};

#pragma GCC visibility pop

}  // namespace ulnet
