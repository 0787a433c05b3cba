#include "leases.hpp"

namespace ulfs {

using ulnet::rpc::Session;

bool Leases::grant(const std::string& path, const Session& session) {
  const std::lock_guard lock{mutex_};
  if (session.has_ended()) return false;
  auto& paths = holders_.try_emplace(session.id(), Holder{session}).first->second.paths;
  if (paths.size() >= max_leases_per_mount && !paths.contains(path)) return false;
  paths[path] = ++grants_;
  return true;
}

// A lease stays in the table until its mount has answered, so that a second change waits for that
// mount too. The library ends the call if the mount has gone.
ulnet::Detached Leases::revoke_and_reply(ulnet::rpc::Request request, std::string answer) {
  const Change change{static_cast<NameOp>(request.opcode()), request.text()};
  std::map<std::uint64_t, ulnet::Pending<ulnet::rpc::Reply>> calls;
  std::unique_lock lock{mutex_};
  const std::uint64_t last_outdated_grant = grants_;
  for (auto& [id, holder] : holders_) {
    if (change.outdated_in(holder.paths).empty()) continue;
    calls.emplace(id, holder.session.call({.portal = revocations_portal,
                                           .opcode = request.opcode(),
                                           .request = request.body(),
                                           .timeout = ulnet::Duration::max(),
                                           .priority = ulnet::rpc::Priority::high}));
  }
  lock.unlock();

  for (auto& [id, call] : calls) {
    (void)co_await call;
    const std::lock_guard again{mutex_};
    const auto holder = holders_.find(id);
    if (holder == holders_.end()) continue;
    auto& paths = holder->second.paths;
    for (const std::string& path : change.outdated_in(paths)) {
      if (paths[path] <= last_outdated_grant) paths.erase(path);
    }
  }
  request.reply(answer);
}

void Leases::forget(const Session& session) {
  const std::lock_guard lock{mutex_};
  holders_.erase(session.id());
}

}  // namespace ulfs
