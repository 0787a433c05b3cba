// What the flags say about the console's node, and about the nodes that the program starts.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <ulnet/admin.hpp>

#include "selftest/service.hpp"

namespace ulnet::selftest {

using Tunables = std::map<std::string, std::string>;

inline const char* port_tunable_of(NetType type) {
  return type == NetType::o2ib ? "service" : "accept_port";
}

struct NodeSettings {
  Net net{NetType::tcp, 0};
  std::string interface {};   // A NID, an address or an interface; empty lets the program choose.
  Tunables tunables{};        // Of the net's driver.
  Tunables other_tunables{};  // The port of the other driver, for a node that has nets of both.
  WaitMode wait = WaitMode::adaptive;
  unsigned workers = 1;
  std::optional<unsigned> cpu{};
  bool verbose = false;
  ServiceOptions service{};
  std::vector<ConfigFile> config{};  // If there are any, they give the node its nets and routes.
  std::string admin_socket{};        // Where lnetd may be.
  bool needs_lnetd = false;          // The user has named that socket with a flag.

  bool is_rdma() const { return net.type == NetType::o2ib; }
  bool is_shm() const { return net.type == NetType::shm; }
  // An shm net has no port.
  const char* port_tunable() const { return port_tunable_of(net.type); }
  Tunables tunables_of(NetType type) const {
    if (type == net.type) return tunables;
    const bool shares_ports =
        type != NetType::shm && type != NetType::ofi && net.type != NetType::ofi;
    return shares_ports ? other_tunables : Tunables{};
  }
  NodeSettings on_net(Net other) const {
    NodeSettings moved = *this;
    moved.tunables = tunables_of(other.type);
    if (other.type != net.type) moved.other_tunables = is_shm() ? Tunables{} : tunables;
    moved.net = other;
    return moved;
  }
};

}  // namespace ulnet::selftest
