#include "lnet/admin/host_checks.hpp"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::admin {
namespace {

std::uint64_t read_sysctl(const std::string& path, std::uint64_t fallback = 0) {
  std::uint64_t value = 0;
  return std::ifstream{"/proc/sys/" + path} >> value ? value : fallback;
}

std::uint64_t device_sysctl(const std::string& device, std::string_view name) {
  return std::max(read_sysctl(fmt::format("net/ipv4/conf/all/{}", name)),
                  read_sysctl(fmt::format("net/ipv4/conf/{}/{}", device, name)));
}

}  // namespace

Error with_port_advice(Error error) {
  // The ofi driver gives its own advice, and the flags below do not move its port.
  if (error.detail.find("@ofi") != std::string::npos) return error;
  const bool kernel_lnet = ::access("/sys/module/lnet", F_OK) == 0;
  // So does the TCP driver, which names its tunable.
  if (error.detail.find("accept_port") != std::string::npos) {
    if (error.code == Errc::address_in_use && kernel_lnet)
      error.detail += "; kernel LNet is loaded";
    return error;
  }
  constexpr std::string_view high_port =
      "among ulnet nodes, use another port on all of them (lnetd --port or --rdma-port)";
  if (error.code == Errc::permission_denied) {
    const bool explained = error.detail.find("CAP_NET_BIND_SERVICE") != std::string::npos;
    error.detail += fmt::format(
        "; {}or, {}", explained ? "" : "a port below 1024 needs CAP_NET_BIND_SERVICE; ", high_port);
  } else if (error.code == Errc::address_in_use) {
    error.detail += fmt::format("; {}: give this node an address of its own, or, {}",
                                kernel_lnet ? "kernel LNet is loaded and may hold the port"
                                            : "another node, or kernel LNet, holds the port",
                                high_port);
  }
  return error;
}

std::optional<unsigned> mtu_of(const std::string& device) {
  ifreq request{};
  device.copy(request.ifr_name, sizeof request.ifr_name - 1);
  const UniqueFd socket{::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  if (!socket || ::ioctl(socket.get(), SIOCGIFMTU, &request) != 0) return std::nullopt;
  return request.ifr_mtu;
}

lnd::Finding check_descriptors() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  std::error_code error;
  const std::filesystem::directory_iterator listing{"/proc/self/fd", error};
  const bool none_left = error == std::errc::too_many_files_open;
  if (error && !none_left) return {"descriptors", Errc::ok, "not counted: " + error.message()};
  // A descriptor that was opened under a higher limit takes none of the numbers below this one.
  const auto is_below_limit = [&](const std::filesystem::directory_entry& entry) {
    return std::stoull(entry.path().filename()) < limit.rlim_cur;
  };
  const rlim_t open = none_left ? limit.rlim_cur : std::count_if(listing, {}, is_below_limit);
  const auto text = fmt::format("{} of {} file descriptors are open", open, limit.rlim_cur);
  if (open < limit.rlim_cur / 10 * 9) return {"descriptors", Errc::ok, text};
  return {"descriptors", errc_from_errno(EMFILE),
          text +
              ", so descriptors are running out, and each connection needs one; raise "
              "LimitNOFILE, or ulimit -n"};
}

std::optional<std::string> crossed_rails(const config::Host& host,
                                         const std::vector<InterfaceConfig>& interfaces) {
  const auto port_of = [](const std::string& device) { return device.substr(0, device.find(':')); };
  for (const auto& one : interfaces) {
    const auto* device = host.find(one.device);
    if (device == nullptr || device->loopback || one.nid.is_large()) continue;
    const std::string port = port_of(one.device);
    for (const auto& other : interfaces) {
      if (port_of(other.device) == port || !device->shares_subnet_with(other.nid)) continue;
      const bool answers_for_other =
          device_sysctl(port, "arp_ignore") == 0 && device_sysctl(port, "arp_filter") == 0;
      if (!answers_for_other && device_sysctl(port, "rp_filter") != 1) continue;
      return fmt::format(
          "{} and {} share a subnet, and {}, so their traffic will cross; set arp_ignore=1, "
          "arp_announce=2 and rp_filter=2 on both, and give each a routing table by source address",
          one.device, other.device,
          answers_for_other ? "each answers ARP for the other" : "rp_filter is strict");
    }
  }
  return std::nullopt;
}

Result<Nid> ip_route_to(const Nid& target, const Nid& source) {
  const auto remote = lnd::socket_address(target, 9);
  auto local = source.is_any() ? sockaddr_storage{} : lnd::socket_address(source, 0);
  auto* local_address = reinterpret_cast<sockaddr*>(&local);
  socklen_t size = sizeof local;
  const UniqueFd socket{::socket(remote.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  if (!socket || (!source.is_any() && ::bind(socket.get(), local_address, size) != 0) ||
      ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&remote), sizeof remote) != 0 ||
      ::getsockname(socket.get(), local_address, &size) != 0) {
    return Error{Errc::no_route, fmt::format("this host has no IP route to {} ({})",
                                             config::address_of(target), errno_text(errno))};
  }
  return lnd::nid_of(*local_address, target.net());
}

}  // namespace ulnet::admin
