#include "selftest/system/addresses.hpp"

#include <net/if.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <set>
#include <vector>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::selftest {
namespace {

Result<Nid> first_ipv4_interface(Net net, auto wanted) {
  const auto addresses = lnd::host_addresses();
  if (!addresses) return addresses.error();
  for (const lnd::HostAddress& each : *addresses) {
    const bool usable = each.address.address().size() == 4 && (each.flags & IFF_UP) != 0;
    if (usable && wanted(each)) return Nid::from_address(net, each.address.address());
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

}  // namespace

std::filesystem::path rdma_devices_folder() {
  const char* root = ::secure_getenv("SYSFS_PATH");
  return std::filesystem::path{root != nullptr ? root : "/sys"} / "class/infiniband";
}

Result<Nid> nid_of_interface(const std::string& text, Net net) {
  if (text.find('@') != std::string::npos) return Nid::parse(text);
  auto named =
      first_ipv4_interface(net, [&](const lnd::HostAddress& each) { return each.label == text; });
  if (named) return named;
  if (auto nid = Nid::parse(fmt::format("{}@{}", text, net))) return nid;
  return fail(Errc::no_device,
              "{} is neither an address nor an interface that is up and has an IPv4 address", text);
}

Result<Nid> default_nid(Net net) {
  if (net.type == NetType::shm) return random_loopback_nid(net);
  if (net.type != NetType::o2ib) {
    auto nid = first_ipv4_interface(
        net, [](const lnd::HostAddress& each) { return (each.flags & IFF_LOOPBACK) == 0; });
    return nid ? nid
               : fail(Errc::no_device, "no interface has an IPv4 address: name one with --if");
  }
  const std::set<std::string> names = interfaces_of_active_rdma_ports();
  if (names.empty())
    return fail(Errc::no_device, "this host has no RDMA device with an active port");
  auto nid = first_ipv4_interface(
      net, [&](const lnd::HostAddress& each) { return names.contains(each.label); });
  return nid ? nid
             : fail(Errc::no_device,
                    "no active RDMA port has an IPv4 address: give its interface one");
}

// Connecting a datagram socket only consults the routing table.
Result<Nid> nid_towards(const Nid& peer, Reach reach) {
  if (peer.net().type == NetType::shm) return random_loopback_nid(peer.net());
  const sockaddr_storage remote = lnd::socket_address(peer, 988);
  const UniqueFd probe{::socket(remote.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  const int direct = reach == Reach::own_subnets ? 1 : 0;
  ::setsockopt(probe.get(), SOL_SOCKET, SO_DONTROUTE, &direct, sizeof direct);
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* const local = reinterpret_cast<sockaddr*>(&storage);
  if (::connect(probe.get(), reinterpret_cast<const sockaddr*>(&remote), sizeof remote) != 0 ||
      ::getsockname(probe.get(), local, &size) != 0) {
    return fail_errno(errno, "no route to {}", peer);
  }
  return lnd::nid_of(*local, peer.net());
}

Nid nearest_of(std::span<const ProcessId> nodes, const std::string& interface) {
  const auto addresses = lnd::host_addresses();
  const auto is_neighbour = [&](const Nid& nid) {
    return addresses && std::ranges::any_of(*addresses, [&](const lnd::HostAddress& own) {
             if (own.address.is_any() || !own.in_subnet(nid)) return false;
             if (interface.empty()) return true;
             const auto named = nid_of_interface(interface, nid.net());
             return named && named->net() == nid.net() && own.is(*named);
           });
  };
  const Nid* remote = nullptr;
  for (const ProcessId& node : nodes) {
    if (is_local(node.nid)) continue;
    if (is_neighbour(node.nid)) return node.nid;
    if (remote == nullptr) remote = &node.nid;
  }
  return remote != nullptr ? *remote : nodes[0].nid;
}

Nid random_loopback_nid(Net net) {
  std::random_device random;
  if (net.type == NetType::shm) return {net, random()};
  const auto octet = [&] { return std::uniform_int_distribution<std::uint32_t>{1, 254}(random); };
  return {net, 127U << 24 | octet() << 16 | octet() << 8 | octet()};
}

bool is_loopback(const Nid& nid) {
  return nid.net().type == NetType::shm || (nid.address().size() == 4 && nid.address()[0] == 127);
}

bool is_local(const Nid& nid) {
  const auto source = nid_towards(nid);
  return is_loopback(nid) || (source && *source == nid);
}

std::string address_text(const Nid& nid) {
  const std::string text = to_string(nid);
  return text.substr(0, text.find('@'));
}

}  // namespace ulnet::selftest
