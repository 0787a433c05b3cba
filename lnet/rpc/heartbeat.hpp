#pragma once

#include <optional>

#include "lnet/rpc/limits.hpp"
#include "lnet/rpc/wire.hpp"
#include "lnet/rpc/work_owner.hpp"

namespace ulnet::rpc {

// A client's heartbeats to one service. They tell the service that the client lives, and their
// answers tell the client the same of the service. Only the worker uses it, except for session().
class Heartbeat final : EventHandler {
 public:
  class Listener {
   public:
    virtual void presence_changed(const ServerEvent& event) = 0;

   protected:
    ~Listener() = default;
  };

  // `key` is the RequestId::client that this server knows the client by.
  Heartbeat(WorkOwner& owner, Listener& listener, const Nid& server, std::uint32_t portal,
            std::uint64_t key, Duration patience);

  // The reasons to send heartbeats.
  void set_watched(bool watched) { is_watched_ = watched; }
  void note_followed();
  void note_slow_call() { has_slow_call_ = true; }

  // Returns whether it needs the next tick too.
  bool tick();
  void close();

  // Any thread. See Client::session().
  std::uint64_t session(TimePoint now) const;

 private:
  struct Beat {
    std::uint32_t number = 0;
    TimePoint sent;
    std::optional<OperationId> operation;  // Until its release.
    bool has_result = false;
    wire::HeartbeatBytes bytes{};
  };

  bool attach_buffer();
  void send();
  void on_event(const Event& event) override;
  void take_answer(const Event& event);
  void note_alive(const wire::HeartbeatAnswer& answer);
  void note_gone();

  WorkOwner& owner_;
  Listener& listener_;
  const Nid server_;
  const std::uint32_t portal_;
  const std::uint64_t key_;
  const Duration own_patience_;
  Duration servers_patience_;

  bool is_watched_ = false, is_followed_ = false, has_slow_call_ = false, is_closed_ = false;
  bool is_understood_ = true;       // Release 0.1 answers a heartbeat as a bad request.
  std::optional<bool> is_present_;  // As the listener was last told.
  unsigned quiet_ticks_ = 0, ticks_until_beat_ = 0;
  std::uint32_t latest_sent_ = 0, latest_answered_ = 0;
  std::uint32_t sent_before_followed_ = 0;
  std::optional<wire::HeartbeatAnswer> latest_answer_;

  std::array<Beat, heartbeats_per_patience> beats_;
  std::array<wire::HeartbeatAnswerBytes, heartbeats_per_patience> answers_{};
  std::optional<BufferId> buffer_;

  // A reader that sees the time of one session sees that session's number, or a later one.
  std::atomic<std::uint64_t> session_number_{0};
  std::atomic<TimePoint> assured_until_{TimePoint::min()};
};

}  // namespace ulnet::rpc
