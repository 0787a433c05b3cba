#include "lnet/config/host.hpp"

#include <net/if.h>

#include <algorithm>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::config {
namespace {

bool is_link_local_ipv6(const Nid& nid) {
  return nid.is_large() && nid.address()[0] == 0xfe && (nid.address()[1] & 0xc0) == 0x80;
}

}  // namespace

bool HostInterface::has_address_of(const Nid& nid) const {
  const Nid wanted = moved_to(nid, address_net);
  // Linux answers on all of 127/8.
  if (loopback && !nid.is_large() && nid.address()[0] == 127) return shares_subnet_with(nid);
  return std::any_of(addresses.begin(), addresses.end(),
                     [&](const HostAddress& each) { return each.address == wanted; });
}

bool HostInterface::shares_subnet_with(const Nid& nid) const {
  return std::any_of(addresses.begin(), addresses.end(), [&](const HostAddress& each) {
    return lnd::share_prefix(each.address, nid, each.prefix_bits);
  });
}

Host Host::current() {
  Host host;
  const auto entries = lnd::host_addresses();
  if (!entries) return host;
  for (const auto& entry : *entries) {
    auto found = std::find_if(host.interfaces.begin(), host.interfaces.end(),
                              [&](const HostInterface& each) { return each.name == entry.label; });
    if (found == host.interfaces.end()) {
      found = host.interfaces.insert(
          found, {entry.label, (entry.flags & IFF_UP) != 0, (entry.flags & IFF_RUNNING) != 0,
                  (entry.flags & IFF_LOOPBACK) != 0});
    }
    if (entry.address.is_any() || is_link_local_ipv6(entry.address)) continue;
    found->addresses.push_back({entry.address, entry.prefix_bits});
  }
  return host;
}

const HostInterface* Host::find(std::string_view name) const {
  for (const auto& each : interfaces) {
    if (each.name == name) return &each;
  }
  return nullptr;
}

const HostInterface* Host::owner_of(const Nid& nid) const {
  for (const auto& each : interfaces) {
    if (each.has_address_of(nid)) return &each;
  }
  return nullptr;
}

const HostInterface* Host::default_interface() const {
  for (const auto& each : interfaces) {
    if (each.up && !each.loopback && !each.addresses.empty()) return &each;
  }
  return nullptr;
}

Result<Nid> Host::nid_on(const HostInterface& interface, Net net) const {
  const bool takes_ipv6 = has_ipv6_addresses(net.type);
  for (const bool ipv6 : {prefer_ipv6, !prefer_ipv6}) {
    for (const auto& each : interface.addresses) {
      if (each.address.is_large() == ipv6 && (takes_ipv6 || !ipv6)) {
        return moved_to(each.address, net);
      }
    }
  }
  return fail(Errc::no_device, "interface {} has no {} address; give it one first", interface.name,
              takes_ipv6 ? "IP" : "IPv4");
}

std::string Host::names() const {
  std::vector<std::string_view> names;
  for (const auto& each : interfaces) {
    if (!each.loopback && !each.addresses.empty()) names.push_back(each.name);
  }
  return names.empty() ? "none with an address" : fmt::format("{}", fmt::join(names, ", "));
}

bool has_ip_addresses(NetType type) {
  return static_cast<bool>(Nid::parse("192.0.2.1@" + to_string(Net{type, 0})));
}

bool has_ipv6_addresses(NetType type) {
  return static_cast<bool>(Nid::parse("2001:db8::1@" + to_string(Net{type, 0})));
}

Nid moved_to(const Nid& nid, Net net) {
  const auto moved = Nid::from_address(net, nid.address());
  return moved ? *moved : nid;
}

std::string address_of(const Nid& nid) {
  const std::string text = to_string(nid);
  return text.substr(0, text.find('@'));
}

}  // namespace ulnet::config
