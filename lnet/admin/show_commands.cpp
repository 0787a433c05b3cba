// Commands that print a part of the node.
#include <ulnet/support/format.hpp>

#include "lnet/admin/backup.hpp"
#include "lnet/admin/handlers.hpp"
#include "lnet/admin/views.hpp"
#include "lnet/config/pattern.hpp"

namespace ulnet::admin {
namespace {

Result<Detail> detail_of(const Call& call) {
  const auto level = call.number("verbose", 0, INT32_MAX, 0);
  if (!level) return level.error();
  return Detail{static_cast<int>(*level)};
}

Result<control::PeerState> peer_named(const Call& call) {
  const auto nid = config::resolve_nid(call.text("nid"));
  if (!nid) return nid.error();
  if (auto peer = call.control.peer(*nid)) return std::move(*peer);
  if (is_own(call.node, *nid)) return node_as_peer(call.control);
  return fail(Errc::not_found, "no peer has the NID {}", *nid);
}

std::vector<control::PeerState> all_peers(const Call& call) {
  auto peers = call.control.peers();
  if (!call.service.is_own_peer) return peers;
  auto own = node_as_peer(call.control);
  if (!own.nis.empty() && !call.control.peer(own.primary_nid)) peers.push_back(std::move(own));
  return peers;
}

void print_nids(Call& call, std::string_view key, const std::vector<Nid>& nids) {
  auto& list = call.reply.result[key].emplace_array();
  for (const auto& nid : nids) {
    list.emplace_back(to_string(nid));
    call.reply.text += to_string(nid) + '\n';
  }
}

}  // namespace

Result<void> net_show(Call& call) {
  const auto detail = detail_of(call);
  if (!detail) return detail.error();
  auto interfaces = call.control.interfaces();
  if (call.has("net")) {
    const auto net = Net::parse(call.text("net"));
    if (!net) return net.error();
    std::erase_if(interfaces, [&](const auto& ni) { return ni.nid.net() != *net; });
  }
  call.reply.result["net"] = nets_view(call.control, interfaces, *detail);
  return {};
}

Result<void> route_show(Call& call) {
  const auto detail = detail_of(call);
  if (!detail) return detail.error();
  const auto net = call.has("net") ? Net::parse(call.text("net")) : Net{};
  if (!net) return net.error();
  const auto gateways = config::parse_selector(call.has("gateway") ? call.text("gateway") : "*");
  if (!gateways) return gateways.error();
  // As in lnetctl, -1 filters nothing.
  const auto hops = call.number("hop", -1, 255, -1);
  const auto priority = call.number("priority", -1, config::max_priority, -1);
  if (!hops || !priority) return hops ? priority.error() : hops.error();
  auto& list = call.reply.result["route"].emplace_array();
  for (const auto& route : call.control.routes()) {
    if ((*net == Net{} || route.net == *net) && gateways->matches(route.gateway) &&
        (*hops == -1 || route.hops == *hops) && (*priority == -1 || route.priority == *priority)) {
      list.push_back(route_view(route, *detail));
    }
  }
  return {};
}

Result<void> routing_show(Call& call) {
  call.reply.result["routing"].emplace_array();
  add_routing_view(call.reply.result, call.service, {});
  return {};
}

Result<void> peer_show(Call& call) {
  const auto detail = detail_of(call);
  if (!detail) return detail.error();
  json::array list;
  if (call.has("nid")) {
    const auto peer = peer_named(call);
    if (!peer) return peer.error();
    list.push_back(peer_view(*peer, *detail));
  } else {
    for (const auto& peer : all_peers(call)) list.push_back(peer_view(peer, *detail));
  }
  call.reply.result["peer"] = std::move(list);
  return {};
}

Result<void> peer_list(Call& call) {
  auto& list = call.reply.result["peer list"].emplace_array();
  for (const auto& peer : all_peers(call)) {
    list.emplace_back(json::object_kind).as_object()["nid"] = to_string(peer.primary_nid);
  }
  return {};
}

Result<void> global_show(Call& call) {
  call.reply.result["global"] = global_view(call.control.settings(), {});
  return {};
}

Result<void> stats_show(Call& call) {
  call.reply.result["statistics"] = statistics_view(call.node.statistics().counters);
  return {};
}

Result<void> stats_reset(Call& call) {
  call.control.reset_statistics();
  return {};
}

Result<void> export_all(Call& call) {
  const bool for_lnetctl = call.has("lnetctl");
  if (!call.has("backup") && !call.has("defaults") && !for_lnetctl) {
    call.reply.result = export_view(call.service);
    return {};
  }
  auto backup = backup_view(call.service, {for_lnetctl, call.has("defaults")});
  call.reply.result = std::move(backup.tree);
  if (backup.beyond_lnetctl.empty() || call.has("ulnet")) return {};
  const std::string names = fmt::format("{}", fmt::join(backup.beyond_lnetctl, ", "));
  call.reply.warnings.push_back(for_lnetctl ? "left out, since lnetctl would refuse them: " + names
                                            : "kept, though lnetctl would refuse them: " + names +
                                                  "; --lnetctl leaves them out");
  return {};
}

Result<void> list_nids(Call& call) {
  auto nids = call.node.nids();
  if (nids.empty()) return network_is_down();
  for (const auto& word : call.request.arguments) {
    if (word != "all")
      return fail(Errc::invalid_argument, "invalid value '{}': expected all", word);
    nids.insert(nids.begin(), Nid::loopback());
  }
  print_nids(call, "nids", nids);
  return {};
}

Result<void> debug_recovery(Call& call) {
  const auto add_queue = [&](std::string_view title, const std::vector<Nid>& nids) {
    if (nids.empty()) {
      call.reply.result[title].emplace_array();
      return;
    }
    auto& queue = call.reply.result[title].emplace_object();
    for (const auto& nid : nids) queue[fmt::format("nid-{}", queue.size())] = to_string(nid);
  };
  std::vector<Nid> local, remote;
  for (const auto& ni : call.control.interfaces()) {
    if (ni.health < 1000 && ni.nid.net().type != NetType::lo) local.push_back(ni.nid);
  }
  for (const auto& peer : call.control.peers()) {
    for (const auto& ni : peer.nis) {
      if (ni.health < 1000) remote.push_back(ni.nid);
    }
  }
  if (call.has("local") || !call.has("peer")) add_queue("Local NI recovery", local);
  if (call.has("peer") || !call.has("local")) add_queue("Peer NI recovery", remote);
  return {};
}

Result<void> debug_peer(Call& call) {
  const auto peer = peer_named(call);
  if (!peer) return peer.error();
  call.reply.result["peer"].emplace_array().push_back(peer_view(*peer, {4, true}));
  return {};
}

Result<void> debug_nidlist(Call& call) {
  const auto& words = call.request.arguments;
  const auto selector = config::parse_selector(words[0]);
  if (words.size() == 1) {
    const auto nids = config::expand_nids(words[0]);
    if (!nids && !selector) return nids.error();
    if (nids) {
      print_nids(call, "nids", *nids);
      return {};
    }
    // A mask or a wildcard is only checked.
    call.reply.result["nidlist"] = selector->text;
    call.reply.text = selector->text + '\n';
    return {};
  }
  const auto nid = config::resolve_nid(words[1]);
  if (!selector || !nid) return selector ? nid.error() : selector.error();
  if (!selector->matches(*nid)) return fail(Errc::not_found, "{} is not in {}", *nid, words[0]);
  print_nids(call, "nids", {*nid});
  return {};
}

}  // namespace ulnet::admin
