// Remote procedure calls with server-driven bulk, over portals. docs/rpc.md has the guarantee.
// Write the structs with designated initialisers: later releases may append members. Every object
// here must be destroyed before its node.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <span>
#include <string_view>

#include <ulnet/node.hpp>
#include <ulnet/pending.hpp>

namespace ulnet::rpc {

class Caller;
class Exchange;
class Server;

#pragma GCC visibility push(default)

// Where a client takes replies and bulk. An application that makes calls leaves it alone.
inline constexpr std::uint32_t client_portal = 63;
// Of a request or a reply, which has at most 255 fragments. Bulk has neither limit.
inline constexpr std::size_t max_body_bytes = max_message_bytes - 64;

// Names memory, and neither owns nor copies it: one fragment, a list of fragments, or a string,
// vector, array or span of bytes.
template <class Byte>
class Bytes {
  template <class Range>
  using Element = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

 public:
  Bytes() = default;
  Bytes(Fragment fragment) : one_(fragment) {}
  Bytes(Byte* data, std::size_t size) : one_{const_cast<void*>(data), size} {}

  // A temporary vector or string would be gone too soon, so neither of these takes one.
  template <std::ranges::borrowed_range Range>
  requires std::same_as<std::remove_const_t<Element<Range>>, Fragment> Bytes(  // NOLINT(bugprone-*)
      Range&& list)
      : many_(std::data(list), std::size(list)) {}

  // A literal would bring its final zero: write "text"sv.
  template <std::ranges::borrowed_range Range>
  requires(sizeof(Element<Range>) == 1 && std::convertible_to<Element<Range>*, Byte*> &&
           !(std::is_array_v<std::remove_reference_t<Range>> &&
             std::same_as<Element<Range>, const char>))
      Bytes(Range&& bytes)  // NOLINT(bugprone-forwarding-reference-overload)
      : Bytes(std::data(bytes), std::size(bytes)) {}

  std::span<const Fragment> fragments() const {
    return many_.empty() ? std::span{&one_, 1} : many_;
  }

 private:
  Fragment one_;
  std::span<const Fragment> many_;
};

using Source = Bytes<const void>;  // The library only reads it.
using Sink = Bytes<void>;

// The bytes of a struct, as a source or a sink.
template <class T>
requires(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> &&
         !std::ranges::borrowed_range<T>) auto bytes_of(T& object) {
  return std::span{
      reinterpret_cast<std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>*>(
          &object),
      sizeof object};
}

// The lists of fragments are copied. The memory is in use until the call ends.
struct Call {
  Nid server{};
  std::uint32_t portal = 0;
  std::uint32_t opcode = 0;  // The application's.
  Source request{};          // Rides in the request, by reference if it is registered.
  Sink reply{};              // A longer reply fails the call with `too_large`.
  Source bulk_source{};      // What the server may read.
  Sink bulk_sink{};          // Where the server may write. Its reply must say how much it did.
  Duration timeout = std::chrono::seconds{30};  // Duration::max() is none.
  // Go on trying until the deadline, and have the server's transfers do so too. Otherwise the
  // third failure in a row to reach the server ends the call.
  bool wait_for_server = false;
  // CRC32C from end to end over the request, the reply and the bulk. A mismatch is `corrupt`.
  bool checksum = false;
};

struct Reply {
  std::int32_t status = 0;     // The application's.
  std::size_t size_bytes = 0;  // How much of Call::reply was filled.
};

struct ClientOptions {
  unsigned worker = 0;  // Where its calls run and end.
};

// Calls any number of servers. Any thread may use it; it costs least on its worker's.
class Client {
 public:
  static Result<std::unique_ptr<Client>> create(Node& node, const ClientOptions& options = {});
  // Cancels the calls that are running. Each still ends in the usual way.
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  Pending<Reply> call(const Call& call);

 private:
  explicit Client(Caller& caller) : caller_(caller) {}
  Caller& caller_;
};

// The same for each copy of a request, and different for each call.
struct RequestId {
  std::uint64_t client = 0;  // Random for each Client and server. Keep it from other nodes.
  std::uint64_t call = 0;

