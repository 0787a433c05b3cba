// Commands that change nets, routes, peers and settings. They are planned and applied as a file
// is, but fail on what exists already, or does not.
#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnet/admin/handlers.hpp"
#include "lnet/admin/service.hpp"
#include "lnet/config/driver_options.hpp"
#include "lnet/config/pattern.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/settings.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::admin {
namespace {

using config::Reading;

Result<void> run_change(Call& call, const std::function<Result<void>(Reading&)>& read,
                        ImportMode mode = ImportMode::add) {
  call.add_report(call.service.change(
      [&](Reading& reading) {
        if (const auto done = read(reading); !done) reading.diagnostics.give_up({}, done.error());
      },
      {mode}));
  return {};
}

void read_tunable_options(const Call& call, Reading& reading, config::InterfaceRequest& request) {
  const auto set = [&](std::string_view key, std::string_view value) {
    config::request_tunable(reading, {}, request.net.type, key, value, request.tunables);
  };
  for (const auto* name : {"peer-timeout", "peer-credits", "peer-buffer-credits", "credits",
                           "conns-per-peer", "tos"}) {
    if (call.has(name)) set(name, call.text(name));
  }
  if (call.has("lnd-timeout")) {
    const auto derived = value_of(*config::find_setting("lnd_timeout"), call.control.settings());
    const std::string given = call.text("lnd-timeout");
    set("timeout", given == "0" ? std::to_string(derived) : given);
  }
  for (const auto& [key, value] : config::split_tunables(call.text("tunable"))) set(key, value);
}

// What --net, --if and --nid name.
Result<void> read_interface_options(const Call& call, Reading& reading) {
  config::InterfaceRequest shape;
  if (call.has("nid")) {
    const auto nid = config::resolve_nid(call.text("nid"));
    if (!nid) return nid.error();
    shape.nid = *nid;
    shape.net = nid->net();
  }
  if (call.has("net")) {
    const auto net = Net::parse(call.text("net"));
    if (!net) return net.error();
    if (shape.nid && *net != shape.net) {
      return fail(Errc::invalid_argument, "{} is not on {}", *shape.nid, *net);
    }
    shape.net = *net;
  }
  if (shape.net.type == NetType::lo) {
    return fail(Errc::invalid_argument, "invalid value 'lo': that net is always there");
  }
  if (call.has("if") && config::split(call.text("if"), ", ").empty()) {
    return fail(Errc::invalid_argument, "no value for --if");
  }
  config::read_networks(reading, shape, fmt::format("{}({})", shape.net, call.text("if")));
  return {};
}

Result<std::vector<Nid>> nids_of_option(const Call& call) {
  if (!call.has("nid")) return std::vector<Nid>{};
  return config::expand_nids(call.text("nid"), config::max_peer_nids);
}

bool is_gateway(const Call& call, const control::PeerState& peer) {
  for (const auto& route : call.control.routes()) {
    for (const auto& ni : peer.nis) {
      if (ni.nid == route.gateway) return true;
    }
  }
  return false;
}

// For --all, the wildcard.
Result<Nid> nid_or_all(const Call& call) {
  return call.has("nid") ? config::resolve_nid(call.text("nid")) : Nid{};
}

void show_sections(Call& call, const config::Config& config) {
  for (const std::string section : {"net", "route", "peer", "routing", "global", "udsp"}) {
    if (config.sections.contains(section)) call.run({section + " show"});
  }
}

void run_actions(Call& call, const config::Config& config) {
  for (const auto& action : config.actions) call.run({action.command, {}, action.nids});
}

}  // namespace

Result<void> lnet_configure(Call& call) {
  if (call.has("large")) call.service.prefer_ipv6();
  if (!call.has("all") || !call.node.nids().empty()) return {};
  return run_change(call, [&](Reading& reading) -> Result<void> {
    config::read_files(reading, call.service.module_files());
    reading.config.default_net = "";
    return {};
  });
}

Result<void> lnet_unconfigure(Call& call) {
  // Module options outlive this, as they do in the kernel.
  const auto state = call.service.state(false);
  auto emptied = run_change(
      call,
      [&](Reading& reading) -> Result<void> {
        reading.config.driver_options = state.driver_options;
        for (const auto& [name, value] : state.stated.settings) {
          if (name == "routing") continue;
          config::request_setting(reading, {}, *config::find_setting(name), std::to_string(value));
        }
        return {};
      },
      ImportMode::force_replace);
  if (!call.reply.failures.empty()) return emptied;
  call.service.is_own_peer = false;
  call.control.remove_fault_rules([](const control::FaultRule&) { return true; });
  for (const auto& peer : call.control.peers()) {
    // One that is gone already was merged into another by a late discovery.
    auto removed = call.control.remove_peer(peer.primary_nid, {}, true);
    if (!removed && removed.code() != Errc::not_found) return removed;
  }
  return {};
}

