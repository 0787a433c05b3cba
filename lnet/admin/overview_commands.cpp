// Views for people: tables, live rates and a drawing.
#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cmath>
#include <set>

#include <ulnet/support/format.hpp>

#include "lnet/admin/handlers.hpp"
#include "lnet/admin/metrics.hpp"
#include "lnet/admin/table.hpp"
#include "lnet/admin/views.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::admin {
namespace {

constexpr std::size_t busiest_peers_shown = 15;
constexpr std::size_t peers_drawn_per_net = 20;

std::string_view up_or_down(bool up) { return up ? "up" : "down"; }

json::array ni_rows(const control::Control& control) {
  json::array rows;
  for (const auto& ni : control.interfaces()) {
    rows.push_back(json::object{{"nid", to_string(ni.nid)},
                                {"status", up_or_down(ni.up && !ni.link_down)},
                                {"health", ni.health},
                                {"max", ni.credits.max},
                                {"tx", ni.credits.available},
                                {"min", ni.credits.min}});
  }
  return rows;
}

json::array peer_rows(const control::Control& control) {
  json::array rows;
  for (const auto& peer : control.peers()) {
    for (const auto& ni : peer.nis) {
      rows.push_back(json::object{{"nid", to_string(ni.nid)},
                                  {"state", ni.liveness_tracked ? up_or_down(ni.up) : "NA"},
                                  {"health", ni.health},
                                  {"max", ni.credits.max},
                                  {"rtr", ni.router_credits.available},
                                  {"rtr_min", ni.router_credits.min},
                                  {"tx", ni.credits.available},
                                  {"tx_min", ni.credits.min},
                                  {"queue", ni.queued_bytes}});
    }
  }
  return rows;
}

json::array route_rows(const control::Control& control) {
  json::array rows;
  for (const auto& route : control.routes()) rows.push_back(route_view(route, {1}));
  return rows;
}

json::array router_rows(const control::Control& control) {
  std::map<Nid, std::pair<int, int>> counts;
  for (const auto& route : control.routes()) {
    ++(route.up ? counts[route.gateway].first : counts[route.gateway].second);
  }
  json::array rows;
  for (const auto& [gateway, count] : counts) {
    rows.push_back(json::object{
        {"router", to_string(gateway)}, {"routes_up", count.first}, {"routes_down", count.second}});
  }
  return rows;
}

json::array buffer_rows(const control::Control& control) {
  json::array rows;
  if (control.settings().routing == 0) return rows;
  for (const auto& pool : control.router_pools()) {
    rows.push_back(json::object{{"pages", pool.buffer_bytes / 4096},
                                {"count", pool.credits.max},
                                {"credits", pool.credits.available},
                                {"min", pool.credits.min}});
  }
  return rows;
}

// The node at one moment.
struct Sample {
  explicit Sample(const Call& call) : statistics(call.node.statistics()) {
    for (const auto& ni : call.control.interfaces()) local.emplace(ni.nid, ni);
    for (const auto& peer : call.control.peers()) {
      for (const auto& ni : peer.nis) peers.emplace(ni.nid, ni);
    }
  }

  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  Statistics statistics;
  std::map<Nid, control::NiState> local, peers;
};

class Rates {
 public:
  Rates(Sample before, Sample after)
      : before_(std::move(before)),
        after_(std::move(after)),
        seconds_(std::chrono::duration<double>{after_.time - before_.time}.count()) {}

  json::array node_rows() const {
    json::array rows;
    for (const std::string action : {"send", "recv", "route", "drop"}) {
      const auto of = [&](const std::string& name) {
        return rate(counter(before_.statistics.counters, name),
                    counter(after_.statistics.counters, name));
      };
      rows.push_back(json::object{{"action", action},
                                  {"messages/s", of(action + "_count")},
                                  {"bytes/s", of(action + "_length")}});
    }
    return rows;
  }

  json::array interface_rows() const {
    json::array rows;
    for (const auto& interface : after_.statistics.interfaces) {
      const auto ni = after_.local.find(interface.nid);
      if (ni == after_.local.end() || interface.nid == Nid::loopback()) continue;
      auto row = ni_row(before_.local, ni->second);
      row["send paths"] = send_paths(interface);
      rows.push_back(std::move(row));
    }
    return rows;
  }

