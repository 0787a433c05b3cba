#pragma once

#include <optional>

#include <ulnet/support/bytes.hpp>

#include "lnet/rpc/completion.hpp"
#include "lnet/rpc/exposed_bulk.hpp"
#include "lnet/rpc/session_state.hpp"

namespace ulnet::rpc {

// One of a client's slots, and the call that it carries. After prepare(), only the worker uses it.
class OutgoingCall final : public detail::Completion, Timer, EventHandler {
 public:
  // What the library's own calls add to a Call.
  struct Extras {
    const std::shared_ptr<SessionState>* session = nullptr;  // The call goes to this client.
    bool source_grows = false;  // Only what grow_source() has named may be read.
  };

  OutgoingCall(Caller& caller, std::uint32_t slot, RegisteredMemory memory);

  [[nodiscard]] Errc prepare(const Call& call, const Extras& extras);
  Pending<Reply> launch();
  void stop(Errc result);
  // The first so many bytes of the bulk source are now there.
  void grow_source(std::uint64_t ready_bytes);
  // Makes the call end soon if its session has ended.
  void check_session();

  bool is_to_client() const { return session_ != nullptr; }
  const Nid& server() const { return path_.client.nid; }
  std::uint32_t portal() const { return portal_; }
  TimePoint started() const { return started_; }
  CallRecord describe(TimePoint now) const;

  ListHook running_hook;

 private:
  // What an event's user data says.
  enum class Use : std::uint8_t { request, reply, bulk, checked_sink };

  void cancel() override { stop(Errc::cancelled); }
  void return_to_pool() override;
  Errc prepare_bulk(const Call& call);
  Errc prepare_checksums();
  void checksum_source(std::uint64_t from_bytes, std::uint64_t to_bytes);
  void start();
  Errc expose_all();
  Errc attach(std::uint64_t match_bits, std::span<const Fragment> fragments, Use use, bool put);
  Errc expose(const ExposedBulk& bulk, wire::Channel channel);
  Errc follow_session();
  void send();
  void send_again_after(Duration wait);
  void send_ready_bytes();
  void expire() override;
  void on_event(const Event& event) override;
  void message_failed(const Event& event, Use use);
  void request_ended(Errc status);
  void answered(const Event& event);
  void refused(Errc why);
  void answered_again(const Event& event);
  bool is_reply_intact() const;
  void check_piece(const Event& event);
  void send_cancellation();
  void give_up(Errc status);
  void settle(Errc status);
  void end_use() {
    if (--progress_.uses == 0) finish();
  }
  void finish();

  Caller& caller_;
  Worker& worker_;
  RegisteredMemory memory_;  // The request's header, then the reply's checksum.
  RequestId id_;

  Path path_;  // Its `client` is the process that is called.
  std::shared_ptr<SessionState> session_;
  std::vector<ProcessId> exposed_to_;  // The names that the session's client has had in this call.
  std::uint32_t portal_ = 0;
  wire::Header header_;
  std::vector<Fragment> request_, reply_;
  ExposedBulk source_, sink_, source_checksums_;
  std::vector<le32> checksum_table_;
  std::vector<BufferId> buffers_;
  TimePoint started_, deadline_;
  OperationId operation_{};

  struct Progress {
    unsigned uses = 0;  // Buffers and operations that have not been released.
    unsigned sends = 0;
    unsigned failures = 0;  // In a row.
    unsigned silences = 0;
    unsigned refusals = 0;
    bool sending = false;
    bool settled = false;
    bool from_handler = false;       // Of the result.
    bool short_header_only = false;  // The server is of release 0.1.
    bool server_awaits_source = false;
    bool has_given_up = false;
    Errc refusal = Errc::ok;  // Why the server did not run the latest copy.
    Errc result = Errc::ok;
    Reply reply;
    Duration queued{}, at_server{};
    TimePoint gave_up{};
  } progress_;
};

}  // namespace ulnet::rpc
