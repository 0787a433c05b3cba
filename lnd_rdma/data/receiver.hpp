// Takes the frames that arrive on a connection, and delivers the messages that are whole in them.
#pragma once

#include "lnd_rdma/data/sinks.hpp"

namespace ulnet::rdma {

class Receiver {
 public:
  Receiver(Transmitter& out, Transfers& transfers, Sources& sources, Sinks& sinks,
           const Terms& terms)
      : out_(out),
        transfers_(transfers),
        sources_(sources),
        sinks_(sinks),
        header_{out.codec.self(), out.codec.peer()},
        offered_(terms.features),
        awaits_confirmation_(!terms.initiator) {}

  // For a frame that Codec::starts_with_message(): one compact LNet message, or a batch of them.
  [[nodiscard, gnu::always_inline]] Fault take_messages(Bytes bytes) {
    if (const Fault fault = out_.credits.lend()) return fault;
    ++out_.tally.compact_frames_received;
    for (;;) {
      const std::byte* payload = nullptr;
      std::uint8_t credits = 0;
      if (const Fault fault = compact::take_message(bytes, header_, payload, credits)) return fault;
      if (const Fault fault = bytes.empty() ? out_.credits.regain(credits) : nullptr) return fault;
      if (channel_ == nullptr || !host_.arrived_whole(*channel_, header_, payload)) [[unlikely]] {
        if (const Fault fault = deliver(header_, {payload, header_.payload_bytes})) return fault;
      }
      if (bytes.empty()) break;
      if (!out_.codec.starts_with_message(bytes)) return "a batch with something else in it";
    }
    out_.credits.release();
    return nullptr;
  }
  // For any other frame. `invalidated_key` is null unless the completion names one. A connection
  // that is not open still delivers what has arrived whole, but starts nothing.
  [[nodiscard]] Fault take_frame(Bytes bytes, const std::uint32_t* invalidated_key, bool open);
  // Goes on with a message that was held.
  void resume(Transfer& transfer);

  bool saw_bulk = false;  // The peer has started a transfer that is worth spreading.

 private:
  Fault take_confirmation(Features features, bool is_first);
  [[gnu::noinline]] Fault deliver(const wire::Header& header, Bytes payload);
  void place(lnd::Receive& receive, Bytes payload);

  Transmitter& out_;
  lnd::Host& host_ = out_.worker.host;
  lnd::Channel* const channel_ = out_.channel;
  Transfers& transfers_;
  Sources& sources_;
  Sinks& sinks_;
  wire::Header header_;  // Its two ends are those of every compact message.
  const std::optional<Features> offered_;
  bool awaits_confirmation_;
};

}  // namespace ulnet::rdma
