#pragma once

#include <ulnet/worker.hpp>

#include "lnet/base/slab.hpp"
#include "lnet/peer/paths.hpp"
#include "lnet/route/fault_injector.hpp"
#include "lnet/route/router.hpp"
#include "lnet/worker/counters.hpp"
#include "lnet/worker/deadlines.hpp"
#include "lnet/worker/mailbox.hpp"
#include "lnet/worker/port.hpp"
#include "lnet/worker/sleeper.hpp"
#include "lnet/worker/timers.hpp"

namespace ulnet::core {

inline constexpr unsigned max_workers = 64;

// One event loop. A driver's calls only queue messages; the loop then moves each to its next
// stage. So no handler runs inside a driver, and no driver is entered from inside itself.
// The stages of a small message are flattened, and what they seldom call is kept out of line.
// Each group of members is defined in the file that its heading names.
class Worker final : public ulnet::Worker {
 public:
  Worker(Node& node, unsigned index, unsigned worker_count);

  Node& node() { return node_; }
  unsigned index() const { return index_; }
  TimePoint now() const { return now_.get(); }
  Paths& paths() { return paths_; }
  WorkerCounters& counters() { return counters_; }
  Router& router() { return router_; }
  std::size_t forget_idle_views() { return paths_.forget_idle(operation_deadlines_); }
  Sleeper& sleeper() { return sleeper_; }

  // loop.cpp: turns, waiting, and passing messages between threads.
  bool turn() { return turn(Drivers::poll); }
  bool turn_until_busy(Duration max_wait);
  void flush_now();
  lnd::Wait next_wait();
  bool arm_wait_fd();
  [[gnu::noinline]] void wake();
  [[gnu::noinline]] void post_task(Callback<void()> task);
  // From any thread: the messages go on at home, each at its stage.
  [[gnu::noinline]] void send_home(ReadyQueue messages);
  void enqueue(Message& message, Stage stage) {
    message.stage = stage;
    ready_.push_back(message);
  }
  bool is_own_thread() const { return thread_.load(std::memory_order_relaxed) == this_thread(); }
  bool is_in_turn() const { return in_turn_; }
  // Makes the calling thread the worker's own.
  void claim();
  // The same until end_loan(), if no thread has claimed it yet. One that does meanwhile waits.
  bool try_borrow();
  void end_loan();
  void close_ports();

  // layers.cpp: for RPC.
  Timers& timers() { return timers_; }
  TimePoint time() const;  // Right also between turns.
  // Any thread. The task runs on the worker, or at once if the node has stopped.
  void post_for_certain(Callback<void()> task);
  template <class Task>
  void run_now_or_post(Task task) {
    may_act_now() ? task() : post_for_certain(task);
  }
  void retire();
  // Both for a running operation of this worker that asks for a response.
  bool has_left(OperationId id);
  // Ends it as a success once it has left. Its handler may run inside this call.
  void forgo_response(OperationId id);
  bool may_act_now() const;

  // operations.cpp: PUT and GET at their initiator.
  [[gnu::flatten, gnu::noinline]] Result<OperationId> submit(MessageType type,
                                                             const PutRequest& request,
                                                             bool exact_size,
                                                             Operation::Reach reach,
                                                             const Steering* steering = nullptr);

  // expiry.cpp: operations that end early.
  void cancel_operation(std::uint64_t id);
  void end_everything();

  // api.cpp: held by another thread from asking whether the node is stopping to handing over its
  // work, so that stop() finds all work that was accepted. The worker's own thread needs no lock.
  std::unique_lock<std::mutex> hold_off_stop();

  // recall.cpp. Unlinks a buffer of this worker, and ends the messages that are using it, so that
  // its release comes within a second. Only on the worker.
  void recall(BufferId id);

  // probing.cpp: links that may be dead. Any thread may call the last two.
  // Makes the driver test the link.
  void probe_soon(Link& link);
  // Drops the link's connections.
  void disconnect_soon(Link& link);
  // Drops them only if its traffic can go another way.
  void fail_over_soon(Link& link);

