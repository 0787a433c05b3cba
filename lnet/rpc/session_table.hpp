#pragma once

#include <unordered_map>

#include "lnet/rpc/callback_gate.hpp"
#include "lnet/rpc/session_state.hpp"
#include "lnet/rpc/shares.hpp"
#include "lnet/rpc/wire.hpp"

namespace ulnet::rpc {

// A service's sessions. It answers heartbeats, probes the clients that miss one, and decides on
// worker 0 which have gone. Any worker may call it.
class SessionTable final : public WorkOwner, Timer, EventHandler {
 public:
  // Who has sent a request.
  struct Sender {
    std::uint64_t key = 0;  // RequestId::client.
    ProcessId name;
    Path path;
    bool sends_heartbeats = false;
  };

  SessionTable(WorkOwner& caller, const ServiceOptions& options);

  // The sender's session, which may be new. If the table is full, it has ended already.
  std::shared_ptr<SessionState> join(const Sender& sender);
  void take_heartbeat(Worker& receiver, const Event& event, std::span<const std::byte> message);
  void take_goodbye(std::uint64_t key);
  // No callback runs after this has returned.
  void close();

  std::size_t followed_count() const;
  // How long the client may be silent.
  Duration patience_for(const SessionState& session) const;

 private:
  struct Entry {
    std::shared_ptr<SessionState> session;
    std::uint64_t node_instance = 0;  // Of the client's node, from its heartbeats.
    bool is_announced = false;
    bool has_said_goodbye = false;
    // The rest is about the present silence.
    bool is_superseded = false;  // Another instance of the client's node has been heard.
    bool is_lost = false;        // A probe has shown that the client's process has ended.
    unsigned probes = 0;
    std::optional<OperationId> probe{};
  };
  struct KeyHash {
    std::size_t operator()(std::uint64_t key) const { return wire::mix(key ^ secret); }
    std::uint64_t secret;
  };
  struct Notice {
    std::shared_ptr<SessionState> session;
    Presence presence;
  };

  Entry* find_or_add(const Sender& sender);
  void supersede_others(const Entry& newcomer);
  void expire() override;
  std::optional<Presence> verdict(const Entry& entry) const;
  void probe_if_due(std::uint64_t key, Entry& entry);
  void on_event(const Event& event) override;

  const boost::intrusive_ptr<WorkOwner> caller_;
  const std::uint32_t portal_;
  const Duration patience_;
  const bool follows_all_;
  const std::uint64_t instance_;
  std::function<void(const Session&, Presence)> on_client_;
  CallbackGate gate_;

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry, KeyHash> entries_;
  Shares shares_;
  std::uint64_t latest_id_ = 0;
  bool is_ticking_ = false;
};

}  // namespace ulnet::rpc