  friend auto operator<=>(const RequestId&, const RequestId&) = default;
};

// A call at the server. It may be kept, and moved to any thread. reply() or fail() ends it, and
// nothing but destroying it or assigning to it may follow. Destroying it first fails the call with
// `io_error`.
class Request {
 public:
  Request(Request&& other) noexcept : exchange_(std::exchange(other.exchange_, nullptr)) {}
  Request& operator=(Request&& other) noexcept {
    Request old{std::move(*this)};
    exchange_ = std::exchange(other.exchange_, nullptr);
    return *this;
  }
  ~Request() {
    if (exchange_ != nullptr) fail(Errc::io_error);
  }

  std::uint32_t opcode() const;
  // Aligned for any struct. It is the peer's, so check it.
  std::span<const std::byte> body() const;
  std::string_view text() const {
    return {reinterpret_cast<const char*>(body().data()), body().size()};
  }
  ProcessId client() const;
  RequestId id() const;
  // An earlier copy may have run, and this service does not remember it: it was lost on the way,
  // or the server has restarted since. Copies that the service remembers never reach the handler.
  // At most one run of a call is unmarked, but it can be the last.
  bool may_be_duplicate() const;
  // When the client gives up, as near as this node can tell.
  TimePoint deadline() const;
  // The client has said that it gave up. Bulk then fails with `cancelled`.
  bool is_cancelled() const;
  // The one that the handler ran on, and where this request's bulk ends.
  unsigned worker() const;

  // The sizes of the client's Call::bulk_source and Call::bulk_sink.
  std::uint64_t bulk_source_bytes() const;
  std::uint64_t bulk_sink_bytes() const;
  // Moves all the bytes named, from or to this offset in the client's bulk. Any number may run at
  // once. The memory is in use until the transfer ends. One that fails fails the call too.
  // Write each byte of the sink once: a piece that was sent twice can land late.
  Pending<> read_bulk(const Sink& to, std::uint64_t offset = 0);
  Pending<> write_bulk(const Source& from, std::uint64_t offset = 0);

  // The body is copied now. The reply leaves once this request's transfers have ended.
  void reply(const Source& body = {}, std::int32_t status = 0);
  template <class Temporary>
  requires(!std::convertible_to<Temporary, Source> &&
           std::convertible_to<Temporary&, Source>) void reply(Temporary&& body,
                                                               std::int32_t status = 0) {
    reply(Source{body}, status);
  }
  // The call ends with this error instead of a Reply, marked `from_handler`. Any errno from 1 to
  // 4095 arrives unchanged: `fail(Errc{ENOSPC})`. Another number arrives as `io_error`. The
  // error that one of the request's transfers has ended with stays unmarked.
  void fail(Errc error);

 private:
  friend class Exchange;
  friend class RequestHandle;
  explicit Request(Exchange& exchange) : exchange_(&exchange) {}
  Exchange* exchange_;
};

struct ServiceOptions {
  std::uint32_t portal = 0;              // 1 to 62. The service has it to itself.
  std::size_t max_request_bytes = 8192;  // A longer one fails with `too_large`.
  // Unanswered at once, on each worker; one NID gets at most half of them. Any more are told to
  // come again later. A reply that has not left counts once, and once more for each 8 KiB.
  std::size_t max_requests = 2048;
  // For remembering replies, to answer duplicates. The oldest go first.
  std::size_t history_bytes = std::size_t{64} << 20;
};

// Takes the requests that come to one portal.
class Service {
 public:
  // Runs on the worker that received the request, so on several at once if the node has several.
  // It must not block or throw. To work for longer, keep the Request and reply later.
  using Handler = std::function<void(Request)>;

  static Result<std::unique_ptr<Service>> create(Node& node, const ServiceOptions& options,
                                                 Handler handler);
  // Waits for handlers that are running; none runs afterwards. Requests that were kept stay valid.
  // Not from the handler.
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  // `requests`, `duplicates`, `busy`, `rejected` and `in_progress`.
  Counters counters() const;

 private:
  explicit Service(std::unique_ptr<Server> server);
  std::unique_ptr<Server> server_;
};

#pragma GCC visibility pop

}  // namespace ulnet::rpc
