// All that one worker has with one peer: the handshake, the traffic, and the end of both.
#pragma once

#include <ulnet/lnd/waiting.hpp>

#include "lnd_ofi/data/inbox.hpp"

namespace ulnet::ofi {

class Connection final : public lnd::Channel {
 public:
  // The lists by which an endpoint finds the connections that need it. Each enters them itself.
  struct Agenda;

  Connection(WorkerState& worker, Agenda& agenda, const ProcessId& peer, std::uint32_t slot);

  const ProcessId& peer() const { return session_.peer; }
  const Token& token() const { return token_; }
  bool is_open() const { return state_ == State::open; }
  bool is_dialling() const { return state_ == State::dialling || state_ == State::greeting; }
  // The hello that opened the connection.
  const Notice& peer_hello() const { return peer_hello_; }

  // A connection begins with one of these. answer() may also take the place of a dial.
  void dial();
  void answer(Call call);
  void line_is_ready();

  void send(lnd::Send& send);
  bool send_copy(const wire::Header& header, const lnd::Payload& payload) override;
  void resume(lnd::Receive& receive);
  void abort(lnd::Send& send, bool expired);
  void abort_receive(lnd::Receive& receive);
  void probe();

  void take_frame(const FrameHeader& header, std::span<const std::byte> records);
  // `error` is 0, or the provider's negative code.
  void completed(Operation& operation, int error);
  // Hands the provider what waits. An acknowledgement that the peer wants is left for one turn
  // unless `acks_now`, since an answer often comes that can carry it.
  void pump(bool acks_now);
  // Once in each lnd::check_interval, while the connection is on the agenda for it.
  void check();

  // Before the endpoint closes, so that the peer does not take delivered messages for lost.
  void acknowledge_all();

  void fabric_was_shut();
  void fabric_was_opened();

  // Ends the traffic. The first failure is the one that is reported.
  void fail(lnd::Failure failure);
  // The peer has called again, so it has left this connection.
  void was_replaced(std::string why) { line_failed({Errc::connection_lost, std::move(why)}); }
  TimePoint failed_at() const { return failed_at_; }
  // Whether a connection that has failed still takes the frames that were on their way.
  bool is_draining() const { return state_ == State::draining; }
  void stop_draining() { state_ = State::failed; }
  // Whether the provider, or through it the peer, may still touch memory for this connection.
  bool has_lent_memory() const {
    return session_.in_flight != 0 || (outbox_.has_offers() && !address_in_use_.empty());
  }
  // Gives everything back to the core. No memory may be lent.
  void end();
  // The same for an endpoint that closes, and has shut its Fabric.
  void close();
  const lnd::Failure& failure() const { return failure_; }

  std::shared_ptr<Call> next_call;  // From the same peer; it is answered once this one has ended.
  ListHook ready_hook, later_hook, checked_hook, ending_hook;

 private:
  enum class State : std::uint8_t { dialling, greeting, open, draining, failed };

  bool watch_line(int operation, std::uint32_t events);
  void hang_up();
  void tell(const Notice& notice);
  void tell_address(NoticeType type);
  void hear(const Notice& notice);
  void hear_hello(const Notice& notice);
  void learn_address(const Notice& notice);
  void line_failed(const Error& error);
  void breach(std::string why);

  void schedule();
  bool may_post() const { return is_open() && is_known_ && !must_restart_ && error_ == 0; }
  void restart();
  void forget_addresses();
  void provider_failed(int error);
  void check_progress();

  WorkerState& worker_;
  Agenda& agenda_;
  Session session_;
  FrameQueue frames_{worker_, session_};
  Outbox outbox_{worker_, session_, frames_};
  Reader reader_{worker_, session_, outbox_};
  Inbox inbox_{worker_, session_, frames_, outbox_, reader_};

  State state_ = State::dialling;
  const Token token_;
  Line line_;
  lnd::Admission::Permit permit_;
  Notice peer_hello_;
  std::uint64_t guard_ = token_.secret;
  Registration guard_registration_;

  Notice peer_place_;           // The last notice that had the peer's address.
  std::string address_in_use_;  // The two addresses that the Fabric has learnt for this connection.
  std::string next_address_;
  fi_addr_t next_index_ = FI_ADDR_NOTAVAIL;
  bool is_known_ = false;      // The peer has the address of this side's present Fabric.
  bool must_restart_ = false;  // Frames may be lost. They are repeated once the provider has none.
  bool is_blocked_ = true;     // The provider has refused an operation, or has taken none yet.

  int error_ = 0;  // Of the provider. The next check() tries again.
  unsigned errors_in_a_row_ = 0, quiet_checks_ = 0, unanswered_pings_ = 0;
  lnd::StallTimer stall_;
  lnd::Failure failure_;
  TimePoint failed_at_;
};

struct Connection::Agenda {
  UniqueFd lines;                                       // An epoll of the control sockets.
  List<Connection, &Connection::ready_hook> ready;      // For pump() in the next flush.
  List<Connection, &Connection::later_hook> owing;      // For pump() in the next poll.
  List<Connection, &Connection::later_hook> blocked;    // For pump() after a while.
  List<Connection, &Connection::checked_hook> checked;  // For check().
  List<Connection, &Connection::ending_hook> ending;    // Those that have failed.
};

}  // namespace ulnet::ofi
