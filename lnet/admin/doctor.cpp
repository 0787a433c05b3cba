// Walks from the local interface to a peer, and stops at the first thing that is wrong.
#include <algorithm>
#include <set>

#include <ulnet/support/format.hpp>

#include "lnet/admin/handlers.hpp"
#include "lnet/admin/host_checks.hpp"
#include "lnet/admin/path_checks.hpp"
#include "lnet/admin/service.hpp"
#include "lnet/config/apply.hpp"
#include "lnet/config/pattern.hpp"

namespace ulnet::admin {
namespace {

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
    if (!take({check_descriptors()})) return false;
    if (interfaces_.empty()) return wrong("interface", network_is_down());
    for (const auto& ni : interfaces_) {
      if (!check_interface(ni)) return false;
    }
    if (const auto crossing =
            crossed_rails(host_, config::state_of(call_.node, false).interfaces)) {
      return wrong("interface", {Errc::invalid_argument, *crossing});
    }
    for (const auto& route : call_.control.routes()) {
      if (!may_use(route.gateway)) return false;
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
    if (!check_gateways() || !check_avoided_routes()) return false;
    return call_.control.settings().routing == 0 || (check_router_pools() && check_drops());
  }

  bool examine_path(const Nid& target) {
    // With no descriptor left, every other check would find some fault of its own.
    if (const auto descriptors = check_descriptors(); descriptors.status != Errc::ok) {
      return take({descriptors});
    }
    if (interfaces_.empty()) return wrong("interface", network_is_down());
    if (local_ni_for(target) != nullptr) {
      return check_fault_rules(target) && reach(target) && check_peer(target);
    }
    return reach_through_gateways(target) && check_peer(target) && check_spare_routes(target);
  }

 private:
  bool step(std::string_view check, bool ok, const std::string& text) {
    steps_.push_back(json::object{{"check", check}, {"ok", ok}, {"detail", text}});
    call_.reply.text += fmt::format("{:<5} {:<12} {}\n", ok ? "ok" : "FAIL", check, text);
    return ok;
  }
  bool fine(std::string_view check, const std::string& text) { return step(check, true, text); }
  bool wrong(std::string_view check, Error cause) {
    if (const auto other = working_rail(std::exchange(unanswered_, {}))) {
      cause.detail += fmt::format("; only this rail is down, and the node answers at {}", *other);
    }
    call_.add_failure(cause);
    return step(check, false, cause.detail);
  }
  bool take(const std::vector<lnd::Finding>& findings) {
    return std::all_of(findings.begin(), findings.end(), [&](const lnd::Finding& each) {
      return each.status == Errc::ok ? fine(each.check, each.text)
                                     : wrong(each.check, {each.status, each.text});
    });
  }

  // Another NID at which the node answers, if this one does not.
  std::optional<Nid> working_rail(const Nid& silent) const {
    if (silent.is_any()) return std::nullopt;
    const auto rails = ping_rails(call_.node, {silent}, timeout_);
    for (const auto& rail : rails) {
      if (rail.answer) return rail.nid == silent ? std::nullopt : std::optional{rail.nid};
    }
    if (!rails.empty() || local_ni_for(silent) != nullptr) return std::nullopt;
    // The last router may know rails of the peer that this node has never heard of.
    const auto answer =
        call_.control.probe({.target = {silent}, .timeout = timeout_, .any_rail = true});
    for (const auto& ni : answer ? answer->reply.interfaces : PingReply{}.interfaces) {
      if (ni.nid != silent && ni.up && ni.nid.net() == silent.net()) return ni.nid;
    }
    return std::nullopt;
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
      if (!ni.link_down)
        return fine("interface", fmt::format("{} is up", ni.nid)) && ask_driver(ni);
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
    return ask_driver(ni);
  }

  bool ask_driver(const control::LocalNiState& ni) {
    for (const auto& reported : call_.node.statistics().interfaces) {
      if (reported.nid != ni.nid) continue;
      return take(call_.control.driver(ni.nid.net().type)->examine(reported));
    }
    return true;
  }

  bool may_use(const Nid& gateway) {
    const auto* ni = local_ni_for(gateway);
    if (ni == nullptr) return true;
    const auto driver = call_.control.driver(gateway.net().type);
    const auto tunables = lnd::Tunables::resolve(lnd::tunables_of(*driver), ni->tunables);
    return !tunables || take(driver->examine_gateway(ni->nid, *tunables, gateway));
  }

