// Between NIDs and the host's IP addresses.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include <ulnet/nid.hpp>

namespace ulnet::lnd {

#pragma GCC visibility push(default)

struct HostAddress {
  std::string label;   // "eth0", or an alias such as "eth0:1".
  unsigned flags = 0;  // The device's IFF_ flags.
  // As a NID on tcp0. Each device also has an entry for itself, in which this is the wildcard.
  Nid address;
  unsigned prefix_bits = 0;

  std::string device() const { return label.substr(0, label.find(':')); }
  // Both look at the NID's address, and not at its net.
  bool in_subnet(const Nid& nid) const;
  // The loopback device has the whole of its IPv4 subnet.
  bool is(const Nid& nid) const;
};

// Of the calling thread's network namespace, in the kernel's order.
Result<std::vector<HostAddress>> host_addresses();

// Fails with not_supported unless the address is IPv4 or IPv6.
Result<Nid> nid_of(const sockaddr& address, Net net);
// Of a NID with an IP address.
sockaddr_storage socket_address(const Nid& nid, std::uint16_t port);
// "192.0.2.1".
inline std::string address_text(const Nid& nid) {
  const std::string text = to_string(nid);
  return text.substr(0, text.find('@'));
}
// Whether the addresses are of one length, and agree in their first bits.
bool share_prefix(const Nid& one, const Nid& other, unsigned bits);

#pragma GCC visibility pop

}  // namespace ulnet::lnd
