#pragma once

#include "lnet/link/fault_injector.hpp"
#include "lnet/link/intake.hpp"
#include "lnet/link/ports.hpp"

namespace ulnet::core {

// The link's connection was lost between the choice of a NID that stands in, and the send.
inline constexpr lnd::Outcome stale_choice{Errc::connection_lost, lnd::Health::ok, true};

// Takes one worker's outgoing messages into its drivers. A small message is copied in at once. Any
// other takes a credit of its link and one of its port, and holds them until the driver is done.
class Transmitter {
 public:
  Transmitter(Loop& loop, Network& network, NetworkCopy& copy, Recovery& recovery, Ports& ports,
              FaultInjector& faults, Intake& intake, PerWorker<Transmitter>& all)
      : loop_(loop),
        network_(network),
        copy_(copy),
        recovery_(recovery),
        ports_(ports),
        faults_(faults),
        intake_(intake),
        all_(all) {
    all[loop.index] = this;
  }

  // The straight path, for a header that goes from the link's NI to its next hop. Returns false,
  // with no effect, if the message needs send_by().
  bool send_copy(WorkerLink& by, const wire::Header& header, const lnd::Payload& payload) {
    if (!is_clear(by) || !copy(by, header.type, header, payload)) return false;
    flush_soon(by);
    return true;
  }
  // The three steps of send_copy(), for a caller that sends several messages by one link.
  static bool is_clear(const WorkerLink& by) {
    return !by.credits.has_waiters() && !by.port.credits.has_waiters() && !by.link.unproven.get();
  }
  bool copy(WorkerLink& by, MessageType type, const wire::Header& header,
            const lnd::Payload& payload) {
    lnd::Channel* channel = by.channel;
    const std::uint32_t size = payload.size();
    if (channel == nullptr || size > channel->max_copy_bytes ||
        !channel->send_copy(header, payload))
      return false;
    count_sent(by, type);
    WorkerCounters& counters = loop_.counters;
    ++counters.sent;
    counters.sent_bytes += size;
    return true;
  }
  void flush_soon(WorkerLink& by) {
    ports_.need_flush(by.port);
    by.link.last_sent.set(loop_.now());
  }
  // The same for a message that has a record, whatever its header.
  bool send_copy_of(Message& message, WorkerLink& by);

  // The general path. The message returns to its home worker at Stage::left, with its outcome.
  void send_by(Message& message, Link& link);
  void transmit(Message& message);
  void driver_sent(Message& message, const lnd::Outcome& outcome);
  // Returns the credits of a message that the driver is done with, and counts its outcome.
  void complete(Message& message);
  // At Stage::left. Returns true if the message found another worker's connection gone, and has
  // been sent again from its link's home.
  bool falls_back(Message& message) {
    if (!is_bounced(message)) [[likely]] {
      return false;
    }
    hand_to_carrier(message, message.link->worker);
    return true;
  }

  // Asks the message's carrier to end its send, if `is_wanted` still holds on that worker.
  void abort_soon(Message& message, bool expired, const Callback<bool()>& is_wanted);
  // Has no effect unless this worker is sending the message.
  void abort(Message& message, bool expired);
  // Visits the responses and forwarded messages that this worker is sending.
  template <class Visit>
  void for_each_timed(Visit visit) {
    deadlines_.for_each(visit);
  }

  [[gnu::noinline]] void blame(Link& link, const lnd::Outcome& outcome);
  bool may_resend(const Message& message) const {
    return message.resends < copy_.settings.retry_count && copy_.settings.health_sensitivity != 0;
  }
  void count_resend(Message& message) {
    ++message.resends;
    ++loop_.counters.resends;
  }

 private:
  static bool is_bounced(const Message& message) {
    return message.outcome.never_left && message.link != nullptr &&
           message.carrier != message.link->worker && message.outcome.status != Errc::cancelled;
  }
  static void count_sent(WorkerLink& by, MessageType type) {
    ++by.traffic.sent[static_cast<std::size_t>(type)];
    ++by.port.traffic.sent[static_cast<std::size_t>(type)];
  }
  [[gnu::noinline]] unsigned choose_bulk_carrier(const Message& message, Link& link) const;
  void hand_to_carrier(Message& message, unsigned carrier);
  void take_port_credit(Message& message);
  void hand_to_driver(Message& message);
  void return_credits(Message& message);
  void send_due(Message& message);

  Loop& loop_;
  Network& network_;
  NetworkCopy& copy_;
  Recovery& recovery_;
  Ports& ports_;
  FaultInjector& faults_;
  Intake& intake_;
  const PerWorker<Transmitter>& all_;
  // Operations have deadlines of their own.
  Deadlines deadlines_{loop_, [this](Message& message) { send_due(message); }};
};

}  // namespace ulnet::core