  bool check_drops() {
    const auto count = [&] { return call_.node.statistics().counters["drop_count"]; };
    const auto before = count();
    call_.service.pause(std::chrono::seconds{1});
    if (const auto now = count(); now > before) {
      return wrong("router", fail(Errc::unreachable,
                                  "this router is dropping messages, {} in the last second; its "
                                  "log names them, with the cause",
                                  now - before));
    }
    return fine("router", fmt::format("nothing was dropped in the last second{}",
                                      before == 0 ? ""
                                                  : fmt::format(", but {} messages earlier; the "
                                                                "log says why",
                                                                before)));
  }

  bool check_router_pools() {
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

  bool reach_through_gateways(const Nid& target) {
    auto routes = call_.control.routes();
    std::erase_if(routes, [&](const auto& route) { return route.net != target.net(); });
    if (routes.empty()) return no_way_to(target);
    if (!has_route_to(target.net())) return explain_gateway(routes[0]) && route_is_down(routes[0]);
    if (!check_fault_rules(target)) return false;
    // One bad gateway among several loses a share of the messages.
    for (const auto& route : routes) {
      if (!route.up) continue;
      if (!explain_gateway(route)) return false;
      const control::Probe path{.target = {target},
                                .timeout = timeout_,
                                .source = local_ni_for(route.gateway)->nid,
                                .gateway = route.gateway};
      const auto forwarding = check_forwarding(call_.control, path);
      if (!forwarding) return nothing_comes_back(path, routes);
      if (!take({*forwarding}) || !take(check_bulk(call_.control, path, {}))) return false;
    }
    const auto reply = ping(target);
    return reply || wrong("ping", reply.error());
  }

  // The target has answered through the routes that are up.
  bool check_spare_routes(const Nid& target) {
    for (const auto& route : call_.control.routes()) {
      if (route.net != target.net() || route.up) continue;
      return wrong("route", fail(Errc::unreachable,
                                 "{0} answers through another gateway, but the route through {1} "
                                 "is down ({2}); run 'doctor {1}'",
                                 target, route.gateway, route.why_down));
    }
    return true;
  }

  // A route stays up for up to two minutes after its gateway has gone silent.
  bool check_gateways() {
    constexpr std::size_t pings_at_once = 64;
    std::map<Nid, control::RouteState> routes;
    for (const auto& route : call_.control.routes()) routes.emplace(route.gateway, route);
    for (auto next = routes.begin(); next != routes.end();) {
      std::vector<control::Probe> pings;
      for (; next != routes.end() && pings.size() < pings_at_once; ++next) {
        pings.push_back({.target = {next->first}, .timeout = timeout_});
      }
      const auto answers = probe_all(call_.control, pings);
      for (std::size_t i = 0; i < pings.size(); ++i) {
        if (!answers[i] && !explain_gateway(routes.at(pings[i].target.nid))) return false;
      }
    }
    return routes.empty() || fine("ping", "each gateway answers");
  }

  // A route that has failed its trial for one destination ranks last for the whole net, so a trace
  // to any peer there shows it.
  bool check_avoided_routes() {
    std::set<Net> nets;
    for (const auto& route : call_.control.routes()) nets.insert(route.net);
    if (nets.empty()) return true;
    for (const auto& peer : call_.control.peers()) {
      for (const auto& ni : peer.nis) {
        if (nets.erase(ni.nid.net()) != 0 && !check_ways_to(ni.nid)) return false;
      }
    }
    return true;
  }

  bool check_ways_to(const Nid& target) {
    const auto paths = call_.control.trace(target);
    if (!paths) return true;
    for (const auto& path : *paths) {
      if (path.why.find("beyond the gateway") == path.why.npos) continue;
      return wrong("router", fail(Errc::unreachable,
                                  "this node avoids the route to {} through {}, because {}; the "
                                  "log names the NID that does not answer, so run 'doctor' on that",
                                  path.destination.net(), path.next_hop, path.why));
    }
    return true;
  }

  bool nothing_comes_back(const control::Probe& path,
                          const std::vector<control::RouteState>& routes) {
    const Nid& target = path.target.nid;
    for (const auto& other : routes) {
      if (!other.up || other.gateway == path.gateway ||
          !call_.control.probe(
              {.target = {target}, .timeout = timeout_, .gateway = other.gateway})) {
        continue;
      }
      return wrong("router", fail(Errc::unreachable,
                                  "{0} answers through gateway {1}, but not through {2}: that "
                                  "router is dropping the messages, or {0} has no return route "
                                  "through it; run 'doctor {0}' on the router",
                                  target, other.gateway, path.gateway));
    }
    if (const auto other = working_rail(target)) {
      return wrong("rail", fail(Errc::unreachable,
                                "the rail of {} is down, but the node is up, and answers at {}",
                                target, *other));
    }
    const auto last = call_.control.probe(path);
    if (!last && last.code() != Errc::timed_out) {
      return wrong("route", fail(last.code(),
                                 "gateway {0} is well, but nothing comes back from {1}, which the "
                                 "gateway cannot reach; run 'doctor {1}' there",
                                 path.gateway, target));
    }
    return wrong("route",
                 fail(Errc::timed_out,
                      "gateway {0} is well, but nothing comes back from {1}: run 'doctor "
                      "{1}' on the gateway; if that passes, {1} lacks a return route to {2}, or "
                      "refuses the gateway, which 'doctor' there will show",
                      path.gateway, target, path.source.net()));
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
    if (!may_use(route.gateway) || !reach(route.gateway)) return false;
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
    unanswered_ = target;
    if (!check_interface(*ni)) return false;
    if (config::has_ip_addresses(target.net().type) && ni->nid.is_large() == target.is_large()) {
      if (const auto way = ip_route_to(target, ni->nid); !way) return wrong("route", way.error());
    }
    const auto reply = ping(target);
    if (reply) {
      unanswered_ = {};
      return fine("ping", fmt::format("{}{} answers", role_, target)) && check_bulk_to(target);
    }
    const auto driver = call_.control.driver(target.net().type);
    const auto tunables = lnd::Tunables::resolve(lnd::tunables_of(*driver), ni->tunables);
    if (tunables &&
        !take(driver->examine_peer(ni->nid, *tunables,
                                   {target, std::string{role_}, reply.code(), timeout_}))) {
      return false;
    }
    const std::string cause = cause_of(reply.error());
    if (reply.code() == Errc::timed_out && !check_credits(target)) return false;
    const bool depth = cause.find("queue depth") != cause.npos;
    return wrong(depth                               ? "queue depth"
                 : target.net().type == NetType::tcp ? "handshake"
                                                     : "connect",
                 fail(reply.code(), "{}{} does not answer a ping: {}", role_, target, cause));
  }

  // From each local interface that reaches the neighbour, since messages are spread over them.
  bool check_bulk_to(const Nid& target) {
    for (const auto& ni : interfaces_) {
      if (ni.nid.net() != target.net() || ni.link_down) continue;
      const control::Probe path{.target = {target}, .timeout = timeout_, .source = ni.nid};
      const auto* device = device_of(ni);
      if (!call_.control.probe(path)) continue;
      if (!take(check_bulk(call_.control, path, device != nullptr ? device->name : "")))
        return false;
    }
    return true;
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
    const bool is_router = answer_.router;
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
      if (ni.nid == target || !(is_near || has_route_to(ni.nid.net()))) continue;
      // A router also says so of a net on which nobody uses it.
      if (!ni.up && !is_router) {
        return wrong("rail", fail(Errc::network_down,
                                  "{} works, but the peer says that its rail {} is down; run "
                                  "'doctor' there",
                                  target, ni.nid));
      }
      if (!ni.up) continue;
      if (ping(ni.nid)) {
        if (answer_.primary_nid == primary) {
          if (is_near ? check_bulk_to(ni.nid) : reach_through_gateways(ni.nid)) continue;
          return false;
        }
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
  Nid unanswered_;  // The neighbour that is being examined, until it answers.
};

}  // namespace

Result<void> doctor(Call& call) {
  const auto& words = call.request.arguments;
  const auto seconds = call.number("timeout", 1, 60, 2);
  const auto target = words.empty() ? Nid{} : config::resolve_nid(words[0]);
  if (!seconds || !target) return seconds ? target.error() : seconds.error();
  Doctor doctor{call, std::chrono::seconds{*seconds}};
  const bool whole_node = target->is_any() || is_own(call.node, *target);
  if (whole_node ? doctor.examine_node() : doctor.examine_path(*target)) {
    call.reply.text += "Nothing wrong was found.\n";
  }
  return {};
}

}  // namespace ulnet::admin
