// What the host's network configuration says about an interface: its device, and its listeners.
#pragma once

#include <cstdint>
#include <string>

#include <ulnet/nid.hpp>

namespace ulnet::tcp {

struct Device {
  // The one that has the NID's address. If `name` is given, it must be that one.
  static Result<Device> find(const Nid& nid, const std::string& name);

  // Up, with a carrier.
  bool is_running() const;

  std::string name;
  unsigned index = 0;
  bool loopback = false;
  unsigned prefix_bits = 0;          // Of the address's subnet.
  std::uint64_t megabits_per_s = 0;  // 0 if unknown.
  int numa_node = -1;
  // Another device is on the same subnet, so routes alone do not keep their traffic apart.
  bool shares_subnet = false;
  // It is, and either may answer ARP for the other: a socket tied to one would lose packets.
  bool arp_flux = false;
};

bool is_local_address(const Nid& nid);
// Whether any socket of the network namespace, the kernel's own included, listens on that port of
// the NID's address. It asks Linux, so the listener sees no connection. False without /proc.
bool has_listener(const Nid& nid, std::uint16_t port);

}  // namespace ulnet::tcp
