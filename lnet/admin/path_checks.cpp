#include "lnet/admin/path_checks.hpp"

#include <algorithm>
#include <future>

#include <ulnet/support/format.hpp>

#include "lnet/admin/host_checks.hpp"

namespace ulnet::admin {
namespace {

using control::Probe;

// With their answers, these show a router that loses one message in fifty.
constexpr std::size_t pings_in_series = 32;
constexpr std::size_t pings_to_a_silent_node = 3;

bool lists(const PingReply& reply, const Nid& nid) {
  return std::any_of(reply.interfaces.begin(), reply.interfaces.end(),
                     [&](const auto& each) { return each.nid == nid; });
}

std::string describe_way(const Probe& path) {
  if (!path.gateway.is_any()) {
    return fmt::format("{} through gateway {}", path.target.nid, path.gateway);
  }
  return to_string(path.target.nid);
}

lnd::Finding lost_bulk(control::Control& control, Probe path, std::string_view direction,
                       const Error& error, const std::string& device) {
  const std::string loss =
      fmt::format("pings pass, but a message of 64 KiB {} {}", direction, describe_way(path));
  // If the peer has another rail, the node drops the stalled connection before the time is up.
  path.kind = Probe::Kind::ping;
  const bool has_stalled = error.code == Errc::connection_lost && control.probe(path);
  if (error.code != Errc::timed_out && !has_stalled) {
    return {"bulk", error.code, fmt::format("{} fails: {}", loss, cause_of(error))};
  }
  const auto mtu = mtu_of(device);
  const std::string advice =
      !path.gateway.is_any() ? fmt::format(
                                   "the gateway takes such messages, so compare the MTU of "
                                   "the hosts and switch ports on {}",
                                   path.target.nid.net())
      : mtu ? fmt::format(
                  "{} has MTU {}; give the peer and each switch port on the way the same, "
                  "and test that with 'ping -M do -s {} {}'",
                  device, *mtu, *mtu - (path.target.nid.is_large() ? 48 : 28),
                  config::address_of(path.target.nid))
            : "compare the MTU of both hosts and of each switch port on the way";
  const std::string fate =
      has_stalled ? fmt::format("fails ({})", cause_of(error))
                  : fmt::format("does not arrive in {} s", path.timeout / std::chrono::seconds{1});
  return {"MTU", Errc::timed_out,
          fmt::format("{} {}, as when a hop drops frames above its MTU: {}", loss, fate, advice)};
}

std::optional<control::NodeReport> report_of(control::Control& control, const Nid& nid,
                                             Duration timeout) {
  const auto answer = control.probe({{nid}, timeout, Probe::Kind::full_size_ping});
  return answer ? answer->report : std::nullopt;
}

}  // namespace

std::string cause_of(const Error& error) {
  const std::string text = error.message();
  const auto colon = text.find(": ");
  return text.starts_with("failed to ") && colon != text.npos ? text.substr(colon + 2) : text;
}

std::vector<Result<control::ProbeAnswer>> probe_all(control::Control& control,
                                                    const std::vector<Probe>& probes) {
  std::vector<std::future<Result<control::ProbeAnswer>>> running;
  running.reserve(probes.size());
  for (const auto& probe : probes) {
    running.push_back(std::async(std::launch::async, [&] { return control.probe(probe); }));
  }
  std::vector<Result<control::ProbeAnswer>> answers;
  answers.reserve(probes.size());
  for (auto& each : running) answers.push_back(each.get());
  return answers;
}

std::vector<RailState> ping_rails(Node& node, const ProcessId& target, Duration timeout) {
  auto& control = control::Control::of(node);
  const auto peer = control.peer(target.nid);
  if (!peer || !peer->multi_rail) return {};
  std::vector<Probe> probes{{target, timeout}};
  for (const auto& ni : peer->nis) {
    if (ni.nid == target.nid || !node.distance(ni.nid)) continue;
    probes.push_back({{ni.nid, target.pid}, timeout});
  }
  if (probes.size() == 1) return {};
  std::vector<RailState> rails;
  for (const auto& answer : probe_all(control, probes)) {
    const Nid& nid = probes[rails.size()].target.nid;
    if (!answer) {
      rails.push_back({nid, answer.error()});
    } else if (!rails.empty() && !lists(answer->reply, target.nid)) {
      rails.push_back({nid, fail(Errc::address_in_use, "another node, {}, answers there",
                                 answer->reply.primary_nid)});
    } else {
      rails.push_back({nid, answer->reply});
    }
  }
  return rails;
}

std::vector<lnd::Finding> check_bulk(control::Control& control, Probe path,
                                     const std::string& device) {
  const auto send = [&](Probe::Kind kind) {
    path.kind = kind;
    return control.probe(path);
  };
  const Nid& target = path.target.nid;
  // A node from before Lustre 2.11 takes no push of any size, and nothing else is acknowledged.
  if (const auto small = send(Probe::Kind::push); !small) {
    return {{"bulk", small.code(),
             fmt::format("{} answers pings, but takes no push ({}), so bulk cannot be tried; test "
                         "it with lnet-selftest",
                         describe_way(path), cause_of(small.error()))}};
  }
  if (const auto sent = send(Probe::Kind::full_size_push); !sent) {
    return {lost_bulk(control, path, "to", sent.error(), device)};
  }
  const auto fetched = send(Probe::Kind::full_size_ping);
  if (!fetched) return {lost_bulk(control, path, "from", fetched.error(), device)};
  std::vector<lnd::Finding> findings{
      {"bulk", Errc::ok,
       fmt::format(
           "a message of 64 KiB reaches {}{}", describe_way(path),
           fetched->report ? ", and one comes back" : "; that node sends none on request")}};
  if (fetched->report && fetched->report->asked_at != target) {
    return {
        {"rail", Errc::unreachable,
         fmt::format("the rail of {} is down, but the node is up, and answers at {}; the router "
                     "sends its messages there",
                     target, fetched->report->asked_at)}};
  }
  if (fetched->report && !fetched->report->has_way_back) {
    findings.push_back(
        {"return route", Errc::no_route,
         fmt::format(
             "{0} has no live route back to {1}: it answers through the gateway that asked, "
             "but can start no transfer; run 'route add --net {1} --gateway NID' there",
             target, path.source.net())});
  }
  return findings;
}

std::optional<lnd::Finding> check_forwarding(control::Control& control, const Probe& path) {
  const auto before = report_of(control, path.gateway, path.timeout);
  std::size_t sent = 0, lost = 0;
  // A gateway that cannot reach the destination drops the messages too, but says so.
  bool refused = false;
  // One at a time: several would share a large frame, and an MTU fault would pass for loss.
  while (lost == 0 ? sent < pings_in_series : lost == sent && sent < pings_to_a_silent_node) {
    const auto answer = control.probe(path);
    ++sent;
    lost += answer ? 0 : 1;
    refused = refused || (!answer && answer.code() != Errc::timed_out);
  }
  const auto after = before ? report_of(control, path.gateway, path.timeout) : std::nullopt;
  const std::uint64_t dropped =
      after && after->dropped > before->dropped ? after->dropped - before->dropped : 0;
  if (lost == sent && (refused || dropped == 0)) return std::nullopt;
  if (dropped != 0) {
    return lnd::Finding{
        "router", Errc::unreachable,
        fmt::format("gateway {} is dropping messages: it dropped {} during this test, and {} of {} "
                    "pings to {} were lost; its log, and 'doctor' there, say why",
                    path.gateway, dropped, lost, sent, path.target.nid)};
  }
  if (lost != 0) {
    return lnd::Finding{
        "router", Errc::timed_out,
        fmt::format("{} of {} pings to {} were lost: {}", lost, sent, describe_way(path),
                    after
                        ? "the gateway dropped none, so a node beyond it is dropping messages"
                        : "the gateway, or a node beyond it, is dropping messages; see drop_count "
                          "in its 'stats show'")};
  }
  return lnd::Finding{"ping", Errc::ok,
                      fmt::format("{} answers each of {} pings", describe_way(path), sent)};
}

}  // namespace ulnet::admin
