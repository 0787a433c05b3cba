#include "lnet/admin/metrics.hpp"

#include <numeric>

#include <ulnet/control/control.hpp>
#include <ulnet/support/format.hpp>

#include "lnet/admin/rpc_metrics.hpp"

namespace ulnet::admin {
namespace {

void add_node_counters(Exposition& out, const Counters& counters) {
  for (const auto& [name, value] : counters) {
    const std::string stem = name.substr(0, name.rfind('_'));
    if (name == "msgs_alloc") {
      out.add("messages_in_progress", "Messages that have not ended.", {}, value);
    } else if (name == "msgs_max") {
      out.add("messages_in_progress_max", "The most messages in progress at once.", {}, value);
    } else if (name == "rst_alloc") {
      out.add("responses_awaited", "Operations that wait for an ACK or a REPLY.", {}, value);
    } else if (name == "idle_poll_ns") {
      out.add("idle_poll_seconds_total", "Time that workers polled in vain.", {}, value / 1e9);
    } else if (name.ends_with("_length")) {
      out.add("payload_bytes_total", "Payload, by what became of it.", {{"action", stem}}, value);
    } else if (counters.contains(stem + "_length")) {
      out.add("messages_total", "Messages, by what became of them.", {{"action", stem}}, value);
    } else {
      out.add("events_total", "Errors, timeouts and resends.",
              {{"event", name.ends_with("_count") ? stem : name}}, value);
    }
  }
}

void add_local_ni(Exposition& out, const control::LocalNiState& ni) {
  constexpr std::string_view types[] = {"ack", "put", "get", "reply"};
  const std::string nid = to_string(ni.nid);
  const Labels labels{{"nid", nid}};
  out.add("ni_up", "Whether a local interface is up.",
          {{"nid", nid}, {"interface", ni.config.device}}, ni.up && !ni.link_down ? 1 : 0);
  out.add("ni_health", "The health of a local interface, 0 to 1000.", labels, ni.health);
  out.add("ni_credits", "Free send credits; negative while messages wait.", labels,
          ni.credits.available);
  out.add("ni_credits_min", "The fewest free send credits so far.", labels, ni.credits.min);
  for (const auto& [action, counts] :
       {std::pair{"send", &ni.sent}, {"recv", &ni.received}, {"drop", &ni.dropped}}) {
    for (std::size_t type = 0; type < counts->size(); ++type) {
      out.add("ni_messages_total", "Messages of a local interface.",
              {{"nid", nid}, {"action", action}, {"message", std::string{types[type]}}},
              (*counts)[type]);
    }
  }
}

void add_peers(Exposition& out, const std::vector<control::PeerState>& peers) {
  out.add("peers", "Known peers.", {}, peers.size());
  for (const auto& peer : peers) {
    for (const auto& ni : peer.nis) {
      // A series for each of many thousand peers would swamp a server; the well ones are left out.
      if (!ni.liveness_tracked && ni.health == 1000 && ni.credits.min >= 0) continue;
      const Labels labels{{"nid", to_string(ni.nid)}};
      out.add("peer_ni_health", "The health of a peer's interface, 0 to 1000.", labels, ni.health);
      out.add("peer_ni_credits_min", "The fewest free credits towards it so far.", labels,
              ni.credits.min);
    }
  }
}

void add_routing(Exposition& out, const control::Control& control) {
  for (const auto& route : control.routes()) {
    out.add("route_up", "Whether a route is alive.",
            {{"net", to_string(route.net)}, {"gateway", to_string(route.gateway)}},
            route.up ? 1 : 0);
  }
  const auto routing = control.settings().routing;
  out.add("routing_enabled", "Whether the node forwards.", {}, routing);
  if (routing == 0) return;
  constexpr const char* names[] = {"tiny", "small", "large"};
  const auto pools = control.router_pools();
  for (std::size_t i = 0; i < pools.size(); ++i) {
    const Labels labels{{"pool", names[i]}};
    out.add("router_buffers_free", "Free router buffers; negative while messages wait.", labels,
            pools[i].credits.available);
    out.add("router_buffers_free_min", "The fewest free router buffers so far.", labels,
            pools[i].credits.min);
  }
}

void add_latency(Exposition& out, const std::string& operation,
                 const control::LatencyHistogram& histogram) {
  out.add_histogram("operation_duration_seconds", "From a PUT to its ACK, or a GET to its REPLY.",
                    {{"operation", operation}}, histogram.buckets, histogram.sum);
}

}  // namespace

std::string prometheus_metrics(Node& node) {
  const auto& control = control::Control::of(node);
  const auto statistics = node.statistics();
  Exposition out;
  add_node_counters(out, statistics.counters);
  for (const auto& interface : statistics.interfaces) {
    for (const auto& [name, value] : interface.counters) {
      out.add("driver_statistic", "A driver's counter or level, under its own name.",
              {{"nid", to_string(interface.nid)}, {"name", name}}, value);
    }
    for (const auto& [name, value] : interface.properties) {
      out.add("driver_property", "Always 1: the labels hold a property of a driver.",
              {{"nid", to_string(interface.nid)}, {"name", name}, {"value", value}}, 1);
    }
  }
  for (const auto& ni : control.interfaces()) add_local_ni(out, ni);
  add_peers(out, control.peers());
  add_routing(out, control);
  const auto latencies = control.latencies();
  add_latency(out, "get", latencies[0]);
  add_latency(out, "put", latencies[1]);
  add_rpc_metrics(out, node);
  return out.text();
}

}  // namespace ulnet::admin
