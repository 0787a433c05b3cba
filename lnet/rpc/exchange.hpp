#pragma once

#include "lnet/rpc/transfer.hpp"

namespace ulnet::rpc {

// The two ends by which a request came.
struct Path {
  static Path of(const Event& request) { return {request.source, request.target.nid}; }

  ProcessId client;
  Nid local;
};

// A call at its server, from the request to the release of the answer. It belongs to the worker
// of its lane; what a Request calls may come from any thread.
class Exchange final : EventHandler {
 public:
  explicit Exchange(Lane& lane) : lane_(lane) {}

  // Only allocates, so that a failure leaves no trace.
  void take_body(std::span<const std::byte> body) { body_.assign(body.begin(), body.end()); }
  void begin(const Event& event, const RequestId& id, const wire::Header& header);
  Request handle() { return Request{*this}; }
  // For a copy of a request that has been answered.
  void repeat(wire::Answer answer, std::span<const std::byte> payload);

  // For a Request.
  Lane& lane() const { return lane_; }
  const RequestId& id() const { return id_; }
  const wire::Header& header() const { return header_; }
  std::span<const std::byte> body() const { return body_; }
  const ProcessId& client() const { return client_; }
  TimePoint deadline() const { return deadline_; }
  bool is_cancelled() const { return cancelled_.load(std::memory_order_relaxed); }
  Pending<> transfer(wire::Channel channel, std::span<const Fragment> fragments,
                     std::uint64_t offset);
  void reply(std::span<const Fragment> body, std::int32_t status);
  // The handler's error, which takes the place of any that a transfer has had.
  void fail_for_handler(Errc error);

  // The answer leaves when the Request and each transfer have ended their holds.
  void hold() { holds_.fetch_add(1, std::memory_order_relaxed); }
  void end_hold();
  void note_failure(Errc error);
  Path bulk_path() const;

  std::uint64_t generation() const { return generation_; }
  void redirect(const Path& path) { path_ = path; }
  void cancel();

  List<Transfer, &Transfer::running_hook> transfers;

 private:
  void fail(Errc error);
  Errc make_room(std::size_t payload_bytes);
  void send_answer();
  void on_event(const Event& event) override;
  void recycle();

  Lane& lane_;
  boost::intrusive_ptr<detail::Home> home_;
  std::uint64_t generation_ = 0;
  RequestId id_;
  wire::Header header_;
  std::vector<std::byte> body_;
  ProcessId client_;
  Path path_;
  TimePoint deadline_;
  std::atomic<unsigned> holds_{0};
  std::atomic<bool> cancelled_{false};
  std::atomic<Errc> failure_{Errc::ok};  // The first, which replaces any reply.
  bool failed_by_handler_ = false;

  wire::Answer answer_;
  RegisteredMemory payload_;
  std::size_t payload_bytes_ = 0;
};

}  // namespace ulnet::rpc
