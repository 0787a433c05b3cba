#include "lnd_tcp/system/device.hpp"

#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/bytes.hpp>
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

// As /proc/net/tcp prints an address: each four bytes as a number in the host's byte order.
std::string address_in_proc(const Nid& nid) {
  std::string text;
  for (std::size_t offset = 0; offset < nid.address().size(); offset += 4) {
    text += fmt::format("{:08X}", load<std::uint32_t>(std::as_bytes(nid.address()), offset));
  }
  return text;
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

bool has_listener(const Nid& nid, std::uint16_t port) {
  const std::string own = address_in_proc(nid), suffix = fmt::format(":{:04X}", port);
  for (const char* path : {"/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"}) {
    std::ifstream table{path};
    std::string row, number, local, remote, state;
    std::getline(table, row);  // The headings.
    // Listeners come first, so a host's many connections are not read.
    while (std::getline(table, row) &&
           std::istringstream{row} >> number >> local >> remote >> state && state == "0A") {
      if (!local.ends_with(suffix)) continue;
      local.resize(local.size() - suffix.size());
      // An IPv6 socket takes IPv4 too, but not the other way round.
      const bool is_wildcard =
          local.size() >= own.size() && local.find_first_not_of('0') == std::string::npos;
      if (local == own || is_wildcard) return true;
    }
  }
  return false;
}

}  // namespace ulnet::tcp
