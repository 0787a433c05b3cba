#include "utils/ulnetctl/alone.hpp"

#include <algorithm>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/lnd/missing_driver.hpp>
#include <ulnet/support/format.hpp>

#include "lnet/admin/host_checks.hpp"
#include "lnet/admin/service.hpp"
#include "lnet/config/driver_options.hpp"
#include "lnet/config/pattern.hpp"
#include "utils/cli/node_setup.hpp"

namespace ulnet::ctl {
namespace {

// The address that the host would send from. If that is a target's own, the node would answer
// itself, so it takes another.
Result<Nid> source_for(const Nid& target, const std::vector<Nid>& targets,
                       const config::Host& host) {
  const auto is_target = [&](const Nid& nid) {
    return std::count(targets.begin(), targets.end(), nid) != 0;
  };
  if (target.net().type == NetType::shm) {
    // The same number for every target, so that one interface serves them all.
    return Nid{target.net(), user_pid_flag | static_cast<std::uint32_t>(::getpid())};
  }
  auto source = admin::ip_route_to(target);
  // On ofi, a node that does not listen may share its target's NID.
  if (target.net().type == NetType::ofi) return source;
  if (!source || host.owner_of(target) == nullptr) {
    if (!source || !is_target(*source)) return source;
    return fail(Errc::invalid_argument, "with no node running, ping {} in a command of its own",
                *source);
  }
  std::vector<Nid> others;
  if (target.net().type == NetType::tcp && !target.is_large()) {
    others = {Nid{target.net(), 0x7fff'fffe}, Nid{target.net(), 0x7fff'fffd}};
  }
  for (const auto& each : host.owner_of(target)->addresses) {
    others.push_back(config::moved_to(each.address, target.net()));
  }
  for (const auto& nid : others) {
    if (nid.is_large() == target.is_large() && !is_target(nid)) return nid;
  }
  return fail(Errc::invalid_argument,
              "{} is this host's, which has no second address to send from; name the node's socket "
              "with --admin",
              target);
}

// A peer that hears a known NID from a new process drops its connections to the old one.
bool has_listener(const Nid& nid, std::uint16_t port) {
  const auto address = lnd::socket_address(nid, port);
  const UniqueFd socket{::socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
         errno == EADDRINUSE;
}

Result<void> open_interface(admin::Service& service, const Nid& source,
                            const admin::Request& request, const AdminOptions& ports) {
  const NetType type = source.net().type;
  InterfaceConfig interface { source };
  if (ports.forced_tunables.contains(type)) interface.tunables = ports.forced_tunables.at(type);
  if (const auto given = request.options.find("tunable"); given != request.options.end()) {
    const auto environment = service.environment();
    config::Diagnostics diagnostics;
    config::Reading reading{environment, diagnostics};
    for (const auto& [key, value] : config::split_tunables(given->second)) {
      config::request_tunable(reading, {}, type, key, value, interface.tunables);
    }
    if (diagnostics.failed()) return diagnostics.report().errors[0].error;
    std::erase_if(interface.tunables, [&](const auto& entry) {
      return config::declared_tunable(environment.drivers.at(type), entry.first) == nullptr;
    });
  }
  if (type == NetType::shm) return service.node.add_interface(interface);
  interface.tunables["accept"] = "none";
  const bool low_port = !interface.tunables.contains("accept_port") ||
                        std::stoi(interface.tunables["accept_port"]) < 1024;
  if (type == NetType::tcp && low_port && has_listener(source, 988)) {
    return fail(Errc::address_in_use,
                "a node is running on {}, and a second one would cut its connections; name its "
                "socket with --admin, or give another address with --source",
                config::address_of(source));
  }
  const auto host = config::Host::current();
  if (const auto* owner = host.owner_of(source)) interface.device = owner->name;
  if (type == NetType::tcp && !source.is_large() && source.address()[0] == 127) {
    interface.tunables["bind_device"] = "0";
  }
  return service.node.add_interface(interface);
}

Result<void> prepare_for(admin::Service& service, const Nid& target,
                         const std::vector<Nid>& targets, const admin::Request& request,
                         const AdminOptions& ports) {
  if (service.control.driver(target.net().type) == nullptr) {
    return fail(Errc::no_route, "there is no driver for {}{}, and no running node to route there",
                target.net(), lnd::missing_driver_advice(target.net().type));
  }
  const auto given = request.options.find("source");
  const auto source = given != request.options.end()
                          ? config::resolve_nid(given->second)
                          : source_for(target, targets, config::Host::current());
  if (!source) return source.error();
  const auto own = service.node.nids();
  if (std::count(own.begin(), own.end(), *source) != 0) return {};
  return open_interface(service, *source, request, ports);
}

}  // namespace

Result<admin::Reply> execute_alone(admin::Request request) {
  const auto ports = cli::port_overrides(request.options);
  if (!ports) return ports.error();
  NodeOptions options;
  const auto rdma = cli::add_drivers(options);
  // libfabric is slow to load, so only a command that needs it pays for that.
  Result<void> ofi;
  if (std::ranges::any_of(request.arguments,
                          [](const std::string& word) { return word.find("@ofi") != word.npos; })) {
    const auto driver = load_driver("ofi");
    driver ? options.drivers.push_back(*driver) : void(ofi = driver.error());
  }
  const auto node = Node::create(options);
  if (!node) return node.error();
  admin::Service service{**node, *ports};

  std::vector<std::pair<std::string, Result<std::vector<Nid>>>> words;
  std::vector<Nid> targets;
  for (const auto& word : std::exchange(request.arguments, {})) {
    const auto& nids = words.emplace_back(word, config::expand_nids(word)).second;
    if (nids) targets.insert(targets.end(), nids->begin(), nids->end());
  }
  std::vector<admin::Failure> failures;
  for (const auto& [word, nids] : words) {
    Result<void> ready = nids ? Result<void>{} : nids.error();
    for (std::size_t i = 0; ready && i < nids->size(); ++i) {
      const Nid& target = (*nids)[i];
      if (target.net().type == NetType::o2ib) ready = rdma;
      if (target.net().type == NetType::ofi) ready = ofi;
      if (ready && target != Nid::loopback()) {
        ready = prepare_for(service, target, targets, request, *ports);
      }
    }
    if (ready) {
      request.arguments.push_back(word);
    } else {
      failures.push_back(
          {"manage", request.command,
           fail(ready.code(), "failed to ping {}: {}", word, ready.error().message())});
    }
  }
  auto reply =
      request.arguments.empty() ? admin::Reply{} : service.execute(request, admin::Access::change);
  reply.failures.insert(reply.failures.end(), failures.begin(), failures.end());
  return reply;
}

}  // namespace ulnet::ctl
