#pragma once

#include <ulnet/lnd/tunables.hpp>
#include <ulnet/nid.hpp>

namespace ulnet::config {

// A driver that is also one of these has its interfaces checked while a change is planned: by
// `lnetd --check`, and before a running interface is closed for the sake of its new tunables.
class InterfaceCheck {
 public:
  // What Driver::open() would say of the tunables and of the files that they name. No side effect.
  virtual Result<void> check(const Nid& nid, const lnd::Tunables& tunables) const = 0;

 protected:
  ~InterfaceCheck() = default;
};

}  // namespace ulnet::config