  // The sick ones first, then the busiest.
  json::array busiest_peer_rows() const {
    std::vector<std::tuple<int, std::int64_t, const control::NiState*>> ranked;
    for (const auto& [nid, ni] : after_.peers) {
      const auto old = earlier(before_.peers, nid);
      const std::int64_t load =
          rate(total(old.sent) + total(old.received), total(ni.sent) + total(ni.received));
      if (load > 0 || ni.health < 1000) ranked.emplace_back(ni.health, -load, &ni);
    }
    std::sort(ranked.begin(), ranked.end());
    ranked.resize(std::min(ranked.size(), busiest_peers_shown));
    json::array rows;
    for (const auto& entry : ranked) rows.push_back(ni_row(before_.peers, *std::get<2>(entry)));
    return rows;
  }

 private:
  // Counters go back on 'stats reset'.
  std::uint64_t rate(std::uint64_t old, std::uint64_t now) const {
    return std::llround((now >= old ? now - old : now) / seconds_);
  }

  static control::NiState earlier(const std::map<Nid, control::NiState>& nis, const Nid& nid) {
    const auto found = nis.find(nid);
    return found == nis.end() ? control::NiState{} : found->second;
  }

  json::object ni_row(const std::map<Nid, control::NiState>& old_nis,
                      const control::NiState& ni) const {
    const auto old = earlier(old_nis, ni.nid);
    return {{"nid", to_string(ni.nid)},
            {"state", up_or_down(ni.up)},
            {"health", ni.health},
            {"send/s", rate(total(old.sent), total(ni.sent))},
            {"recv/s", rate(total(old.received), total(ni.received))},
            {"drop/s", rate(total(old.dropped), total(ni.dropped))},
            {"credits", ni.credits.available},
            {"min", ni.credits.min}};
  }

  // Drivers count each way of sending under a name that starts with "sends_".
  std::string send_paths(const InterfaceStatistics& now) const {
    constexpr std::string_view prefix = "sends_";
    std::vector<std::string> paths;
    if (now.properties.contains("engine")) paths.push_back(now.properties.at("engine"));
    for (const auto& old : before_.statistics.interfaces) {
      for (const auto& [name, value] : now.counters) {
        if (old.nid != now.nid || !name.starts_with(prefix)) continue;
        const auto sends = rate(counter(old.counters, name), value);
        if (sends > 0) paths.push_back(fmt::format("{} {}/s", name.substr(prefix.size()), sends));
      }
    }
    return paths.empty() ? "-" : fmt::format("{}", fmt::join(paths, ", "));
  }

  Sample before_, after_;
  double seconds_;
};

// What is attached to one net.
struct NetMembers {
  std::vector<std::string> local, gateways, peers;
};

std::map<Net, NetMembers> members_by_net(const control::Control& control) {
  std::map<Net, NetMembers> nets;
  for (const auto& ni : control.interfaces()) {
    if (ni.nid == Nid::loopback()) continue;
    nets[ni.nid.net()].local.push_back(fmt::format("{} on {}{}", ni.nid, ni.config.device,
                                                   ni.up && !ni.link_down ? "" : " (down)"));
  }
  for (const auto& route : control.routes()) {
    nets[route.net].gateways.push_back(
        fmt::format("{}{}", route.gateway, route.up ? "" : " (down)"));
  }
  for (const auto& peer : control.peers()) {
    for (const auto& ni : peer.nis) {
      std::string text = to_string(ni.nid);
      if (ni.nid != peer.primary_nid) text += fmt::format(" of {}", peer.primary_nid);
      if (ni.health < 1000) text += fmt::format(" (health {})", ni.health);
      nets[ni.nid.net()].peers.push_back(std::move(text));
    }
  }
  return nets;
}

std::string draw_net(Net net, const NetMembers& members) {
  std::vector<std::string> lines;
  for (const auto& text : members.local) lines.push_back("this node " + text);
  for (const auto& text : members.gateways) lines.push_back("through " + text);
  const std::size_t drawn = std::min(members.peers.size(), peers_drawn_per_net);
  for (std::size_t i = 0; i < drawn; ++i) lines.push_back("peer " + members.peers[i]);
  if (drawn < members.peers.size()) {
    lines.push_back(fmt::format("and {} more peers", members.peers.size() - drawn));
  }
  std::string text = fmt::format("{} ({})\n", net,
                                 !members.local.empty()      ? "local"
                                 : !members.gateways.empty() ? "routed"
                                                             : "out of reach");
  for (const auto& line : lines) text += (&line == &lines.back() ? "`-- " : "|-- ") + line + '\n';
  return text;
}

std::string draw_for_graphviz(const control::Control& control) {
  const auto quoted = [](const std::string& text) { return json::serialize(json::string{text}); };
  std::set<std::string> statements;
  const auto connect = [&](const std::string& host, Net net, const std::string& label, bool up) {
    statements.insert(fmt::format("  \"{}\" [shape=ellipse, style=filled];\n", net));
    statements.insert(fmt::format("  {} -- \"{}\" [label={}{}];\n", quoted(host), net,
                                  quoted(label), up ? "" : ", color=red, style=dashed"));
  };
  for (const auto& ni : control.interfaces()) {
    if (ni.nid == Nid::loopback()) continue;
    connect("this node", ni.nid.net(), ni.config.device, ni.up && !ni.link_down);
  }
  std::map<Nid, Nid> primaries;
  for (const auto& peer : control.peers()) {
    for (const auto& ni : peer.nis) {
      primaries[ni.nid] = peer.primary_nid;
      connect(to_string(peer.primary_nid), ni.nid.net(), config::address_of(ni.nid),
              ni.health == 1000);
    }
  }
  for (const auto& route : control.routes()) {
    const auto router = to_string(primaries.emplace(route.gateway, route.gateway).first->second);
    statements.insert(fmt::format("  {} [shape=diamond];\n", quoted(router)));
    connect(router, route.net, "route", route.up);
  }
  return fmt::format("graph lnet {{\n  node [shape=box];\n{}}}\n", fmt::join(statements, ""));
}

}  // namespace

