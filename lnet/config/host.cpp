#include "lnet/config/host.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include <ulnet/support/format.hpp>

#include "lnet/config/pattern.hpp"
#include "lnet/wire/net_types.hpp"

namespace ulnet::config {
namespace {

bool is_link_local_ipv6(const Nid& nid) {
  return nid.is_large() && nid.address()[0] == 0xfe && (nid.address()[1] & 0xc0) == 0x80;
}

void add_address(HostInterface& interface, const ifaddrs& entry) {
  if (entry.ifa_addr == nullptr || entry.ifa_netmask == nullptr) return;
  const auto address = nid_of(*entry.ifa_addr, address_net);
  const auto mask = nid_of(*entry.ifa_netmask, address_net);
  if (!address || !mask || is_link_local_ipv6(*address)) return;
  unsigned bits = 0;
  for (const auto byte : mask->address()) bits += std::popcount(byte);
  interface.addresses.push_back({*address, bits});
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
    const auto subnet =
        NidPattern::parse(fmt::format("{}/{}", address_of(each.address), each.prefix_bits));
    return subnet && subnet->matches(moved_to(nid, address_net));
  });
}

Host Host::current() {
  Host host;
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return host;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    auto found =
        std::find_if(host.interfaces.begin(), host.interfaces.end(),
                     [&](const HostInterface& each) { return each.name == entry->ifa_name; });
    if (found == host.interfaces.end()) {
      found = host.interfaces.insert(
          found, {entry->ifa_name, (entry->ifa_flags & IFF_UP) != 0,
                  (entry->ifa_flags & IFF_RUNNING) != 0, (entry->ifa_flags & IFF_LOOPBACK) != 0});
    }
    add_address(*found, *entry);
  }
  ::freeifaddrs(list);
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
  const bool takes_ipv6 = wire::address_form(net.type) == wire::AddressForm::ip;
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

Result<Nid> nid_of(const sockaddr& address, Net net) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(&address);
  if (address.sa_family == AF_INET) {
    return Nid::from_address(net, {bytes + offsetof(sockaddr_in, sin_addr), sizeof(in_addr)});
  }
  if (address.sa_family == AF_INET6) {
    return Nid::from_address(net, {bytes + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr)});
  }
  return Errc::not_supported;
}

sockaddr_storage socket_address(const Nid& nid, std::uint16_t port) {
  sockaddr_storage storage{};
  storage.ss_family = nid.is_large() ? AF_INET6 : AF_INET;
  auto* bytes = reinterpret_cast<std::uint8_t*>(&storage);
  const std::uint16_t wire_port = htons(port);
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  std::memcpy(bytes + offsetof(sockaddr_in, sin_port), &wire_port, sizeof wire_port);
  std::copy(nid.address().begin(), nid.address().end(),
            bytes + (nid.is_large() ? offsetof(sockaddr_in6, sin6_addr)
                                    : offsetof(sockaddr_in, sin_addr)));
  return storage;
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
