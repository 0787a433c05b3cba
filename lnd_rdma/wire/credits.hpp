// The flow control of one connection. Each side has `depth` buffers for messages that its peer
// starts, `depth` for replies to its own requests, and two for NOOPs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lnd_rdma/wire/common.hpp"

namespace ulnet::rdma {

class Credits {
 public:
  static constexpr unsigned max_noops = 2;
  static constexpr unsigned receive_buffers(unsigned depth) { return 2 * depth + max_noops; }

  // The mark is at least half of the depth, and so high that the credits cannot fill three NOOPs.
  Credits(unsigned depth, unsigned high_water)
      : depth_(depth),
        high_water_(
            std::clamp(high_water, std::max(depth / 2, depth / 3 + 1), std::max(depth - 1, 1U))),
        send_(depth),
        reserved_(depth) {}

  bool can_send_immediate() const { return send_ != 0; }
  bool can_send_request() const { return send_ != 0 && reserved_ != 0; }
  // The last credit is left to the messages that wait in a queue.
  bool can_send_copy() const { return send_ > 1; }
  bool can_send_noop() const { return noops_ < max_noops; }
  // If so, and no other message can leave now, a NOOP must.
  bool must_return() const { return owed_ >= static_cast<int>(high_water_); }

  // Accounts for a message that is being posted, and gives the value of its credits field.
  std::uint8_t send(FrameType type) {
    spend(type);
    return hand_back();
  }
  void spend(FrameType type) {
    if (is_request(type)) --reserved_;
    if (needs_credit(type)) --send_;
    if (is_answer(type)) --unanswered_;
    if (type == FrameType::noop) ++noops_;
  }
  std::uint8_t hand_back() {
    if (owed_ <= 0) return 0;
    lent_ -= owed_;
    return static_cast<std::uint8_t>(std::exchange(owed_, 0));
  }
  void noop_completed() { --noops_; }

  // A peer that breaks the rules must not make us keep more than `depth` of its frames.
  [[nodiscard]] Fault receive(FrameType type, std::uint8_t credits) {
    if (const Fault fault = regain(credits)) return fault;
    if (const Fault fault = needs_credit(type) ? lend() : nullptr) return fault;
    if (is_request(type) && ++unanswered_ > depth_)
      return "more requests than it has room to answer";
    if (is_answer(type) && ++reserved_ > depth_) return "an answer to no request";
    return nullptr;
  }
  // The two halves of receive() for a batch, whose credits come only with its last message.
  [[nodiscard]] Fault lend() { return ++lent_ > depth_ ? "a message without a credit" : nullptr; }
  [[nodiscard]] Fault regain(std::uint8_t credits) {
    return (send_ += credits) > depth_ ? "more credits than the queue is deep" : nullptr;
  }
  // We are done with a message that the peer started: for an accepted PUT_REQ, at its PUT_DONE.
  void release() { ++owed_; }
  // Each held message keeps one credit from the peer until its release(), even one of a batch.
  void withhold() { --owed_; }

 private:
  static bool is_request(FrameType type) {
    return type == FrameType::put_request || type == FrameType::get_request;
  }
  static bool is_answer(FrameType type) {
    return type == FrameType::put_ack || type == FrameType::put_nak || type == FrameType::get_done;
  }
  static bool needs_credit(FrameType type) {
    return type == FrameType::immediate || is_request(type);
  }

  unsigned depth_, high_water_;
  unsigned send_;            // The peer's buffers that we may fill.
  unsigned reserved_;        // Ours that are free to hold an answer.
  int owed_ = 0;             // Released, and neither withheld nor handed back.
  unsigned lent_ = 0;        // Spent by the peer, and not yet handed back.
  unsigned unanswered_ = 0;  // The peer's requests.
  unsigned noops_ = 0;       // Ours that await their completions.
};

}  // namespace ulnet::rdma