Result<void> table(Call& call) {
  const std::string& name = call.request.arguments[0];
  if (name == "stats") {
    const auto counters = call.node.statistics().counters;
    std::vector<std::uint64_t> numbers;
    for (const auto* key :
         {"msgs_alloc", "msgs_max", "errors", "send_count", "recv_count", "route_count",
          "drop_count", "send_length", "recv_length", "route_length", "drop_length"}) {
      numbers.push_back(counter(counters, key));
    }
    call.reply.result[name] = json::array(numbers.begin(), numbers.end());
    call.reply.text = fmt::format("{}\n", fmt::join(numbers, " "));
    return {};
  }
  for (const auto& [known, rows_of] : {std::pair{"nis", &ni_rows},
                                       {"peers", &peer_rows},
                                       {"routes", &route_rows},
                                       {"routers", &router_rows},
                                       {"buffers", &buffer_rows}}) {
    if (name != known) continue;
    call.reply.text = as_table((call.reply.result[name] = rows_of(call.control)).as_array());
    return {};
  }
  return fail(Errc::invalid_argument,
              "invalid value '{}': expected nis, peers, routes, routers, buffers or stats", name);
}

Result<void> conn_list(Call& call) {
  std::set<Net> local;
  for (const auto& nid : call.node.nids()) local.insert(nid.net());
  auto& rows = call.reply.result["conn_list"].emplace_array();
  for (const auto& peer : call.control.peers()) {
    for (const auto& ni : peer.nis) {
      if (!local.contains(ni.nid.net()) || total(ni.received) == 0) continue;
      rows.push_back(json::object{{"peer", to_string(ProcessId{ni.nid})},
                                  {"health", ni.health},
                                  {"sent", total(ni.sent)},
                                  {"received", total(ni.received)},
                                  {"queue", ni.queued_bytes}});
    }
  }
  call.reply.text = as_table(rows);
  return {};
}

Result<void> top(Call& call) {
  const auto seconds = call.number("delay", 1, 60, 1);
  if (!seconds) return seconds.error();
  Sample before{call};
  call.service.pause(std::chrono::seconds{*seconds});
  const Rates rates{std::move(before), Sample{call}};
  auto& result = call.reply.result;
  result["node"] = rates.node_rows();
  result["interfaces"] = rates.interface_rows();
  result["peers"] = rates.busiest_peer_rows();
  for (const auto& section : result) {
    const std::string rows = as_table(section.value().as_array());
    call.reply.text +=
        rows.empty() ? "" : fmt::format("[{}]\n{}\n", std::string{section.key()}, rows);
  }
  return {};
}

Result<void> graph(Call& call) {
  auto& list = call.reply.result["graph"].emplace_array();
  const auto array_of = [](const auto& texts) { return json::array(texts.begin(), texts.end()); };
  for (const auto& [net, members] : members_by_net(call.control)) {
    list.push_back(json::object{{"net", to_string(net)},
                                {"local", array_of(members.local)},
                                {"gateways", array_of(members.gateways)},
                                {"peers", array_of(members.peers)}});
    call.reply.text += draw_net(net, members);
  }
  if (call.has("dot")) call.reply.text = draw_for_graphviz(call.control);
  return {};
}

Result<void> metrics_show(Call& call) {
  call.reply.text = prometheus_metrics(call.node);
  call.reply.result["metrics"] = call.reply.text;
  return {};
}

}  // namespace ulnet::admin
