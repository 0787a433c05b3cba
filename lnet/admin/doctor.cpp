// Walks from the local interface to a peer, and stops at the first thing that is wrong.
#include <fmt/chrono.h>

#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/admin/handlers.hpp"
#include "lnet/admin/host_checks.hpp"
#include "lnet/admin/probe.hpp"
#include "lnet/admin/service.hpp"
#include "lnet/config/apply.hpp"
#include "lnet/config/pattern.hpp"

namespace ulnet::admin {
namespace {

// The receive buffers and staging memory of a few RDMA connections.
constexpr std::uint64_t least_locked_bytes = 64 << 20;
constexpr std::uint16_t net_numbers_tried = 16;
constexpr std::size_t gateways_tried = 4;

// Each check returns whether to go on.
class Doctor {
 public:
  Doctor(Call& call, Duration timeout)
      : call_(call),
        timeout_(timeout),
        interfaces_(call.control.interfaces()),
        steps_(call.reply.result["doctor"].emplace_array()) {
    std::erase_if(interfaces_, [](const auto& ni) { return ni.nid.net().type == NetType::lo; });
  }

  bool examine_node() {
    if (interfaces_.empty()) return wrong("interface", network_is_down());
    for (const auto& ni : interfaces_) {
      if (!check_interface(ni) || !check_locked_memory(ni)) return false;
    }
    if (const auto crossing =
            crossed_rails(host_, config::state_of(call_.node, false).interfaces)) {
      return wrong("interface", {Errc::invalid_argument, *crossing});
    }
    for (const auto& route : call_.control.routes()) {
      if (!route.up) return explain_gateway(route) && route_is_down(route);
    }
    fine("route", "no route is down");
    if (const auto conflicts = call_.control.address_conflicts(); !conflicts.empty()) {
      return address_conflict(conflicts.front());
    }
    if (!call_.control.fault_rules().empty()) {
      return wrong("fault rules", fail(Errc::cancelled,
                                       "fault rules drop or delay messages; "
                                       "'fault drop show' and 'fault delay show' list them"));
    }
    return check_router_pools();
  }

  bool examine_path(const Nid& target) {
    if (interfaces_.empty()) return wrong("interface", network_is_down());
    if (local_ni_for(target) != nullptr) {
      return check_fault_rules(target) && reach(target) && check_peer(target);
    }
    auto routes = call_.control.routes();
    std::erase_if(routes, [&](const auto& route) { return route.net != target.net(); });
    if (routes.empty()) return no_way_to(target);
    std::stable_partition(routes.begin(), routes.end(), [](const auto& route) { return route.up; });
    // One bad gateway among several loses a share of the messages.
    for (std::size_t i = 0; i < routes.size() && i < gateways_tried; ++i) {
      if ((i == 0 || routes[i].up) && !explain_gateway(routes[i])) return false;
    }
    if (!routes[0].up) return route_is_down(routes[0]);
    if (!check_fault_rules(target)) return false;
    if (!ping(target)) {
      return wrong("route", fail(Errc::timed_out,
                                 "gateway {0} is well, but nothing comes back from {1}: it is "
                                 "down, or the gateway cannot reach it; run 'doctor {1}' there",
                                 routes[0].gateway, target));
    }
    fine("ping", fmt::format("{} answers through a gateway", target));
    return check_peer(target);
  }

 private:
  bool step(std::string_view check, bool ok, const std::string& text) {
    steps_.push_back(json::object{{"check", check}, {"ok", ok}, {"detail", text}});
    call_.reply.text += fmt::format("{:<5} {:<12} {}\n", ok ? "ok" : "FAIL", check, text);
    return ok;
  }
  bool fine(std::string_view check, const std::string& text) { return step(check, true, text); }
  bool wrong(std::string_view check, const Error& cause) {
    call_.add_failure(cause);
    return step(check, false, cause.detail);
  }

  bool address_conflict(const std::string& conflict) {
    return wrong("discovery",
                 fail(Errc::address_in_use,
                      "address conflict: {}; give each node addresses of its own", conflict));
  }

  Result<PingReply> ping(const Nid& target) {
    auto reply = call_.node.ping({target}, {timeout_});
    if (reply) answer_ = *reply;
    return reply;
  }

  bool has_route_to(Net net) const {
    const auto routes = call_.control.routes();
    return std::any_of(routes.begin(), routes.end(),
                       [&](const auto& route) { return route.net == net && route.up; });
  }