  // sending.cpp: credits, and the way into and out of a driver.
  void send_by(Message& message, Link& link);
  void driver_sent(Message& message, const lnd::Outcome& outcome);
  bool may_resend(const Message& message) const;
  void count_resend(Message& message);

  // receiving.cpp: incoming messages, up to their events and responses.
  [[gnu::flatten, gnu::noinline]] lnd::Verdict arrived(Port& port, const wire::Header& header,
                                                       const ProcessId& last_hop, bool direct_get);
  void driver_received(Message& message, Errc status);
  void announce_unlink(Buffer& buffer);
  [[gnu::noinline]] void count_drop(const wire::Header& header, Link& arrival, DropCause cause);
  // Turns a request that a router does not pass on into a refusal, and sends that back.
  void refuse(Message& request, wire::Refusal refusal);
  // Whether the sender of this request would understand a refusal, and has room for one.
  bool may_refuse(const Message& request) const;
  // A message of its own for a refusal that goes beside the request; it leaves after this stage.
  // Tells the sender of a route trial when a connection towards `peer` was last lost.
  void report_losses(const Message& ping, PeerView& peer);
  void report_last_hop(const Message& ping);
  void notify_sender(const wire::Header& request, Link& arrival, wire::Refusal refusal,
                     Duration time);
  // The payload is read and thrown away. The verdict is `drop` only for a direct GET.
  lnd::Verdict::Kind answer_only(Message& request, std::uint32_t answer);
  static void discard(Message& message, DropCause cause);
  void recycle(Message& message);

 private:
  // A response that takes longer makes the driver test the path, if there is another to move to.
  static constexpr std::chrono::milliseconds probe_period{250};
  static constexpr lnd::Outcome answer_lost{Errc::connection_lost, lnd::Health::remote_dropped};

  // The link's connection was lost between the choice of a NID that stands in, and the send.
  static constexpr lnd::Outcome stale_choice{Errc::connection_lost, lnd::Health::ok, true};
  // After a router has refused a request for lack of room.
  static constexpr std::chrono::seconds busy_pause{1};

  // Cheaper than std::this_thread::get_id(), which is a call into the C library.
  static const void* this_thread() { return __builtin_thread_pointer(); }

  // loop.cpp
  enum class Drivers : std::uint8_t { poll, leave };
  bool turn(Drivers drivers);
  [[gnu::cold, gnu::noinline]] void run_tasks();
  [[gnu::noinline]] void send_mail();
  void sleep_until(TimePoint deadline);
  // For work that the worker's own thread has queued between two turns.
  void wake_self();
  void run(Message& message);
  template <Stage Current>
  void run_stage(Message& message) {
    if constexpr (Current == Stage::transmit) transmit(message);
    if constexpr (Current == Stage::left) left(message);
    if constexpr (Current == Stage::event) raise_event(message);
    if constexpr (Current == Stage::recycle) recycle(message);
  }
  void left(Message& message);
  void raise_event(Message& message);
  // Goes on at once if that is this worker.
  template <Stage Next>
  void pass_to(unsigned worker, Message& message) {
    if (worker == index_) [[likely]] {
      return run_stage<Next>(message);
    }
    message.stage = Next;
    outboxes_[worker].push_back(message);
    has_outgoing_mail_ = true;
  }
  void keep_current();
  [[gnu::noinline]] void adopt_network();
  void open_port(Port& port, lnd::Interface& driver);
  void close_port(Port& port);
  // A driver that runs out of memory is closed, which ends its messages, and then opened again.
  // Returns whether the port is still open.
  template <class Call>
  bool call_driver(Port& port, Call call) {
    if (if_memory_allows([&] { call(*port.endpoint); })) [[likely]] {
      return true;
    }
    restart_port(port);
    return false;
  }
  [[gnu::noinline]] void restart_port(Port& port);
  bool run_timers();
  bool has_queued_work() const { return !ready_.empty() || !posted_.empty(); }
  [[gnu::noinline]] void drain();
  void flush_ports();
  void count_new_message();

