#pragma once

#include <sys/types.h>

#include <ulnet/lnd/admission.hpp>

namespace ulnet::shm {

std::span<const lnd::Tunable> declared_tunables();

// The tunables of an interface on an `shm` net, in the form that the code uses.
struct Settings {
  static Result<Settings> from(const lnd::Tunables& tunables);

  // Any process can take any NID that is free, so the user is all that is known of a peer. An error
  // says which check has failed.
  Result<void> check_peer(const Nid& nid, uid_t user) const;

  lnd::NidRanges allowed_nids;
  bool allows_any_user = false;
  std::vector<uid_t> allowed_users;
  std::size_t max_connections = 0;
  bool one_copy = true;
  unsigned timeout_s = 0;
};

}  // namespace ulnet::shm
