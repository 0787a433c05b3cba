#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <map>

#include "lnet/rpc/call_meter.hpp"
#include "lnet/rpc/heartbeat.hpp"
#include "lnet/rpc/outgoing_call.hpp"
#include "lnet/rpc/pool.hpp"

namespace ulnet::rpc {

// What a Client stands for: its slots for calls, and its heartbeats. A service has one too, for the
// calls to its clients.
class Caller final : public WorkOwner, Timer, CallList, Heartbeat::Listener {
 public:
  Caller(Worker& worker, ClientOptions options);

  // Any thread.
  Result<OutgoingCall*> prepare(const Call& call, const OutgoingCall::Extras& extras);
  Pending<Reply> call(const Call& call, const OutgoingCall::Extras& extras = {});
  void set_watched(const Nid& server, std::uint32_t portal, bool watched);
  std::uint64_t session(const Nid& server, std::uint32_t portal) const;
  // Cancels all calls, with this result. No callback of the options runs after it has returned.
  void close(Errc result);

  // The rest is for the worker.
  void add_running(OutgoingCall& call) {
    running_.push_back(call);
    if (options_.on_server) heartbeat_for(call.server(), call.portal()).set_watched(true);
    keep_ticking();
  }
  // Each server is told another, so none can pose as this client towards the rest.
  std::uint64_t id_for(const Nid& server) {
    if (server != latest_id_.first) latest_id_ = {server, look_up_id(server)};
    return latest_id_.second;
  }
  void note_followed(const Nid& server, std::uint32_t portal);
  bool is_closed() const { return is_closed_; }

  Pool<OutgoingCall> slots;
  Run run;  // Scratch.

 private:
  using ServiceName = std::pair<Nid, std::uint32_t>;

  Result<OutgoingCall*> take_slot();
  std::uint64_t look_up_id(const Nid& server);
  Heartbeat& heartbeat_for(const Nid& server, std::uint32_t portal);
  void keep_ticking() {
    was_used_ = true;
    if (!is_armed()) [[unlikely]] {
      start_ticking();
    }
  }
  void start_ticking();
  void expire() override;
  void presence_changed(const ServerEvent& event) override;
  void describe_calls(TimePoint now, std::vector<CallRecord>& records) const override;

  const ClientOptions options_;
  CallbackGate gate_;
  bool is_closed_ = false;
  bool was_used_ = false;  // Since the last tick.
  List<OutgoingCall, &OutgoingCall::running_hook> running_;
  boost::unordered_flat_map<Nid, std::uint64_t, std::hash<Nid>> ids_;
  std::pair<Nid, std::uint64_t> latest_id_;
  mutable std::mutex heartbeats_mutex_;  // Keeps other threads out while the worker adds one.
  std::map<ServiceName, Heartbeat> heartbeats_;
  std::mutex growth_mutex_;
  std::uint32_t slot_count_ = 0;

 public:
  CallMeter meter{*this, Side::client, options_.monitor, gate_};
};

}  // namespace ulnet::rpc
