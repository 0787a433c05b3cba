// POSIX's rules for modes and ACLs. Servers check almost nothing, so the client must.
#pragma once

#include "lustre_client/rpc/options.hpp"
#include "lustre_client/wire/replies.hpp"
#include "lustre_client/wire/requests.hpp"

namespace ulnet::lustre {

// The user for whom something is done.
struct Caller {
  std::uint32_t uid = 0, gid = 0;
  // The supplementary groups, which are asked for only where they decide. Nothing: not known.
  std::function<std::optional<std::vector<std::uint32_t>>()> groups = [] {
    return std::vector<std::uint32_t>{};
  };
  GivesUp gives_up{};

  Identity identity() const { return {uid, gid}; }
};

// `wanted` is a sum of R_OK and X_OK. User 0 is a user like any other.
bool permits(const Inode& inode, const Caller& caller, unsigned wanted);

// With the group that gives the caller this access, for an MDT that does not look up groups.
Identity identity_for(const Inode& inode, const Caller& caller, unsigned wanted);

}  // namespace ulnet::lustre
