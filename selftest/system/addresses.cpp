#include "selftest/system/addresses.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <set>
#include <vector>

#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::selftest {
namespace {

Result<Nid> nid_of_socket_address(const sockaddr* address, Net net) {
  if (address->sa_family == AF_INET6) {
    return Nid::from_address(net,
                             reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr);
  }
  return Nid{net, ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr)};
}

Result<Nid> first_ipv4_interface(Net net, auto wanted) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return errc_from_errno(errno);
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner{first, ::freeifaddrs};
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const bool usable = each->ifa_addr != nullptr && each->ifa_addr->sa_family == AF_INET &&
                        (each->ifa_flags & IFF_UP) != 0;
    if (usable && wanted(*each)) return nid_of_socket_address(each->ifa_addr, net);
  }
  return Errc::no_device;
}

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code absent;
  return {std::filesystem::directory_iterator{folder, absent}, {}};
}

std::string first_line_of(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream{file}, line);
  return line;
}

// A RoCE port names its interfaces, VLANs included; IPoIB's hang off the PCI device.
std::set<std::string> interfaces_of_active_rdma_ports() {
  std::set<std::string> names;
  for (const auto& device : entries_of(rdma_devices_folder())) {
    for (const auto& port : entries_of(device / "ports")) {
      if (!first_line_of(port / "state").ends_with("ACTIVE")) continue;
      for (int gid = 0; gid < 16; ++gid) {
        names.insert(first_line_of(port / "gid_attrs/ndevs" / std::to_string(gid)));
      }
      for (const auto& interface : entries_of(device / "device/net")) {
        names.insert(interface.filename());
      }
    }
  }
  return names;
}

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Result<AddressList> look_up(const std::string& host) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(host.c_str(), "988", &hints, &found); code != 0) {
    return fail(Errc::not_found, "cannot resolve {}: {}", host, ::gai_strerror(code));
  }
  return AddressList{found, ::freeaddrinfo};
}

}  // namespace

std::filesystem::path rdma_devices_folder() {
  const char* root = ::secure_getenv("SYSFS_PATH");
  return std::filesystem::path{root != nullptr ? root : "/sys"} / "class/infiniband";
}

Result<Nid> nid_of_interface(const std::string& text, Net net) {
  if (text.find('@') != std::string::npos) return Nid::parse(text);
  auto named =
      first_ipv4_interface(net, [&](const ifaddrs& each) { return each.ifa_name == text; });
  if (named) return named;
  if (auto nid = Nid::parse(fmt::format("{}@{}", text, net))) return nid;
  return fail(Errc::no_device,
              "{} is neither an address nor an interface that is up and has an IPv4 address", text);
}

Result<Nid> default_nid(Net net) {
  if (net.type != NetType::o2ib) {
    auto nid = first_ipv4_interface(
        net, [](const ifaddrs& each) { return (each.ifa_flags & IFF_LOOPBACK) == 0; });
    return nid ? nid
               : fail(Errc::no_device, "no interface has an IPv4 address: name one with --if");
  }
  const std::set<std::string> names = interfaces_of_active_rdma_ports();
  if (names.empty())
    return fail(Errc::no_device, "this host has no RDMA device with an active port");
  auto nid =
      first_ipv4_interface(net, [&](const ifaddrs& each) { return names.contains(each.ifa_name); });
  return nid ? nid
             : fail(Errc::no_device,
                    "no active RDMA port has an IPv4 address: give its interface one");
}

// Connecting a datagram socket only consults the routing table.
Result<Nid> nid_towards(const Nid& peer) {
  const auto remote = look_up(address_text(peer));
  if (!remote) return remote.error();
  const UniqueFd probe{::socket((*remote)->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* const local = reinterpret_cast<sockaddr*>(&storage);
  if (::connect(probe.get(), (*remote)->ai_addr, (*remote)->ai_addrlen) != 0 ||
      ::getsockname(probe.get(), local, &size) != 0) {
    return fail_errno(errno, "no route to {}", peer);
  }
  return nid_of_socket_address(local, peer.net());
}

Nid random_loopback_nid(Net net) {
  std::random_device random;
  const auto octet = [&] { return std::uniform_int_distribution<std::uint32_t>{1, 254}(random); };
  return {net, 127U << 24 | octet() << 16 | octet() << 8 | octet()};
}

bool is_loopback(const Nid& nid) { return nid.address().size() == 4 && nid.address()[0] == 127; }

bool is_local(const Nid& nid) {
  const auto source = nid_towards(nid);
  return is_loopback(nid) || (source && *source == nid);
}

std::string address_text(const Nid& nid) {
  const std::string text = to_string(nid);
  return text.substr(0, text.find('@'));
}

}  // namespace ulnet::selftest