  // operations.cpp
  Operation* find_operation(std::uint64_t id);
  void free_operation(Operation& operation);
  [[gnu::flatten, gnu::noinline]] void start(Operation& operation);

  void operation_left(Operation& operation);
  void sample_rate(const Operation& operation);
  void note_success(Operation& operation);
  Operation* claim_response(const wire::Header& header, const PeerView& source,
                            const Link& arrival);
  void response_arrived(Message& response);
  void settle(Operation& operation, Errc status);
  void finish_if_done(Operation& operation);
  void report(Operation& operation, bool released);

  // attempts.cpp
  struct Unpauser final : Timer {
    explicit Unpauser(Worker& owner) : worker(owner) {}
    void expire() override { worker.unpause(); }

    Worker& worker;
  };
  [[gnu::noinline]] void fail_soon(Operation& operation, Errc status);
  bool launch_directly(Operation& operation);
  [[gnu::flatten, gnu::noinline]] void dispatch(Operation& operation);
  bool enter_window(Operation& operation, PeerView& view);
  bool has_place_in_window(const Operation& operation, const PeerView& view) const;
  static void take_place_in_window(Operation& operation, PeerView& view);
  [[gnu::noinline]] void advance_backlog(PeerView& view);
  bool may_send_to(const Operation& operation, const PeerView& view) const;
  Choice choose_path(Operation& operation, PeerView& view);
  static wire::Handle make_handle(Operation& operation, PeerView& view, const Choice& choice);
  void launch(Operation& operation, PeerView& view, const Choice& choice);
  [[gnu::noinline]] void watch_attempt(Operation& operation, PeerView& view, const Choice& choice);
  static void unload_link(Operation& operation);
  [[gnu::noinline]] void hold(Operation& operation, PeerView& view, PeerNi* unconfirmed);
  void release_held(PeerView& view, Errc status);
  [[gnu::noinline]] void attempt_failed(Operation& operation, const lnd::Outcome& outcome);
  bool resend(Operation& operation);
  void allow_extra_resend(Operation& operation);
  void detour(Operation& operation, Errc status);
  void attempt_refused(Operation& operation, wire::Refusal refusal);
  bool leave_route(Operation& operation);
  [[gnu::noinline]] void doubt(const Nid& nid);
  void unpause();

  // expiry.cpp
  [[gnu::cold, gnu::noinline]] void operation_due(Operation& operation);
  void ask_abort(Operation& operation, bool expired);

  // recall.cpp
  struct Sweeper final : Timer {
    explicit Sweeper(Worker& owner) : worker(owner) {}
    void expire() override { worker.sweep(); }

    Worker& worker;
    std::atomic<bool> asked{false};  // By any worker, since the latest sweep.
    TimePoint until;
  };
  void recall(Operation& operation);
  void start_sweeps();
  [[gnu::cold]] void sweep();
  // Both return whether they found a message whose memory is recalled.
  bool sweep_replies();
  bool sweep_receives();

  // probing.cpp
  [[gnu::cold, gnu::noinline]] void probe_silent_links();
  bool is_lost_beyond_gateway(Operation& operation);
  [[gnu::cold, gnu::noinline]] void end_lost_operations();
  void disconnect(Link& link);

  // sending.cpp
  void transmit(Message& message);
  void take_port_credit(Message& message, Port& port);
  void hand_to_driver(Message& message, Port& port);
  [[gnu::flatten, gnu::noinline]] void send_completed(Message& message);
  void return_credits(Message& message, Port& port);
  void abort_send(Message& message, bool expired);
  [[gnu::cold, gnu::noinline]] void send_due(Message& message);
  [[gnu::noinline]] void blame(Link& link, const lnd::Outcome& outcome);