Result<void> net_add(Call& call) {
  return run_change(call, [&](Reading& reading) -> Result<void> {
    if (call.has("ip2net")) {
      config::read_ip2nets(reading, {}, call.text("ip2net"));
    } else if (auto named = read_interface_options(call, reading); !named) {
      return named;
    }
    for (const auto* name : {"auth-key", "traffic-class"}) {
      if (call.has(name)) reading.diagnostics.no_effect(name);
    }
    const auto state = call.service.state(false);
    for (auto& request : reading.config.interfaces) {
      read_tunable_options(call, reading, request);
      if (call.has("cpt")) reading.add_partitions(request, {}, call.text("cpt"));
      const auto located = config::locate(request, state, reading.environment);
      if (located && state.find_interface(located->nid) != nullptr) {
        return fail(Errc::exists, "{}{}{} exists already", located->nid,
                    located->device.empty() ? "" : " on ", located->device);
      }
    }
    return {};
  });
}

Result<void> net_del(Call& call) {
  const auto read = [&](Reading& reading) -> Result<void> {
    if (auto named = read_interface_options(call, reading); !named) return named;
    const auto present = call.service.state(false).interfaces;
    for (const auto& request : reading.config.interfaces) {
      if (std::none_of(present.begin(), present.end(),
                       [&](const auto& each) { return config::names_interface(request, each); })) {
        const std::string name = request.nid ? to_string(*request.nid) : request.device;
        return fail(Errc::not_found, "this node has no interface {}{}on {}", name,
                    name.empty() ? "" : " ", request.net);
      }
    }
    return {};
  };
  return run_change(call, read, ImportMode::remove);
}

Result<void> net_set(Call& call) {
  const auto nid = nid_or_all(call);
  if (!nid) return nid.error();
  const auto net = call.has("net") ? Net::parse(call.text("net")) : Net{};
  if (!net) return net.error();
  const auto health = call.number("health", 0, 1000, 0);
  if (!health) return health.error();
  auto chosen = call.service.state(false).interfaces;
  std::erase_if(chosen, [&](const InterfaceConfig& each) {
    return (!nid->is_any() && each.nid != *nid) || (*net != Net{} && each.nid.net() != *net);
  });
  if (chosen.empty()) {
    if (call.has("all")) return network_is_down();
    return fail(Errc::not_found, "this node has no interface {}",
                call.has("nid") ? to_string(*nid) : "on " + to_string(*net));
  }
  const auto report = call.service.change([&](Reading& reading) {
    for (const auto& each : chosen) {
      config::InterfaceRequest request{{}, each.nid.net(), each.device, each.nid};
      read_tunable_options(call, reading, request);
      if (!request.tunables.empty()) reading.add_interface(request);
    }
  });
  call.add_report(report);
  if (!report || !call.has("health")) return {};
  for (const auto& each : chosen) {
    if (auto done = call.control.set_local_health(each.nid, *health); !done) return done;
  }
  return {};
}

Result<void> route_add(Call& call) {
  return run_change(call, [&](Reading& reading) -> Result<void> {
    const auto nets = config::expand_nets(call.text("net"));
    const auto gateways = config::expand_nids(call.text("gateway"));
    if (!nets || !gateways) return nets ? gateways.error() : nets.error();
    const auto hops = call.has("hop") ? config::parse_hops(call.text("hop")) : -1;
    const auto priority = call.number("priority", -1, config::max_priority, 0);
    if (!hops || !priority) return hops ? priority.error() : hops.error();
    if (call.has("health_sensitivity")) reading.diagnostics.no_effect("health_sensitivity");
    const auto rank = static_cast<std::uint32_t>(std::max<std::int64_t>(*priority, 0));
    reading.add_routes({{}, {{}, {}, *hops, rank}}, *nets, *gateways);
    const auto present = call.service.state(false).routes;
    for (const auto& request : reading.config.routes) {
      if (present.contains({request.route.net, request.route.gateway})) {
        return fail(Errc::exists, "the route to {} through {} exists already", request.route.net,
                    request.route.gateway);
      }
    }
    return {};
  });
}

Result<void> route_del(Call& call) {
  const auto read = [&](Reading& reading) -> Result<void> {
    const auto nets = config::expand_nets(call.text("net"));
    const auto gateways =
        call.has("gateway") ? config::expand_nids(call.text("gateway")) : std::vector<Nid>{};
    if (!nets || !gateways) return nets ? gateways.error() : nets.error();
    const std::set<Net> net_set{nets->begin(), nets->end()};
    const std::set<Nid> gateway_set{gateways->begin(), gateways->end()};
    for (const auto& route : call.control.routes()) {
      if (net_set.contains(route.net) &&
          (gateway_set.empty() || gateway_set.contains(route.gateway))) {
        reading.config.routes.push_back({{}, route});
      }
    }
    if (!reading.config.routes.empty()) return {};
    return fail(Errc::not_found, "there is no route to {}{}{}", call.text("net"),
                call.has("gateway") ? " through " : "", call.text("gateway"));
  };
  return run_change(call, read, ImportMode::remove);
}

