// The first server's record of which mounts cache which paths. Any thread may call.
#pragma once

#include <map>
#include <mutex>

#include <ulnet/coroutine.hpp>
#include <ulnet/rpc.hpp>

#include "protocol.hpp"

namespace ulfs {

class Leases {
 public:
  // False if the table is full.
  bool grant(const std::string& path, const ulnet::rpc::Session& session);
  // For a request that has made a change: answers it once no mount has the old state any more.
  ulnet::Detached revoke_and_reply(ulnet::rpc::Request request, std::string answer);
  void forget(const ulnet::rpc::Session& session);

 private:
  struct Holder {
    ulnet::rpc::Session session;
    std::map<std::string, std::uint64_t> paths{};  // With the number of their latest grant.
  };

  std::mutex mutex_;
  std::map<std::uint64_t, Holder> holders_;  // By the session's id.
  std::uint64_t grants_ = 0;
};

}  // namespace ulfs