  // receiving.cpp
  Message* take_message();
  bool is_addressed_here(const wire::Header& header, const LocalNi& receiver) const;
  [[gnu::noinline]] lnd::Verdict arrived_for_another(const wire::Header& header, Link& arrival,
                                                     bool direct_get);
  lnd::Verdict drop(const wire::Header& header, Link& arrival, DropCause cause);
  [[gnu::noinline]] std::optional<DropCause> check_routed_source(const wire::Header& header,
                                                                 const PeerView& last_hop,
                                                                 const Link& arrival);
  bool is_forged(const wire::Header& header, const Link& arrival) const;
  lnd::Verdict::Kind take_request(Message& request, const PeerView& source);
  lnd::Verdict take_response(Message& response, const PeerView& source);
  [[gnu::noinline]] bool take_notice(const wire::Header& header, const Link& arrival);
  [[gnu::noinline]] void receive_ended_early(Message& message);
  Message* admit(const wire::Header& header, Link& arrival);
  void note_arrival(Link& arrival, MessageType type);
  [[gnu::noinline]] void resume_receive(Message& message);
  [[gnu::flatten, gnu::noinline]] void receive_completed(Message& message);
  void respond(Message& request, MessageType type);
  [[gnu::noinline]] void response_left(Message& message);
  void deliver(Message& request);

  // screening.cpp
  bool has_room_for_more(const Link& arrival) const;
  [[gnu::noinline]] lnd::Verdict::Kind hold_back(Message& request);
  void end_hold_back(Message& request);
  [[gnu::noinline]] void relieve(Link& arrival);
  bool is_addressee(const wire::Handle& handle) const;
  [[gnu::noinline]] std::optional<lnd::Verdict::Kind> screen(Message& request);
  void leave_ledger(Message& put, std::optional<std::uint32_t> kept);
  bool uses_up_buffer(const Message& request);
  [[gnu::noinline]] void review_numbered_get(Message& get);
  [[gnu::noinline]] bool parks(Message& request);
  void take_receipt(const wire::Handle& handle);
  [[gnu::noinline]] bool doubts_sender(const Message& request, const PeerView& source);
  void hurry_original_of(Message& copy);
  [[gnu::cold, gnu::noinline]] void wait_due(Message& message);
  [[gnu::noinline]] bool stop_waiting(Message& message);

  Node& node_;
  const unsigned index_;
  std::atomic<const void*> thread_{nullptr};
  Published<TimePoint> now_;
  bool in_turn_ = false;
  bool has_outgoing_mail_ = false;
  bool last_turn_was_idle_ = false;
  unsigned turns_without_poll_ = 0;  // That may follow, before the drivers are asked again.
  TimePoint last_busy_;
  ReadyQueue ready_;
  ReadyQueue posted_;  // Apart from ready_, so that flush() can start them and run no handler.
  std::vector<Port*> ports_;         // The open ones, loopback first.
  std::vector<Port*> polled_ports_;  // Without loopback, which does all its work in flush().

  // Copied from the network when its generation moves.
  std::uint64_t generation_ = 0;
  control::Settings settings_;
  std::vector<LocalNi*> interfaces_;
  TimePoint forward_until_;

  Slab<Message> messages_;
  Slab<Operation> operations_;
  Deadlines operation_deadlines_;  // Every running operation.
  Deadlines send_deadlines_;       // Responses and forwarded messages on this worker's links.
  Deadlines wait_deadlines_;       // Requests that are held back, copies and parked PUTs.
  Timers timers_;
  WaitList paused_;  // Operations that a router has refused for now.
  Unpauser unpauser_{*this};
  DropLog drop_log_{node_};
  bool has_protected_interface_ = false;
  TimePoint next_probe_ = TimePoint::max();
  std::uint64_t lost_links_seen_ = 0;
  std::vector<Message*> due_;  // Scratch.
  Paths paths_;
  Router router_{*this};
  FaultInjector faults_;
  WorkerCounters counters_;
  std::vector<ReadyQueue> outboxes_;
  Mailbox::Tasks tasks_;
  Yielder yielder_;

  // Other threads write these, so they keep off the cache lines above.
  alignas(64) Sleeper sleeper_;
  Mailbox mailbox_;
  Sweeper sweeper_{*this};
  std::mutex loan_mutex_;
  std::recursive_mutex retirement_mutex_;
  bool retired_ = false;
  std::mutex foreign_mutex_;
  Slab<Operation> foreign_operations_;  // Posted by other threads.
};

}  // namespace ulnet::core