Result<void> peer_add(Call& call) {
  const auto primary = config::resolve_nid(call.text("prim_nid"));
  auto nids = nids_of_option(call);
  if (!primary || !nids) return primary ? nids.error() : primary.error();
  control::PeerConfig peer{*primary, std::move(*nids), !call.has("non_mr"), call.has("lock_prim")};
  std::erase(peer.nids, *primary);
  std::size_t count = peer.nids.size() + 1;
  const auto present = call.control.peer(*primary);
  if (present && present->configured && present->primary_nid == *primary) {
    for (const auto& ni : present->nis) std::erase(peer.nids, ni.nid);
    if (call.has("non_mr") && present->multi_rail) {
      return fail(Errc::not_permitted, "peer {} is Multi-Rail; delete it first", *primary);
    }
    peer.multi_rail = present->multi_rail;
    peer.lock_primary = peer.lock_primary || present->lock_primary;
    count = present->nis.size() + peer.nids.size();
  } else if (present && !present->configured && is_gateway(call, *present)) {
    return fail(Errc::busy, "{} is a gateway; add it as a peer before its routes, or import both",
                *primary);
  }
  if (count > 1 && !peer.multi_rail) {
    return fail(Errc::not_permitted, "peer {} is not Multi-Rail, so it can have only one NID",
                *primary);
  }
  if (count > config::max_peer_nids) {
    return fail(Errc::too_large, "peer {} would have more than the limit of {} NIDs", *primary,
                config::max_peer_nids);
  }
  return call.control.add_peer(peer);
}

Result<void> peer_del(Call& call) {
  const auto primary = config::resolve_nid(call.text("prim_nid"));
  auto nids = nids_of_option(call);
  if (!primary || !nids) return primary ? nids.error() : primary.error();
  // A range that includes the primary NID takes the whole peer.
  if (std::count(nids->begin(), nids->end(), *primary) != 0) nids->clear();
  const auto present = call.control.peer(*primary);
  if (!present && is_own(call.node, *primary) && call.service.is_own_peer.exchange(false))
    return {};
  if (present && present->primary_nid == *primary && present->lock_primary && nids->empty() &&
      !call.has("force") && !is_gateway(call, *present)) {
    call.reply.warnings.push_back(
        fmt::format("{} is locked, so only its other NIDs go; --force removes it", *primary));
    for (const auto& ni : present->nis) {
      if (ni.nid != *primary) nids->push_back(ni.nid);
    }
    if (nids->empty()) return {};
  }
  return call.control.remove_peer(*primary, *nids, call.has("force"));
}

Result<void> peer_set(Call& call) {
  const auto nid = nid_or_all(call);
  const auto health = call.number("health", 0, 1000, 0);
  if (!nid || !health) return nid ? health.error() : nid.error();
  if (call.has("state")) call.reply.warnings.emplace_back("--state has no effect here");
  return call.has("health") ? call.control.set_peer_health(*nid, *health) : Result<void>{};
}

Result<void> set_setting(Call& call) {
  const auto& words = call.request.arguments;
  return run_change(call, [&](Reading& reading) -> Result<void> {
    const auto* key = config::find_setting(words[0]);
    if (key == nullptr) {
      reading.diagnostics.unknown_key({}, words[0], "set", config::setting_names(), false);
    } else if (key->name == "lnd_timeout") {
      return fail(Errc::invalid_argument,
                  "invalid key 'lnd_timeout': it follows from transaction_timeout and retry_count");
    } else {
      config::request_setting(reading, {}, *key, words[1]);
    }
    return {};
  });
}

Result<void> import_files(Call& call) {
  ImportOptions options{ImportMode::add, call.has("dry-run"), call.has("lenient")};
  if (call.has("del")) options.mode = ImportMode::remove;
  if (call.has("replace")) {
    options.mode = call.has("force") ? ImportMode::force_replace : ImportMode::replace;
  } else if (call.has("force")) {
    return fail(Errc::invalid_argument, "--force goes only with --replace");
  }
  if (call.has("show") || call.has("exec")) {
    auto environment = call.service.environment();
    environment.lenient = options.lenient;
    config::Diagnostics diagnostics;
    Reading reading{environment, diagnostics};
    config::read_files(reading, call.request.files);
    call.add_report(diagnostics.report());
    if (!diagnostics.failed())
      (call.has("show") ? show_sections : run_actions)(call, reading.config);
    return {};
  }
  const auto report = call.service.import_files(call.request.files, options);
  call.add_report(report);
  if (report && options.dry_run) call.add_changes(report);
  return {};
}

Result<void> reload_files(Call& call) {
  const auto& reload = call.service.options().reload;
  if (!reload) {
    return fail(Errc::not_supported,
                "this node was not started from files; 'import --replace FILE...' names some");
  }
  const auto report = reload(
      {call.has("force") ? ImportMode::force_replace : ImportMode::replace, call.has("dry-run")});
  call.add_report(report);
  if (report) call.add_changes(report);
  return {};
}

Result<void> without_effect(Call& call) {
  call.reply.warnings.push_back(
      fmt::format("'{}' concerns kernel LNet, and does nothing here", call.command.name));
  return {};
}

}  // namespace ulnet::admin
