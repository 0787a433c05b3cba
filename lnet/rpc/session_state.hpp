#pragma once

#include <ulnet/rpc.hpp>
#include <ulnet/support/spin_lock.hpp>

#include "lnet/rpc/limits.hpp"
#include "lnet/rpc/path.hpp"
#include "lnet/rpc/work_owner.hpp"

namespace ulnet::rpc {

// What a service knows of one client's presence, and what a Session stands for. Any thread.
class SessionState {
 public:
  enum class Stage : std::uint8_t { live, client_gone, service_closed };

  // `caller` is the service's Caller, which makes the calls to this client.
  SessionState(std::uint64_t id, std::uint64_t secret, const ProcessId& client, WorkOwner& caller)
      : id(id), client(client), caller(&caller), secret(secret) {}

  static Session handle(std::shared_ptr<SessionState> state) { return Session{std::move(state)}; }

  void heard() { quiet_ticks.store(0, std::memory_order_relaxed); }
  void heard(const Path& by) {
    heard();
    const std::lock_guard lock{path_lock_};
    path_ = by;
  }
  // The way that the client was last heard by.
  Path path() const {
    const std::lock_guard lock{path_lock_};
    return path_;
  }
  Duration silence() const { return silence_of(quiet_ticks.load(std::memory_order_relaxed)); }
  bool has_ended() const { return stage != Stage::live; }

  const std::uint64_t id;
  const ProcessId client;
  const boost::intrusive_ptr<WorkOwner> caller;
  const std::uint64_t secret;  // RequestId::client of the calls to this client.
  std::atomic<Stage> stage{Stage::live};
  // The application knows of this session. Otherwise it lasts only while requests refer to it.
  std::atomic<bool> is_followed{false};
  std::atomic<bool> sends_heartbeats{false};
  std::atomic<unsigned> quiet_ticks{0};

 private:
  mutable SpinLock path_lock_;
  Path path_;
};

}  // namespace ulnet::rpc
