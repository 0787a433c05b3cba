#include "lnd_tcp/system/device.hpp"

#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <fstream>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::tcp {
namespace {

using lnd::host_addresses, lnd::HostAddress;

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
  Device device{.name = own->device(),
                .loopback = (own->flags & IFF_LOOPBACK) != 0,
                .prefix_bits = own->prefix_bits};
  device.index = if_nametoindex(device.name.c_str());
  const std::string folder = "/sys/class/net/" + device.name;
  device.megabits_per_s = std::max(number_in_file(folder + "/speed", 0), 0);
  device.numa_node = number_in_file(folder + "/device/numa_node", -1);
  for (const HostAddress& other : *all) {
    if (device.loopback || other.device() == device.name || !other.in_subnet(nid)) continue;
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
