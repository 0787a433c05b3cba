#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <charconv>

#include <ulnet/address.hpp>
#include <ulnet/control/control.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet {
namespace {

struct ServerName {
  std::string host, port, net = "tcp";
};

Result<ServerName> split_server_name(std::string_view text) {
  ServerName name;
  std::string_view host = text;
  if (const std::size_t at = host.find('@'); at != host.npos) {
    name.net = host.substr(at + 1);
    host = host.substr(0, at);
  }
  const std::size_t colon = host.rfind(':');
  if (colon != host.npos && (colon == host.find(':') || host.substr(0, colon).ends_with(']'))) {
    const std::string_view digits = host.substr(colon + 1);
    std::uint16_t port = 0;
    if (std::from_chars(digits.begin(), digits.end(), port).ptr != digits.end() || port == 0) {
      return fail(Errc::invalid_argument, "the port of '{}' is not from 1 to 65535", text);
    }
    name.port = std::to_string(port);
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty() || host == "*" || host.find('\0') != host.npos) {
    return fail(Errc::invalid_argument, "'{}' names no host", text);
  }
  name.host = host;
  return name;
}

Result<Nid> nid_of_socket(Net net, const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    return Nid{net, ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr)};
  }
  return Nid::from_address(net, reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr);
}

Result<Nid> look_up(const ServerName& name) {
  const auto net = Net::parse(name.net);
  if (!net) return net.error();
  // The resolver would take a mistyped address such as 10.1.2 for another one.
  const bool is_numeric = name.host.find_first_not_of("0123456789.") == name.host.npos ||
                          name.host.find(':') != name.host.npos;
  if (is_numeric ||
      (net->type != NetType::tcp && net->type != NetType::o2ib && net->type != NetType::ofi)) {
    return Nid::parse(name.host + '@' + name.net);
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(name.host.c_str(), nullptr, &hints, &first); error != 0) {
    return fail(error == EAI_AGAIN ? Errc::timed_out : Errc::not_found,
                "cannot resolve the host name '{}': {}", name.host, ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list{first, ::freeaddrinfo};
  const addrinfo* ipv4 = first;
  while (ipv4 != nullptr && ipv4->ai_family != AF_INET) ipv4 = ipv4->ai_next;
  return nid_of_socket(*net, (ipv4 != nullptr ? ipv4 : first)->ai_addr);
}

// Connecting a UDP socket sends nothing, and makes the kernel choose the source address.
Result<Nid> own_nid_towards(const Nid& server) {
  sockaddr_in ipv4{AF_INET, htons(1), {}, {}};
  sockaddr_in6 ipv6{AF_INET6, htons(1), 0, {}, 0};
  const bool is_ipv6 = server.is_large();
  std::memcpy(is_ipv6 ? static_cast<void*>(&ipv6.sin6_addr) : &ipv4.sin_addr,
              server.address().data(), server.address().size());
  auto* address = is_ipv6 ? reinterpret_cast<sockaddr*>(&ipv6) : reinterpret_cast<sockaddr*>(&ipv4);
  socklen_t size = is_ipv6 ? sizeof ipv6 : sizeof ipv4;
  const UniqueFd socket{::socket(address->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  if (socket.get() < 0 || ::connect(socket.get(), address, size) != 0 ||
      ::getsockname(socket.get(), address, &size) != 0) {
    return fail_errno(errno, "this host has no address from which to reach {}", server);
  }
  return nid_of_socket(server.net(), address);
}

std::string port_tunable(Net net) { return net.type == NetType::o2ib ? "service" : "accept_port"; }

Result<void> add_client_interface(Node& node, const Nid& server, const std::string& port) {
  const NetType type = server.net().type;
  const bool can_dial_ofi = type == NetType::ofi && control::Control::of(node).driver(type);
  if (type != NetType::tcp && type != NetType::o2ib && !can_dial_ofi) {
    return fail(Errc::no_route, "the node has no interface on {} and no route to it", server.net());
  }
  const auto own = own_nid_towards(server);
  if (!own) return own.error();
  InterfaceConfig config{.nid = *own};
  config.tunables.insert(can_dial_ofi ? std::pair{"accept", "none"} : std::pair{"anonymous", "1"});
  if (!port.empty()) config.tunables[port_tunable(server.net())] = port;
  return node.add_interface(config);
}

// An interface dials one port, and one on the loopback device reaches only this host.
Result<void> check_interfaces(Node& node, const Nid& server, const std::string& port) {
  const auto is_loopback = [](const Nid& nid) {
    return !nid.is_large() && nid.address()[0] == 127;
  };
  Result<void> verdict;
  for (auto& local : control::Control::of(node).interfaces()) {
    if (local.nid.net() != server.net()) continue;
    const std::string& own_port = local.tunables[port_tunable(server.net())];
    if (!port.empty() && own_port != port) {
      verdict = fail(Errc::invalid_argument,
                     "cannot reach {} on port {}: the node's interface {} uses port {}", server,
                     port, local.nid, own_port);
    } else if (server.net().type == NetType::tcp && is_loopback(local.nid) &&
               !is_loopback(server) && own_nid_towards(server).code() == Errc::ok &&
               *own_nid_towards(server) != server) {
      verdict = fail(Errc::no_route, "cannot reach {} from the node's loopback interface {}",
                     server, local.nid);
    } else {
      return {};
    }
  }
  return verdict;
}

}  // namespace

Result<Nid> resolve(std::string_view host) try {
  const auto name = split_server_name(host);
  if (!name) return name.error();
  if (!name->port.empty()) return fail(Errc::invalid_argument, "a NID has no port: '{}'", host);
  return look_up(*name);
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Result<Nid> reach(Node& node, std::string_view server) try {
  if (node.is_inherited()) return fail(Errc::shut_down, "a forked child needs a node of its own");
  if (node.is_in_handler()) return fail(Errc::busy, "reach() blocks, so a handler cannot call it");
  const auto name = split_server_name(server);
  if (!name) return name.error();
  auto nid = look_up(*name);
  if (!nid) return nid;
  if (!node.distance(*nid)) {
    const auto added = add_client_interface(node, *nid, name->port);
    // Another thread may have added it meanwhile.
    if (!added && !node.distance(*nid)) return added.error();
  }
  if (auto usable = check_interfaces(node, *nid, name->port); !usable) return usable.error();
  return nid;
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

}  // namespace ulnet
