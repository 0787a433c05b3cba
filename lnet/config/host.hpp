// The network interfaces of a host, as plain values.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <ulnet/nid.hpp>

namespace ulnet::config {

// An IP address is held as its NID on this net.
inline constexpr Net address_net{NetType::tcp, 0};

struct HostAddress {
  Nid address;
  unsigned prefix_bits = 0;
};

struct HostInterface {
  std::string name;
  bool up = true;
  bool has_carrier = true;
  bool loopback = false;
  std::vector<HostAddress> addresses{};  // Without link-local IPv6 ones, which no NID can name.

  bool has_address_of(const Nid& nid) const;
  bool shares_subnet_with(const Nid& nid) const;
};

struct Host {
  std::vector<HostInterface> interfaces;
  bool prefer_ipv6 = false;

  // Of the calling thread's network namespace, in the kernel's order.
  static Host current();

  const HostInterface* find(std::string_view name) const;
  const HostInterface* owner_of(const Nid& nid) const;
  // The first that is up and has an address, other than loopback.
  const HostInterface* default_interface() const;
  // The NID that an interface gives on a net.
  Result<Nid> nid_on(const HostInterface& interface, Net net) const;
  // "eth0, eth1".
  std::string names() const;
};

// Whether the NIDs of such a net are written with IP addresses, and not with plain numbers.
bool has_ip_addresses(NetType type);
bool has_ipv6_addresses(NetType type);

// The same address on another net.
Nid moved_to(const Nid& nid, Net net);
// "192.0.2.1".
std::string address_of(const Nid& nid);

}  // namespace ulnet::config
