#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <optional>

#include <ulnet/support/bytes.hpp>

#include "lnet/rpc/completion.hpp"
#include "lnet/rpc/exposed_bulk.hpp"
#include "lnet/rpc/pool.hpp"

namespace ulnet::rpc {

// One of a client's slots, and the call that it carries. After prepare(), only the worker uses it.
class OutgoingCall final : public detail::Completion, Timer, EventHandler {
 public:
  OutgoingCall(Caller& caller, std::uint32_t slot, RegisteredMemory memory);

  [[nodiscard]] Errc prepare(const Call& call);
  Pending<Reply> launch();
  void cancel() override;

  ListHook running_hook;

 private:
  // What an event's user data says.
  enum class Use : std::uint8_t { request, reply, bulk, checked_sink };

  void return_to_pool() override;
  void checksum_source();
  void start();
  Errc attach(std::uint64_t match_bits, std::span<const Fragment> fragments, Use use, bool put);
  Errc expose(const ExposedBulk& bulk, wire::Channel channel);
  void send();
  void send_again_after(Duration wait);
  void expire() override;
  void on_event(const Event& event) override;
  void message_failed(const Event& event, Use use);
  void request_ended(Errc status);
  void answered(const Event& event);
  void answered_again(const Event& event);
  bool is_reply_intact() const;
  void check_piece(const Event& event);
  void send_cancellation();
  void give_up(Errc status);
  void settle(Errc status);
  void end_use();

  Caller& caller_;
  Worker& worker_;
  RegisteredMemory memory_;  // The request's header, then the reply's checksum.
  RequestId id_;

  Nid server_;
  std::uint32_t portal_ = 0;
  wire::Header header_;
  std::vector<Fragment> request_, reply_;
  ExposedBulk source_, sink_, source_checksums_;
  std::vector<le32> checksum_table_;
  std::vector<BufferId> buffers_;
  TimePoint deadline_;
  OperationId operation_{};

  struct Progress {
    unsigned uses = 0;  // Buffers and operations that have not been released.
    unsigned sends = 0;
    unsigned failures = 0;  // In a row.
    unsigned silences = 0;
    unsigned refusals = 0;
    bool sending = false;
    bool refused = false;  // The server was too busy for the latest copy.
    bool settled = false;
    bool from_handler = false;  // Of the result.
    Errc result = Errc::ok;
    Reply reply;
    std::optional<TimePoint> gave_up;
  } progress_;
};

// What a Client stands for.
class Caller final : public detail::Home {
 public:
  explicit Caller(Worker& worker) : Home(worker) {}

  Pending<Reply> call(const Call& call);
  void cancel_all();
  // On the worker. Each server is told another, so none can pose as this client towards the rest.
  std::uint64_t id_for(const Nid& server);

  Pool<OutgoingCall> slots;
  // The worker's.
  List<OutgoingCall, &OutgoingCall::running_hook> running;
  Run run;  // Scratch.

 private:
  Result<OutgoingCall*> take_slot();

  boost::unordered_flat_map<Nid, std::uint64_t, std::hash<Nid>> ids_;
  std::mutex growth_mutex_;
  std::uint32_t slot_count_ = 0;
};

}  // namespace ulnet::rpc
