// The attributes that a mount holds under leases. Any thread may call.
#pragma once

#include <map>
#include <mutex>

#include <ulnet/rpc.hpp>

#include "protocol.hpp"

namespace ulfs {

class Cache {
 public:
  // Taken before asking the server. An answer may be kept only if its stamp is still the present.
  struct Stamp {
    std::uint64_t session = 0, revocations = 0;
    friend bool operator==(Stamp, Stamp) = default;
  };

  // `session` is what Client::session() gives now. Leases of an earlier session are void.
  std::optional<Attributes> find(const std::string& path, std::uint64_t session, Stamp& stamp) {
    const std::lock_guard lock{mutex_};
    if (session != 0 && std::exchange(present_.session, session) != session) entries_.clear();
    stamp = {session, present_.revocations};
    const auto found = entries_.find(path);
    if (session == 0 || found == entries_.end()) return std::nullopt;
    return found->second.attributes;
  }

  void keep(const std::string& path, const Attributes& attributes, Stamp stamp) {
    const std::lock_guard lock{mutex_};
    if (stamp == present_) entries_[path] = {attributes};
  }

  // Whether the file was opened before under the same lease, so that the kernel's pages are good.
  bool reopens(const std::string& path, std::uint64_t session) {
    const std::lock_guard lock{mutex_};
    const auto found = entries_.find(path);
    return session == present_.session && found != entries_.end() &&
           std::exchange(found->second.was_opened, true);
  }

  void revoke(ulnet::rpc::Request request) {
    const Change change{static_cast<NameOp>(request.opcode()), request.text()};
    const std::lock_guard lock{mutex_};
    ++present_.revocations;
    for (const std::string& path : change.outdated_in(entries_)) entries_.erase(path);
    request.reply();
  }

 private:
  struct Entry {
    Attributes attributes;
    bool was_opened = false;
  };

  std::mutex mutex_;
  Stamp present_;
  std::map<std::string, Entry> entries_;
};

}  // namespace ulfs
