// One queue pair's share of the protocol. It takes sends, completions and the time from its
// endpoint, and posts only in pump().
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lnd_rdma/data/send_queue.hpp"
#include "lnd_rdma/data/transfer.hpp"
#include "lnd_rdma/shared.hpp"
#include "lnd_rdma/wire/codec.hpp"
#include "lnd_rdma/wire/credits.hpp"

namespace ulnet::rdma {

struct WorkerState;

// Busy connections are looked at this often.
inline constexpr std::chrono::milliseconds tick_interval{250};

// After 1.5 s without progress, then each second. Ticks are counted, so that time for which this
// process stood still is not held against the peer.
constexpr bool is_time_to_report_stall(unsigned ticks) { return ticks >= 7 && ticks % 4 == 3; }

class Connection {
 public:
  enum class State : std::uint8_t {
    pending,  // The handshake's last packet is still to come.
    open,
    closing,   // The connector is putting the queue pair in the error state.
    draining,  // The queue pair's last completions are being collected.
    drained,
    releasing,  // The connector is destroying the queue pair.
    released,
  };

  Connection(WorkerState& worker, std::shared_ptr<Link> link, const Terms& terms);

  State state() const { return state_; }
  Link& link() const { return *link_; }
  const ProcessId& peer() const { return codec_.peer(); }
  std::uint64_t peer_incarnation() const { return terms_.outgoing.destination_stamp; }
  const Cause& cause() const { return cause_; }

  // connection.cpp
  void open();
  // Returns when it next needs this.
  TimePoint tick();
  void probe();
  // Completes the send, or closes the connection if that is the only way.
  void abort(lnd::Send& send, bool expired);
  // Completes the receive, unless a device may still touch its memory.
  void abort_receive(Transfer& transfer);
  void close(Cause cause);
  // Closes and releases at once, without the connector and without waiting for completions.
  void abandon(Cause cause);
  void stopped(bool flushes);
  void last_receive_reached();
  void marker_completed() { state_ = State::drained; }
  // A poll has emptied the completion queues, which ends a drain that has no marker.
  void completions_ran_out();
  [[gnu::cold]] void completion_failed(ibv_wc_status status);
  // Whether it is drained, or has had long enough.
  bool may_release() const;
  // Asks the connector to destroy the queue pair. No completion may be passed in after this.
  void release();
  void released() { state_ = State::released; }
  // Once released: gives every buffer back to the core.
  void tear_down();

  // send.cpp
  void enqueue(lnd::Send& send);
  void pump();
  void sends_completed(std::uint32_t position);
  void mark_dirty();

  // receive.cpp
  // `invalidated_key` is null unless the completion names one.
  void receive(Bytes bytes, const std::uint32_t* invalidated_key);
  void resume(Transfer& transfer);

  // Links of the worker's lists.
  Connection* next_dirty = nullptr;
  Connection* next_starved = nullptr;
  bool dirty = false, starved = false;

 private:
  struct Gathered {
    unsigned entries = 0;  // With the header's. 0: the payload cannot be gathered.
    bool unregistered = false;
  };

  static constexpr Fault unacceptable_header = "an LNet header that this node cannot accept";
  static constexpr char out_of_memory[] = "no memory is left for its message";  // Told by address.

  // connection.cpp
  static lnd::Outcome outcome_of_status(std::int32_t negative_status);
  bool detach(Transfer& transfer);
  bool transfers_are_overdue();
  void start_drain();
  void give_up_link();
  [[gnu::cold]] void refuse_message(Fault fault);
  void time_out(lnd::Health health, const char* what);
  void fail_unsent(Queue<lnd::Send>& sends);
  // The pool must have a spare one.
  Transfer& start_transfer(Transfer::State state);
  void finish(Transfer& transfer);

  // send.cpp
  bool has_work() const;
  bool can_post(unsigned work_requests);
  [[gnu::cold]] bool grow_slots();
  void starve();
  void post_messages();
  void post_upkeep();
  bool goes_by_rdma(const lnd::Send& send);
  void post_immediate(lnd::Send& send);
  unsigned add_payload(const lnd::Payload& payload, SendSlot& slot, ibv_sge* entries,
                       bool& inlined);
  Gathered gather_registered(const lnd::Payload& payload, ibv_sge* entries);
  unsigned gather_inline(const lnd::Payload& payload, ibv_sge* entries) const;
  void read_live_settings();
  ibv_send_wr& post_frame(SendSlot& slot, std::uint32_t size_bytes, Posted posted = {});
  void count_frame(const SendSlot& slot, bool inlined);

  // receive.cpp
  Fault take(const Frame& frame, const std::uint32_t* invalidated_key);
  Fault take_confirmation(Features features);
  Fault take_immediate(const Frame& frame);
  void place(lnd::Receive& receive, Bytes payload);
  Fault hold_immediate(lnd::Receive& receive, Bytes payload);
  Transfer& hold(lnd::Receive& receive, Transfer::State state);
  Transfer* find_transfer(std::uint64_t cookie, Transfer::State state) const;

  // sink.cpp
  [[gnu::noinline]] Fault take_put_request(const Frame& frame);
  void accept_put(Transfer& transfer);
  void refuse_put(Transfer& transfer, Errc status);
  void post_put_acks();
  bool post_get_request(lnd::Send& send);
  Errc expose(Transfer& transfer, Offer& offer);
  [[gnu::noinline]] Fault take_done(const Frame& frame, const std::uint32_t* invalidated_key);
  void post_revocations();

  // source.cpp
  bool post_request(lnd::Send& send);
  [[gnu::noinline]] Fault take_put_answer(const Frame& frame);
  [[gnu::noinline]] Fault take_get_request(const Frame& frame);
  static bool keep_descriptor(Transfer& transfer, const Descriptor& sink);
  void start_writing(Transfer& transfer, const Frame& frame, const lnd::Payload& data);
  void fail_writing(Transfer& transfer, Errc status, lnd::Health health);
  void post_writes();
  void post_write(Transfer& transfer);
  void post_last_message(Transfer& transfer);

  WorkerState& worker_;
  Tally& tally_;
  std::shared_ptr<Link> link_;
  State state_ = State::pending;
  Credits credits_;
  Codec codec_;
  SendQueue send_queue_;
  const unsigned max_inline_, max_gather_;
  const bool gathers_inline_;
  SendPath send_path_{};  // This and the next are read once for each pump().
  unsigned inline_limit_ = 0;

  Queue<lnd::Send> sends_;
  Queue<lnd::Send> deferred_;  // Requests that cannot go yet, and must not hold up the rest.
  Queue<Transfer> put_acks_, revocations_, writes_;
  TransferList transfers_;

  const Terms terms_;
  bool extended_ = false;  // The peer has shown that it is a ulnet node.
  bool heard_ = false, deaf_ = false;
  bool confirmation_due_ = false, noop_due_ = false, probe_due_ = false;
  bool bind_waits_ = false;  // For the send queue to empty.
  bool awaits_last_receive_ = false, lacks_marker_ = false;
  unsigned stalled_ticks_ = 0, staged_sinks_ = 0, staged_sources_ = 0;
  std::size_t unsignalled_bytes_ = 0;
  // Sinks are numbered as they are offered. The lowest number that has ended since the last tick.
  std::uint64_t sinks_offered_ = 0, earliest_sink_done_ = UINT64_MAX;
  TimePoint last_sent_{}, last_heard_{};
  TimePoint drain_start_{};
  Cause cause_;
};

}  // namespace ulnet::rdma
