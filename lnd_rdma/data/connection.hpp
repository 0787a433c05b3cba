// One connection's share of the protocol. It owns the parts that send, receive and move bulk, gives
// them what its endpoint brings, watches the time, and closes when one of them finds a fault.
#pragma once

#include "lnd_rdma/data/drain.hpp"
#include "lnd_rdma/data/receiver.hpp"
#include "lnd_rdma/data/sender.hpp"

namespace ulnet::rdma {

class Connection : public Scheduled {
 public:
  enum class State : std::uint8_t {
    pending,  // The handshake's last packet is still to come.
    open,
    closing,
  };

  // `channel` is null except on the peer's home worker.
  Connection(WorkerState& worker, TransferPool& pool, notice::Opened opened, lnd::Channel* channel);

  State state() const { return state_; }
  std::uint32_t id() const { return id_; }
  const ProcessId& peer() const { return out_.codec.peer(); }
  const Terms& terms() const { return terms_; }
  const Cause& cause() const { return cause_; }
  Copies& copies() { return copies_; }
  Drain& drain() { return drain_; }
  ReceiveQueue* own_receives() const { return own_receives_; }
  // Whether the peer has started a large transfer since the last call.
  bool take_saw_bulk() { return std::exchange(receiver_.saw_bulk, false); }

  void open();
  void retune() { out_.retune(); }
  void enqueue(lnd::Send& send) {
    send.scratch[0] = address_of(this);
    sender_.enqueue(send);
  }
  // Posts what is due. Nothing else does.
  [[gnu::always_inline]] void pump() {
    if (backlog || !copies_.post_alone() || out_.queue.error() != 0) pump_backlog();
  }
  // Whether the frame is a usual one, which take_messages() can take.
  bool has_messages(Bytes frame) const { return !deaf_ && out_.codec.starts_with_message(frame); }
  [[gnu::always_inline]] void take_messages(Bytes frame) { took(receiver_.take_messages(frame)); }
  // `invalidated_key` is null unless the completion names one.
  void take_frame(Bytes frame, const std::uint32_t* invalidated_key);
  [[gnu::noinline]] void repost_receives();
  void sends_completed(std::uint32_t position);
  [[gnu::cold]] void completion_failed(ibv_wc_status status);
  // Closes the connection for something that the peer has sent.
  [[gnu::cold, gnu::noinline]] void refuse(Fault fault);
  void resume(Transfer& transfer) { receiver_.resume(transfer); }

  // Returns the time at which it must be called next.
  TimePoint tick();
  void probe();
  // Completes the send, or closes the connection if that is the only way.
  void abort(lnd::Send& send, bool expired);
  // Completes the receive, unless a device may still touch its memory.
  void abort_receive(Transfer& transfer);

  // Takes no more messages, and returns whether the peer's device has yet to confirm a copy.
  bool linger();
  void close(Cause cause);
  // Before the queue pair is destroyed.
  void surrender_windows() { transfers_.surrender_windows(drain_.queues()); }
  // Once the drain is over: gives every message and buffer back to the core.
  void tear_down();

 private:
  [[gnu::noinline]] void pump_backlog();
  [[gnu::noinline]] void pump_on_loan();
  [[gnu::always_inline]] void post_backlog();
  [[gnu::always_inline]] void took(Fault fault) {
    if (fault != nullptr) [[unlikely]]
      return refuse(fault);
    last_heard_ = worker_.now;
    if (backlog || out_.credits.must_return()) out_.wake();
  }
  void time_out(lnd::Health health, const char* what);
  [[gnu::cold]] void fail_locally(int errno_value, const char* what);

  WorkerState& worker_;
  const std::uint32_t id_;
  State state_ = State::pending;
  bool deaf_ = false;
  lnd::StallTimer stall_;
  TimePoint last_sent_{}, last_heard_ = TimePoint::min();
  ReceiveQueue* const own_receives_;  // Null if the receive queue is shared.
  Drain drain_;
  Transmitter out_;
  Copies copies_{out_};
  Transfers transfers_;
  Sources sources_{out_, transfers_};
  Sinks sinks_;
  Sender sender_{out_, copies_, transfers_, sources_, sinks_};
  Receiver receiver_;
  const Terms terms_;
  Cause cause_;
};

}  // namespace ulnet::rdma
