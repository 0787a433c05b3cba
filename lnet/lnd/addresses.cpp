#include <ulnet/lnd/addresses.hpp>

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <memory>

#include <ulnet/support/format.hpp>

namespace ulnet::lnd {

bool HostAddress::in_subnet(const Nid& nid) const {
  return !address.is_any() && share_prefix(address, nid, prefix_bits);
}

bool HostAddress::is(const Nid& nid) const {
  const bool whole_subnet = (flags & IFF_LOOPBACK) != 0 && !nid.is_large();
  return in_subnet(nid) && (whole_subnet || std::ranges::equal(address.address(), nid.address()));
}

Result<std::vector<HostAddress>> host_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return fail_errno(errno, "cannot list the host's addresses");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> list{first, ::freeifaddrs};
  const auto as_nid = [](const sockaddr* address) {
    const auto nid = address != nullptr ? nid_of(*address, {NetType::tcp, 0}) : Nid{};
    return nid ? *nid : Nid{};
  };
  std::vector<HostAddress> all;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const Nid mask = as_nid(each->ifa_netmask);
    unsigned bits = 0;
    for (const std::uint8_t byte : mask.address()) bits += std::popcount(byte);
    all.push_back({each->ifa_name, each->ifa_flags, as_nid(each->ifa_addr), bits});
  }
  return all;
}

Result<Nid> nid_of(const sockaddr& address, Net net) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(&address);
  if (address.sa_family == AF_INET) {
    return Nid::from_address(net, {bytes + offsetof(sockaddr_in, sin_addr), sizeof(in_addr)});
  }
  if (address.sa_family != AF_INET6) return Errc::not_supported;
  return Nid::from_address(net, {bytes + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr)});
}

sockaddr_storage socket_address(const Nid& nid, std::uint16_t port) {
  sockaddr_storage storage{};
  storage.ss_family = nid.is_large() ? AF_INET6 : AF_INET;
  auto* bytes = reinterpret_cast<std::uint8_t*>(&storage);
  const std::uint16_t wire_port = htons(port);
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  std::memcpy(bytes + offsetof(sockaddr_in, sin_port), &wire_port, sizeof wire_port);
  std::ranges::copy(nid.address(), bytes + (nid.is_large() ? offsetof(sockaddr_in6, sin6_addr)
                                                           : offsetof(sockaddr_in, sin_addr)));
  return storage;
}

bool share_prefix(const Nid& one, const Nid& other, unsigned bits) {
  const auto a = one.address(), b = other.address();
  if (a.size() != b.size()) return false;
  for (unsigned bit = 0; bit < bits && bit < 8 * a.size(); ++bit) {
    if (((a[bit / 8] ^ b[bit / 8]) & 0x80 >> bit % 8) != 0) return false;
  }
  return true;
}

}  // namespace ulnet::lnd
