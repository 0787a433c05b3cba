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
  Result<OperationId> put(const PutRequest& request);
  Errc inject(const PutRequest& request);

  // Whether `send` events wait for a flush.
  bool has_events() const { return !events_.empty(); }
  // Call this right after a flush.
  void raise_events() {
    events_.drain([](const EventQueue::Entry& entry) { entry.handler->on_event(entry.event); });
  }

  // A driver has given back a request that it had copied. It may take another rail.
  void take_back(WorkerLink& by, const wire::Header& header, const std::byte* payload,
                 bool never_left);

 private:
  bool send(const PutRequest& request, wire::Header& header);
  WorkerLink* choose_rail(PeerView& view);
  [[gnu::noinline]] Errc inject_as_operation(PutRequest request);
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
  EventQueue events_;
  std::uint64_t ids_given_ = 0;
  std::atomic<unsigned> waiting_{0};
};

}  // namespace ulnet::core
