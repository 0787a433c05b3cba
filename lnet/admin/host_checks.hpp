// What the host allows, and what its settings will do to a node. Nothing here changes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <ulnet/lnd/driver.hpp>
#include <ulnet/node.hpp>

#include "lnet/config/host.hpp"

namespace ulnet::admin {

// Adds the cure to an error about a port that is denied or taken.
Error with_port_advice(Error error);

std::optional<unsigned> mtu_of(const std::string& device);

// Fails when nine tenths of the descriptors that the process may have are open.
lnd::Finding check_descriptors();

// A warning, if two interfaces share a subnet and the host will mix up their traffic.
std::optional<std::string> crossed_rails(const config::Host& host,
                                         const std::vector<InterfaceConfig>& interfaces);

// The local address that the host's routes choose towards a NID, as a NID on the same net. With a
// source, whether they lead there from it. Nothing is sent.
Result<Nid> ip_route_to(const Nid& target, const Nid& source = {});

}  // namespace ulnet::admin
