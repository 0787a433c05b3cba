// Remote procedure calls with server-driven bulk, over portals. docs/rpc.md has the guarantee.
// Write the structs with designated initialisers: later releases may append members. An object that
// outlives its node, or that a forked child inherits, fails with `shut_down` and may be destroyed.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <span>
#include <string_view>

#include <ulnet/address.hpp>
#include <ulnet/node.hpp>
#include <ulnet/pending.hpp>
#include <ulnet/rpc_monitor.hpp>

namespace ulnet::rpc {

class Caller;
class Exchange;
class Server;
class SessionState;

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
  // 0 is the default too, Duration::max() is none, and below 0 is `invalid_argument`.
  Duration timeout = std::chrono::seconds{30};
  // Go on trying until the deadline, and have the server's transfers do so too. Otherwise the call
  // ends at the third failure in a row to reach the server, or when the portal has no service.
  bool wait_for_server = false;
  // CRC32C from end to end over the request, the reply and the bulk. A mismatch is `corrupt`.
  bool checksum = false;
  Priority priority = Priority::normal;
  std::uint64_t trace_id = 0;  // The application's. It is in the CallRecord of both ends.
};

struct Reply {
  std::int32_t status = 0;     // The application's.
  std::size_t size_bytes = 0;  // How much of Call::reply was filled.
};

// A change in who is there.
enum class Presence : std::uint8_t {
  arrived,    // It is heard for the first time, or again after it had gone.
  gone,       // It has ended, or has been silent for longer than the patience.
  restarted,  // A new instance has taken its place, and knows nothing of the earlier one's state.
  evicted,    // Only of a server: it had taken this client for gone, and has ended its session.
};

std::string_view to_string(Presence presence);

struct ServerEvent {
  Nid server{};
  std::uint32_t portal = 0;
  Presence presence = Presence::arrived;
};

struct ClientOptions {
  unsigned worker = 0;  // Where its calls run and end.
  // Runs on the worker, as a handler. With this set, each service that is called is watched.
  std::function<void(const ServerEvent&)> on_server{};
  // How long a watched service may be silent before it is `gone`: from 1 second to 1 hour.
  Duration server_patience = std::chrono::seconds{4};
  MonitorOptions monitor{};
};

// Calls any number of servers. Any thread may use it; it costs least on its worker's.
class Client {
 public:
  static Result<std::unique_ptr<Client>> create(Node& node, const ClientOptions& options = {});
  // Cancels the calls that are running, and ends this client's sessions. Each call still ends in
  // the usual way. Waits for `on_server` and `trace`; neither runs afterwards.
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  Pending<Reply> call(const Call& call);

  // Starts or stops the heartbeats that tell `on_server` whether the service is there.
  Result<void> watch(const Nid& server, std::uint32_t portal);
  void unwatch(const Nid& server, std::uint32_t portal);
  // A number for this client's session with the service, or 0 unless it is certain that the service
  // cannot have taken the client for gone. A lease is good only while this gives the same number,
  // other than 0, as it did before the call that obtained the lease.
  std::uint64_t session(const Nid& server, std::uint32_t portal) const;

 private:
  friend class Request;
  explicit Client(Caller& caller) : caller_(caller) {}
  Caller& caller_;
};

// The same for each copy of a request, and different for each call.
struct RequestId {
  std::uint64_t client = 0;  // Random for each Client and server. Keep it from other nodes.
  std::uint64_t call = 0;

  friend auto operator<=>(const RequestId&, const RequestId&) = default;
};

// One Client as a service knows it, until it has gone. Copies are cheap, and any thread may use
// them, also after the end of the session or of the service.
class Session {
 public:
  // Never 0, and different for each session of a service.
  std::uint64_t id() const;
  ProcessId client() const;
  bool has_ended() const;
  // Calls a Service of the client's node, even if that node does not listen. `call.server` is not
  // used. The call outlasts broken connections, and fails with `connection_lost` once the session
  // has ended. It runs and ends on worker 0.
  Pending<Reply> call(const Call& call) const;

  friend bool operator==(const Session&, const Session&) = default;

 private:
  friend class SessionState;
  explicit Session(std::shared_ptr<SessionState> state) : state_(std::move(state)) {}
  std::shared_ptr<SessionState> state_;
};

// The two halves of Request::forward(). The buffer is in use until both have ended.
struct Forwarding {
  Pending<> received;      // The buffer holds all of the client's bulk.
  Pending<Reply> replied;  // The call to the next server.
};

