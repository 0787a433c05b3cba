#pragma once

#include <ulnet/lnd/driver.hpp>

#include "lnet/config/model.hpp"

namespace ulnet::config {

inline Nid nid(std::string_view text) { return *Nid::parse(text); }

inline Environment made_up_host() {
  Environment environment;
  environment.host.interfaces = {
      {"lo", true, true, true, {{nid("127.0.0.1"), 8}}},
      {"spare", true, true, false, {}},
      {"eth0",
       true,
       true,
       false,
       {{nid("10.1.0.1"), 24}, {nid("10.1.0.2"), 24}, {nid("fd00::1"), 64}}},
      {"eth1", true, true, false, {{nid("10.2.0.1"), 24}}}};
  environment.drivers[NetType::tcp] = lnd::tunables_of(*tcp_driver());
  return environment;
}

}  // namespace ulnet::config
