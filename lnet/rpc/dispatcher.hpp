#pragma once

#include <ulnet/support/counter.hpp>

#include "lnet/rpc/drain.hpp"
#include "lnet/rpc/exchange.hpp"
#include "lnet/rpc/flows.hpp"
#include "lnet/rpc/handler_queue.hpp"
#include "lnet/rpc/history.hpp"
#include "lnet/rpc/inboxes.hpp"
#include "lnet/rpc/pool.hpp"
#include "lnet/rpc/relay.hpp"
#include "lnet/rpc/shares.hpp"

namespace ulnet::rpc {

// What the dispatchers of a service have in common.
struct ServiceState {
  const ServiceOptions options;
  const bool follows_all_clients;
  History history;
  Service::Handler handler{};
  std::shared_ptr<HandlerQueue> queue{};  // In place of the handler, if that runs off the workers.
  boost::intrusive_ptr<Caller> caller{};  // For the calls to clients.
  boost::intrusive_ptr<SessionTable> sessions{};
};

// One worker's part of a service: it admits requests, sorts out their copies, and gives them to the
// handler. While requests are running, it looks at each tick for those whose client has gone.
class Dispatcher final : public WorkOwner, Inboxes::Reader, EventHandler, Timer, CallList {
 public:
  Dispatcher(Worker& worker, std::shared_ptr<ServiceState> state);

  // Any thread.
  Result<void> open() { return inboxes_.open(); }
  // No handler starts after this has returned. False if it is called from the handler.
  bool close();
  void start_draining();
  bool is_drained() const { return has_seen_drain_ && in_progress_ == 0; }
  void abandon_all();
  void add_counters(Counters& counters) const;

  // The rest is for the worker. False if the handler will have no event.
  bool answer(const Path& path, const RequestId& id, wire::Answer answer, Fragment payload,
              EventHandler& handler, Priority priority);
  // False if too many requests are unanswered without a place already.
  bool free_place_early(const ProcessId& client);
  void end_exchange(Exchange& exchange, bool has_place, std::size_t places_of_reply);
  bool can_receive() const { return can_receive_; }
  TimePoint read_clock() { return clock_ = meter.wants_exact_time() ? node.now() : worker.now(); }

  const std::shared_ptr<ServiceState> shared;
  const unsigned worker_index;
  Shares places;  // Taken by exchanges.
  Pool<Transfer> transfers;
  Pool<Relay> relays;
  Pool<Drain> drains;
  List<Drain, &Drain::running_hook> running_drains;
  Flows flows;
  Run run;  // Scratch.
  CallMeter meter;

 private:
  void arrived(const Event& event, std::span<const std::byte> message, bool had_room) override;
  void inboxes_closed() override;
  void take_notice(const Event& event, std::span<const std::byte> message);
  Exchange* admit(const Event& event, const RequestId& id, wire::Header& header,
                  std::span<const std::byte> body);
  Exchange* take_exchange(const ProcessId& client, Priority priority,
                          std::span<const std::byte> body);
  void run_handler(Exchange& exchange);
  // The release lets a drain that ends on another worker see all that the handlers have done.
  void add_in_progress(int change) {
    in_progress_.store(in_progress_.load(std::memory_order_relaxed) + change,
                       std::memory_order_release);
  }
  void refuse(const Event& event, const RequestId& id, wire::Answer why);
  void on_event(const Event& event) override;
  void expire() override;
  template <class Select, class Action>
  void for_running(const Select& select, const Action& action);
  void describe_calls(TimePoint now, std::vector<CallRecord>& records) const override;

  Inboxes inboxes_;
  Pool<Exchange> exchanges_;
  List<Exchange, &Exchange::running_hook> running_;
  Shares refusals_;  // That have not left.
  CallbackGate gate_;
  bool can_receive_ = true;
  std::atomic<bool> is_draining_{false}, has_seen_drain_{false};
  TimePoint
      clock_{};  // The latest reading, which is later than the turn's time if it is of this turn.
  std::size_t unplaced_ = 0;  // Requests that have lost their place and are still unanswered.
  Counter requests_, duplicates_, busy_, rejected_, abandoned_;
  std::atomic<std::uint64_t> in_progress_{0};  // Only the worker writes it.
};

}  // namespace ulnet::rpc