// A call at the server. It may be kept, and moved to any thread. reply() or fail() ends it.
// Destroying it first fails the call with `io_error`. A Request that has ended or has been moved is
// empty: another answer is ignored with a message on stderr, a transfer fails with
// `invalid_argument`, and asking it anything else aborts the program with a message.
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

  explicit operator bool() const { return exchange_ != nullptr; }

  std::uint32_t opcode() const;
  Priority priority() const;
  std::uint64_t trace_id() const;
  // Aligned for any struct. It is the peer's, so check it.
  std::span<const std::byte> body() const;
  std::string_view text() const {
    return {reinterpret_cast<const char*>(body().data()), body().size()};
  }
  ProcessId client() const;
  RequestId id() const;
  // From now on the service follows this client by heartbeats, until it has gone.
  Session session();
  // An earlier copy may have run, and this service does not remember it: it was lost on the way,
  // or the server has restarted since. Copies that the service remembers never reach the handler.
  // At most one run of a call is unmarked, but it can be the last.
  bool may_be_duplicate() const;
  // When the client gives up, as near as this node can tell.
  TimePoint deadline() const;
  // The client has given up or has gone. Bulk then fails with `cancelled`.
  bool is_cancelled() const;
  // Runs the function once, as a handler on the request's worker, if the request is or becomes
  // cancelled before it is answered. It never runs inside this call, and replaces an earlier one.
  // An answer from another thread does not wait for a function that has begun.
  void on_cancel(std::function<void()> function);
  // The one that received the request, and where this request's bulk ends.
  unsigned worker() const;

  // The sizes of the client's Call::bulk_source and Call::bulk_sink.
  std::uint64_t bulk_source_bytes() const;
  std::uint64_t bulk_sink_bytes() const;
  // Moves all the bytes named, from or to this offset in the client's bulk. Any number may run at
  // once. The memory is in use until the transfer ends. One that fails fails the call too.
  // Write each byte of the sink once: a piece that was sent twice can land late.
  Pending<> read_bulk(const Sink& to, std::uint64_t offset = 0);
  Pending<> write_bulk(const Source& from, std::uint64_t offset = 0);
  // Reads the client's bulk into the buffer as read_bulk() does, and at the same time makes a call
  // whose bulk source is the buffer. The next server reads each part as soon as it is here. The
  // call has this request's deadline if that is sooner than its own, and this request's trace id
  // and priority unless it sets them. It is cancelled if the read fails.
  Forwarding forward(Client& client, const Call& next, const Sink& buffer,
                     std::uint64_t offset = 0);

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
  explicit Request(Exchange& exchange) : exchange_(&exchange) {}
  Exchange* exchange_;
};

// Runs a task once, on any thread. It is called on a worker, and must not block or throw.
using Executor = std::function<void(std::function<void()> task)>;

struct ServiceOptions {
  std::uint32_t portal = 0;              // 1 to 62. The service has it to itself.
  std::size_t max_request_bytes = 8192;  // A longer one fails with `too_large`.
  // Unanswered at once, on each worker; one NID gets at most half of them. Any more are told to
  // come again later. A reply that has not left counts once, and once more for each 8 KiB.
  std::size_t max_requests = 2048;
  // For remembering replies, to answer duplicates. The oldest go first.
  std::size_t history_bytes = std::size_t{64} << 20;
  // With either of these the handler runs off the workers, in the order of priority, and may block.
  unsigned threads = 0;  // The service starts so many of its own, at most 1024.
  Executor executor{};
  // Runs on worker 0, as a handler: with `arrived` for each new session, and with `gone` or
  // `restarted` at its end. With this set, the service follows every client.
  std::function<void(const Session&, Presence)> on_client{};
  // How long a client may be silent before it has gone: from 1 second to 1 hour. A client whose
  // process has ended is gone after half of that.
  Duration client_patience = std::chrono::seconds{4};
  MonitorOptions monitor{};
};

// Takes the requests that come to one portal.
class Service {
 public:
  // Runs on the worker that received the request, so on several at once if the node has several.
  // It must not throw, nor block unless the service has `threads` or an `executor`. To work for
  // longer, keep the Request and reply later.
  using Handler = std::function<void(Request)>;

  static Result<std::unique_ptr<Service>> create(Node& node, const ServiceOptions& options,
                                                 Handler handler);
  // Waits for handlers that are running on other threads; none starts afterwards, nor does
  // `on_client` or `trace`. Requests that were kept stay valid.
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  // Takes no new calls, for good: they fail with `no_service`, or wait for the next service if they
  // have `wait_for_server`. Ends, on worker 0, once all earlier calls have been answered. At the
  // timeout it cancels the rest and fails with `timed_out`. Timeouts are as in a Call.
  Pending<> drain(Duration timeout = std::chrono::seconds{30});

  // `requests`, `duplicates`, `busy`, `rejected`, `in_progress`, `abandoned` and `sessions`.
  Counters counters() const;

 private:
  explicit Service(std::unique_ptr<Server> server);
  std::unique_ptr<Server> server_;
};

#pragma GCC visibility pop

}  // namespace ulnet::rpc