  // The one that is likeliest to work.
  const control::LocalNiState* local_ni_for(const Nid& target) const {
    const control::LocalNiState* best = nullptr;
    int best_rank = -1;
    for (const auto& ni : interfaces_) {
      const auto* device = device_of(ni);
      const int rank = device == nullptr ? 0
                                         : (device->shares_subnet_with(target) ? 2 : 0) +
                                               (device->has_carrier ? 1 : 0);
      if (ni.nid.net() == target.net() && rank > best_rank) {
        best = &ni;
        best_rank = rank;
      }
    }
    return best;
  }

  const config::HostInterface* device_of(const control::LocalNiState& ni) const {
    return ni.config.device.empty() ? host_.owner_of(ni.nid) : host_.find(ni.config.device);
  }

  bool check_interface(const control::LocalNiState& ni) {
    const auto* device = device_of(ni);
    const auto problem = [&](std::string_view text) {
      return wrong("interface", fail(Errc::network_down, "interface {} of {} {}", ni.config.device,
                                     ni.nid, text));
    };
    if (!config::has_ip_addresses(ni.nid.net().type)) {
      if (!ni.link_down) return fine("interface", fmt::format("{} is up", ni.nid));
      return wrong("interface",
                   fail(Errc::network_down, "the driver of {} reports the link down", ni.nid));
    }
    if (device == nullptr) return problem("is gone from this host");
    if (!device->up) return problem("is down; bring it up with 'ip link set'");
    if (!device->has_carrier) return problem("has no carrier; check the cable and the switch port");
    if (!device->has_address_of(ni.nid)) {
      return problem("no longer has that address; delete the net and add it again");
    }
    if (ni.link_down) return problem("is up, but its driver reports the link down");
    fine("interface", fmt::format("{} on {} is up", ni.nid, device->name));
    return check_certificate(ni.nid);
  }

