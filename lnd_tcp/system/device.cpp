#include "lnd_tcp/system/device.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <fstream>
#include <memory>
#include <vector>

#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::tcp {
namespace {

using RawAddress = std::vector<std::uint8_t>;

RawAddress raw_address(const sockaddr* address) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(address);
  if (address == nullptr) return {};
  if (address->sa_family == AF_INET) {
    bytes += offsetof(sockaddr_in, sin_addr);
    return {bytes, bytes + sizeof(in_addr)};
  }
  if (address->sa_family != AF_INET6) return {};
  bytes += offsetof(sockaddr_in6, sin6_addr);
  return {bytes, bytes + sizeof(in6_addr)};
}

struct HostAddress {
  std::string label;  // "eth0", or an alias such as "eth0:1".
  RawAddress address, mask;
  bool loopback;

  std::string device() const { return label.substr(0, label.find(':')); }
  bool in_subnet(const Nid& nid) const {
    const auto other = nid.address();
    if (other.size() != address.size() || mask.size() != address.size()) return false;
    for (std::size_t i = 0; i < other.size(); ++i) {
      if (((other[i] ^ address[i]) & mask[i]) != 0) return false;
    }
    return true;
  }
  // The loopback device has its whole IPv4 subnet.
  bool is(const Nid& nid) const {
    return std::ranges::equal(address, nid.address()) ||
           (loopback && !nid.is_large() && in_subnet(nid));
  }
};

Result<std::vector<HostAddress>> host_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return fail_errno(errno, "cannot list the host's addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list{first, freeifaddrs};
  std::vector<HostAddress> all;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    all.push_back({each->ifa_name, raw_address(each->ifa_addr), raw_address(each->ifa_netmask),
                   (each->ifa_flags & IFF_LOOPBACK) != 0});
  }
  return all;
}

int number_in_file(const std::string& path, int fallback) {
  int value = 0;
  return std::ifstream{path} >> value ? value : fallback;
}

bool answers_arp_for_others(const std::string& device) {
  for (const std::string& scope : {std::string{"all"}, device}) {
    for (const char* setting : {"arp_ignore", "arp_filter"}) {
      const auto path = fmt::format("/proc/sys/net/ipv4/conf/{}/{}", scope, setting);
      if (number_in_file(path, 0) != 0) return false;
    }
  }
  return true;
}

}  // namespace

Result<Device> Device::find(const Nid& nid, const std::string& name) {
  const auto all = host_addresses();
  if (!all) return all.error();
  const auto own = std::ranges::find_if(*all, [&](const HostAddress& each) {
    return each.is(nid) && (name.empty() || name == each.label || name == each.device());
  });
  if (own == all->end()) {
    if (name.empty()) return fail(Errc::no_device, "no device has the address of {}", nid);
    if (if_nametoindex(name.c_str()) == 0) return fail(Errc::no_device, "no device '{}'", name);
    return fail(Errc::no_device, "device '{}' does not have the address of {}", name, nid);
  }
  Device device{.name = own->device(), .loopback = own->loopback};
  for (const std::uint8_t byte : own->mask) device.prefix_bits += std::popcount(byte);
  device.index = if_nametoindex(device.name.c_str());
  const std::string folder = "/sys/class/net/" + device.name;
  device.megabits_per_s = std::max(number_in_file(folder + "/speed", 0), 0);
  device.numa_node = number_in_file(folder + "/device/numa_node", -1);
  for (const HostAddress& other : *all) {
    if (own->loopback || other.device() == device.name || !other.in_subnet(nid)) continue;
    device.shares_subnet = true;
    device.arp_flux |= !nid.is_large() && answers_arp_for_others(other.device());
  }
  return device;
}

bool Device::is_running() const {
  const UniqueFd fd{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  if (!fd) return true;  // Running out of descriptors says nothing about the link.
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  return ioctl(fd.get(), SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_RUNNING) != 0;
}

bool is_local_address(const Nid& nid) {
  const auto all = host_addresses();
  return all && std::ranges::any_of(*all, [&](const HostAddress& each) { return each.is(nid); });
}

}  // namespace ulnet::tcp
