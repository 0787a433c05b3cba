#pragma once

#include "lnet/initiator/operations.hpp"
#include "lnet/loop/event_queue.hpp"

namespace ulnet::core {

// Sends a small PUT that wants no ACK with no record: the driver copies it into its batch inside
// the call. Any PUT that cannot go so becomes an ordinary operation.
class StraightSender final : EventHandler {
 public:
  // Injected PUTs that may wait as operations.
  static constexpr unsigned max_waiting = 16384;

  StraightSender(Loop& loop, const NetworkCopy& copy, const Memory& memory, PeerViews& views,
                 PathChooser& chooser, Ports& ports, DropLog& drop_log, Transmitter& transmitter,
                 Operations& operations)
      : loop_(loop),
        copy_(copy),
        memory_(memory),
        views_(views),
        chooser_(chooser),
        ports_(ports),
        drop_log_(drop_log),
        transmitter_(transmitter),
        operations_(operations) {}

  // As in <ulnet/worker.hpp>.
  [[gnu::flatten]] Result<OperationId> put(const PutRequest& request);
  [[gnu::flatten]] Errc inject(const PutRequest& request);

  // PUTs that follow each other to one target between two turns are a run, which finds its link
  // only once. Call this before anything that can change a view, or a link's queues, or can flush.
  void end_run() { run_view_ = nullptr; }

  // Whether `send` events wait for a flush.
  bool has_events() const { return !events_.empty(); }
  // Call this right after a flush.
  void raise_events() {
    events_.drain([](const EventQueue::Entry& entry) { entry.handler->on_event(entry.event); });
  }

  // Whether any PUT that has no event to come is still waiting to leave. Any thread may ask.
  bool has_waiting() const { return waiting_ != 0; }
  // How many such PUTs the node's stop has ended. The log of drops is silent by then.
  std::uint64_t lost_in_stop() const { return lost_in_stop_; }

  // A driver has given back a request that it had copied. It may take another rail.
  void take_back(WorkerLink& by, const wire::Header& header, const std::byte* payload,
                 bool never_left);

 private:
  bool resolve(const PutRequest& request);
  bool send(const PutRequest& request, std::size_t max_bytes);
  [[gnu::noinline]] Result<OperationId> put_as_operation(const PutRequest& request);
  WorkerLink* choose_rail(PeerView& view);
  [[gnu::noinline]] Errc inject_as_operation(const PutRequest& request);
  Result<OperationId> submit_copy(PutRequest request);
  void on_event(const Event& event) override;

  Loop& loop_;
  const NetworkCopy& copy_;
  const Memory& memory_;
  PeerViews& views_;
  PathChooser& chooser_;
  Ports& ports_;
  DropLog& drop_log_;
  Transmitter& transmitter_;
  Operations& operations_;
  wire::Header header_{.type = MessageType::put};  // Of the latest PUT.
  PeerView* run_view_ = nullptr;
  WorkerLink* run_link_ = nullptr;
  EventQueue events_;
  std::uint64_t ids_given_ = 0;
  std::uint64_t lost_in_stop_ = 0;
  std::atomic<unsigned> waiting_{0};
};

}  // namespace ulnet::core