  bool check_certificate(const Nid& nid) {
    for (const auto& each : call_.node.statistics().interfaces) {
      const auto end = each.properties.find("tls_expires");
      if (each.nid != nid || end == each.properties.end()) continue;
      const auto problem = each.properties.find("tls_problem");
      if (end->second > fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)))) {
        if (problem != each.properties.end()) {
          return wrong("certificate",
                       fail(Errc::invalid_argument, "{} keeps the certificate that it had: {}", nid,
                            problem->second));
        }
        return fine("certificate", fmt::format("that of {} lasts until {}", nid, end->second));
      }
      return wrong("certificate",
                   fail(Errc::permission_denied,
                        "the certificate of {} expired at {}; replace its tls_certificate", nid,
                        end->second));
    }
    return true;
  }

  bool check_locked_memory(const control::LocalNiState& ni) {
    if (ni.nid.net().type != NetType::o2ib) return true;
    const auto limit = locked_memory_limit_bytes();
    if (!limit || *limit >= least_locked_bytes)
      return fine("memlock", "RDMA may pin enough memory");
    return wrong("memlock", fail(Errc::no_memory,
                                 "the memlock limit is {} KiB, too little for RDMA; raise it "
                                 "(LimitMEMLOCK=infinity, or ulimit -l) or grant CAP_IPC_LOCK",
                                 *limit >> 10));
  }

  bool check_router_pools() {
    if (call_.control.settings().routing == 0) return true;
    for (const auto& pool : call_.control.router_pools()) {
      if (pool.credits.available >= 0) continue;
      return wrong(
          "queue depth",
          fail(Errc::busy, "{} messages wait for the router's {} buffers of {} bytes; set more",
               -pool.credits.available, pool.credits.max, pool.buffer_bytes));
    }
    return fine("queue depth", "no message waits for a router buffer");
  }

  bool check_fault_rules(const Nid& target) {
    const auto names = [](const control::Selector& selector, const Nid& nid) {
      return !selector || selector.matches(nid);
    };
    for (const auto& state : call_.control.fault_rules()) {
      const auto& rule = state.rule;
      for (const auto& ni : interfaces_) {
        if ((names(rule.source, target) && names(rule.destination, ni.nid)) ||
            (names(rule.source, ni.nid) && names(rule.destination, target))) {
          const auto* kind = rule.kind == control::FaultRule::Kind::drop ? "drop" : "delay";
          return wrong("fault rules",
                       fail(Errc::cancelled,
                            "a {0} rule of this node, from {1} to {2}, matches this traffic; "
                            "remove it with 'fault {0} del'",
                            kind, rule.source.text, rule.destination.text));
        }
      }
    }
    return true;
  }

  bool no_way_to(const Nid& target) {
    for (const auto& ni : interfaces_) {
      const auto* device = device_of(ni);
      if (device == nullptr || !device->shares_subnet_with(target)) continue;
      return wrong("net number",
                   fail(Errc::no_route,
                        "{} is in the subnet of {}, but this node calls that net {}, "
                        "not {}; both sides must use the same name",
                        config::address_of(target), device->name, ni.nid.net(), target.net()));
    }
    return wrong("route", fail(Errc::no_route,
                               "{0} is no local net, and there is no route to it; add one with "
                               "'route add --net {0} --gateway NID'",
                               target.net()));
  }

  bool route_is_down(const control::RouteState& route) {
    return wrong("route", fail(Errc::unreachable,
                               "the route to {} through {} was down at its last "
                               "check ({}), though the gateway answers now",
                               route.net, route.gateway, route.why_down));
  }

  bool explain_gateway(const control::RouteState& route) {
    fine("route", fmt::format("the route to {} is through gateway {}", route.net, route.gateway));
    role_ = "gateway ";
    if (!reach(route.gateway)) return false;
    if (!answer_.router) {
      return wrong("route",
                   fail(Errc::unreachable, "gateway {} does not forward; run 'set routing 1' there",
                        route.gateway));
    }
    bool listed = false, up = false;
    for (const auto& ni : answer_.interfaces) {
      listed = listed || ni.nid.net() == route.net;
      up = up || (ni.nid.net() == route.net && ni.up);
    }
    if (up || (!listed && route.hops > 1)) return true;
    if (!listed && route.hops != 1) {
      return fine("route", fmt::format("gateway {} has no interface on {}, and needs a route there",
                                       route.gateway, route.net));
    }
    return wrong("route", fail(Errc::unreachable, "gateway {} has no interface {}on {}",
                               route.gateway, listed ? "that is up " : "", route.net));
  }

  // A neighbour on a local net.
  bool reach(const Nid& target) {
    const auto* ni = local_ni_for(target);
    if (ni == nullptr) return no_way_to(target);
    if (!check_interface(*ni) || !check_locked_memory(*ni)) return false;
    if (config::has_ip_addresses(target.net().type) && ni->nid.is_large() == target.is_large()) {
      if (const auto way = ip_route_to(target, ni->nid); !way) return wrong("route", way.error());
    }
    const auto reply = ping(target);
    if (reply) return fine("ping", fmt::format("{}{} answers", role_, target));
    // A refusal by allow_nids or TLS has its reason, and a probe would only find some other fault.
    const bool probe = target.net().type == NetType::tcp && reply.code() != Errc::permission_denied;
    if (probe && !check_acceptor(*ni, target)) return false;
    const std::string cause = cause_of(reply.error());
    if (reply.code() == Errc::timed_out && !check_credits(target)) return false;
    const bool depth = cause.find("queue depth") != cause.npos;
    return wrong(depth                               ? "queue depth"
                 : target.net().type == NetType::tcp ? "handshake"
                                                     : "connect",
                 fail(reply.code(), "{}{} does not answer a ping: {}", role_, target, cause));
  }

  bool check_acceptor(const control::LocalNiState& ni, const Nid& target) {
    using enum AcceptorProbe::Answer;
    const auto port = parse_number<std::uint16_t>(ni.tunables.at("accept_port")).value_or(0);
    const std::string place = fmt::format("{}{} port {}", role_, config::address_of(target), port);
    const AcceptorProbe probe{ni.nid, target, port, timeout_};
    const auto version = probe.ask_version();
    if (!version) return explain_connect(place, version.error());
    fine("connect", place + " takes connections");
    const auto problem = [&](std::string_view text) {
      return wrong("handshake", fail(Errc::protocol_error, "{} {}", place, text));
    };
    if (*version == closed && !may_use_low_ports()) {
      return problem(
          "hangs up on us: with accept=secure it wants a source port below 1024, for "
          "which this process needs CAP_NET_BIND_SERVICE; or set accept=all there");
    }
    if (*version == closed) {
      return problem(
          "hangs up at once: it is not LNet, or a NAT on the way raises our source port "
          "above 1023");
    }
    if (*version == other_bytes) return problem("belongs to another service, not to LNet");
    if (*version == silence)
      return problem("says nothing: the node there is stuck, or is not LNet");
    const auto has = [&](const Nid& nid) {
      const auto answer = probe.ask_for(nid);
      return answer && *answer == silence;
    };
    if (has(target)) return fine("net number", fmt::format("LNet there has the NID {}", target));
    for (std::uint16_t number = 0; number < net_numbers_tried; ++number) {
      const Nid other = config::moved_to(target, {NetType::tcp, number});
      if (other == target || !has(other)) continue;
      return wrong("net number", fail(Errc::no_route,
                                      "the node at {} is {}, not {}; both sides must use the same "
                                      "net number",
                                      place, other, target));
    }
    return wrong("net number", fail(Errc::no_route,
                                    "the node at {} has no NID {}; compare its "
                                    "net number with ours",
                                    place, target));
  }

  bool explain_connect(const std::string& place, const Error& error) {
    const std::string why =
        error.code == Errc::connection_refused
            ? "refuses connections: no LNet runs there, or it uses another accept_port"
        : error.code == Errc::timed_out
            ? "never answers a connect: a firewall drops the packets, or the way back is missing"
        : error.code == Errc::unreachable
            ? "cannot be reached: no host has that address, it is off, or a firewall rejects us"
            : "cannot be connected to: " + error.message();
    return wrong("connect", fail(error.code, "{} {}", place, why));
  }

  bool check_credits(const Nid& target) {
    const auto peer = call_.control.peer(target).value_or(control::PeerState{});
    for (const auto& ni : peer.nis) {
      if (ni.credits.available >= 0) continue;
      return wrong("queue depth",
                   fail(Errc::busy,
                        "{} messages wait for the {} peer_credits of {}; raise them on "
                        "both sides, or find what slows the peer",
                        -ni.credits.available, ni.credits.max, ni.nid));
    }
    return true;
  }

  // The target has answered, and its answer is in answer_.
  bool check_peer(const Nid& target) {
    if (!check_credits(target)) return false;
    fine("queue depth", "no message waits for credits");
    const auto listed = answer_.interfaces;
    const Nid primary = answer_.primary_nid;
    const auto peer = call_.control.peer(target);
    if (peer && peer->configured && answer_.multi_rail) {
      for (const auto& ni : peer->nis) {
        if (std::any_of(listed.begin(), listed.end(),
                        [&](const auto& each) { return each.nid == ni.nid; })) {
          continue;
        }
        return wrong("discovery", fail(Errc::not_found,
                                       "peer {} is configured here with {}, which "
                                       "it does not have; remove that NID with 'peer del'",
                                       peer->primary_nid, ni.nid));
      }
    }
    if (call_.control.settings().discovery == 0) return fine("discovery", "is off on this node");
    for (const auto& ni : answer_.multi_rail ? listed : decltype(listed){}) {
      const bool is_near = local_ni_for(ni.nid) != nullptr;
      if (ni.nid == target || !ni.up || !(is_near || has_route_to(ni.nid.net()))) continue;
      if (ping(ni.nid)) {
        if (answer_.primary_nid == primary) continue;
        return address_conflict(
            fmt::format("node {} lists {} as its own, but node {} answers there", target, ni.nid,
                        answer_.primary_nid));
      }
      if (!is_near) continue;
      return wrong("discovery", fail(Errc::unreachable,
                                     "the peer also announces {}, which does not answer, so that "
                                     "rail carries nothing; mend it, or remove it there",
                                     ni.nid));
    }
    return fine("discovery", "each NID that the peer announces on our nets answers");
  }

  Call& call_;
  const Duration timeout_;
  const config::Host host_ = config::Host::current();
  std::vector<control::LocalNiState> interfaces_;
  json::array& steps_;
  std::string_view role_;
  PingReply answer_;
};

}  // namespace

Result<void> doctor(Call& call) {
  const auto& words = call.request.arguments;
  const auto seconds = call.number("timeout", 1, 60, 2);
  const auto target = words.empty() ? Nid{} : config::resolve_nid(words[0]);
  if (!seconds || !target) return seconds ? target.error() : seconds.error();
  Doctor doctor{call, std::chrono::seconds{*seconds}};
  const bool whole_node = target->is_any() || *target == Nid::loopback();
  if (whole_node ? doctor.examine_node() : doctor.examine_path(*target)) {
    call.reply.text += "Nothing wrong was found.\n";
  }
  return {};
}

}  // namespace ulnet::admin
