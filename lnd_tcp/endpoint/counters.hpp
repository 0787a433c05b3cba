#pragma once

#include <ulnet/statistics.hpp>
#include <ulnet/support/counter.hpp>

namespace ulnet::tcp {

// Of one worker on one interface. docs/tcp.md explains each.
struct alignas(64) WorkerCounters {
  Counter frames_sent, frames_received, bytes_sent, bytes_received;
  Counter payload_bytes_copied, received_bytes_copied;
  Counter send_calls, receive_calls, poll_calls;
  Counter zero_copy_acks, keepalives_sent, messages_held;
  Counter connections, dials, dials_failed, dials_refused, offers_refused;
  Counter links_lost, protocol_errors, stalls, connections_renewed;

  void add_to(Counters& sums) const {
    sums["frames_sent"] += frames_sent.get();
    sums["frames_received"] += frames_received.get();
    sums["bytes_sent"] += bytes_sent.get();
    sums["bytes_received"] += bytes_received.get();
    sums["payload_bytes_copied"] += payload_bytes_copied.get();
    sums["received_bytes_copied"] += received_bytes_copied.get();
    sums["send_calls"] += send_calls.get();
    sums["receive_calls"] += receive_calls.get();
    sums["poll_calls"] += poll_calls.get();
    sums["zero_copy_acks"] += zero_copy_acks.get();
    sums["keepalives_sent"] += keepalives_sent.get();
    sums["messages_held"] += messages_held.get();
    sums["connections"] += connections.get();
    sums["dials"] += dials.get();
    sums["dials_failed"] += dials_failed.get();
    sums["dials_refused"] += dials_refused.get();
    sums["offers_refused"] += offers_refused.get();
    sums["links_lost"] += links_lost.get();
    sums["protocol_errors"] += protocol_errors.get();
    sums["stalls"] += stalls.get();
    sums["connections_renewed"] += connections_renewed.get();
  }
};

}  // namespace ulnet::tcp
