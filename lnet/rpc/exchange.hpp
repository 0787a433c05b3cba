#pragma once

#include <ulnet/support/counter.hpp>

#include "lnet/rpc/session_table.hpp"
#include "lnet/rpc/transfer.hpp"

namespace ulnet::rpc {

// A call at its server, from the request to the release of the answer. It belongs to the worker
// of its dispatcher; what a Request calls may come from any thread.
class Exchange final : EventHandler {
 public:
  explicit Exchange(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  // Only allocates, so that a failure leaves no trace.
  void take_body(std::span<const std::byte> body) {
    body.empty() ? body_.clear() : body_.assign(body.begin(), body.end());
  }
  void begin(const Event& event, const RequestId& id, const wire::Header& header);
  Request hand_to_handler(TimePoint now) {
    handler_started_.set(std::max(now, arrived_));
    return Request{*this};
  }
  // Ends the exchange without the handler, from any thread: with a refusal, or with the answer that
  // an earlier copy has had.
  void answer_unhandled(wire::Answer answer);
  void keep_payload(std::span<const std::byte> payload);

  // For a Request.
  Dispatcher& dispatcher() const { return dispatcher_; }
  const RequestId& id() const { return id_; }
  const wire::Header& header() const { return header_; }
  std::span<const std::byte> body() const { return body_; }
  const ProcessId& client() const { return client_; }
  TimePoint deadline() const { return deadline_; }
  bool is_cancelled() const;
  void set_on_cancel(std::function<void()> function);
  // Gives the request its client's session, if it has none yet.
  const std::shared_ptr<SessionState>& join_session();
  Pending<> transfer(wire::Channel channel, std::span<const Fragment> fragments,
                     std::uint64_t offset);
  void reply(std::span<const Fragment> body, std::int32_t status);
  // The handler's error, which takes the place of any that a transfer has had.
  void fail_for_handler(Errc error);

  // The answer leaves when the Request and each transfer have ended their holds.
  void hold() { holds_.fetch_add(1, std::memory_order_relaxed); }
  void end_hold();
  void note_failure(Errc error);

  // The rest is for the worker.
  void add_transfer(Transfer& transfer);
  void remove_transfer(Transfer& transfer);
  void advance_transfers();
  Path bulk_path() const;
  std::uint64_t source_ready_bytes() const { return source_ready_bytes_; }
  void grow_source(std::uint64_t ready_bytes);
  void ask_for_growth();

  std::uint64_t generation() const { return generation_; }
  void note_copy(const Path& path, std::uint64_t missing_bytes);
  void note_client_heard();
  // Whether the client has gone, or has been silent for longer than this request waits.
  bool has_lost_client(TimePoint now);
  void cancel();
  // Cancels a request whose client has not asked for that, and frees its place.
  void abandon();
  CallRecord describe(TimePoint now) const;

  ListHook running_hook;  // Until it is answered.
  ListHook queue_hook;    // While it waits for a thread to run the handler.

 private:
  enum class Cancellation : std::uint8_t { none, by_client, by_service };

  void fail(Errc error);
  void cancel(Cancellation how);
  void stop_transfers();
  Errc make_room(std::size_t payload_bytes);
  void send_answer();
  void account(Errc result);
  void on_event(const Event& event) override;
  void recycle();

  Dispatcher& dispatcher_;
  boost::intrusive_ptr<WorkOwner> owner_;
  std::uint64_t generation_ = 0;
  RequestId id_;
  wire::Header header_;
  std::vector<std::byte> body_;
  ProcessId client_;
  Path first_path_, path_;  // Of the request, and of its latest copy.
  TimePoint deadline_;
  std::atomic<unsigned> holds_{0};
  std::atomic<Cancellation> cancellation_{Cancellation::none};
  std::atomic<bool> is_answered_{false};  // By the handler.
  std::atomic<Errc> failure_{Errc::ok};   // The first, which replaces any reply.
  bool failed_by_handler_ = false;
  bool has_place_ = false;
  std::function<void()> on_cancel_;

  SpinLock session_lock_;  // The worker and the Request's thread may both join.
  std::shared_ptr<SessionState> session_reference_;
  std::atomic<SessionState*> session_{nullptr};

  List<Transfer, &Transfer::running_hook> transfers_;
  unsigned transfer_count_ = 0;
  std::uint64_t source_ready_bytes_ = 0;

  unsigned copies_ = 0;
  TimePoint arrived_, bulk_started_;
  Published<TimePoint> handler_started_;  // TimePoint::max() until then.
  Duration bulk_time_{};

  wire::Answer answer_;
  RegisteredMemory payload_;
  std::size_t payload_bytes_ = 0;
};

}  // namespace ulnet::rpc
