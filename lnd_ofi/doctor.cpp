#include "lnd_ofi/doctor.hpp"

#include <poll.h>
#include <sys/resource.h>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>

#include "lnd_ofi/control/line.hpp"
#include "lnd_ofi/fabric/provider.hpp"
#include "lnd_ofi/random.hpp"

namespace ulnet::ofi {
namespace {

bool await(const Line& line, short events, TimePoint deadline) {
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(deadline - TimePoint::clock::now());
  pollfd watched{line.fd(), events, 0};
  return left.count() > 0 && ::poll(&watched, 1, static_cast<int>(left.count())) == 1;
}

Result<Line> reach_port(const Settings& settings, const lnd::SilentPeer& peer) {
  auto line = Line::dial(settings, peer.nid);
  if (!line) return line;
  if (!await(*line, POLLOUT, TimePoint::clock::now() + peer.timeout)) {
    return fail(Errc::timed_out, "TCP port {} does not answer; a firewall may drop it",
                settings.port);
  }
  if (const auto dialled = line->dial_result(settings.port); !dialled) return dialled.error();
  return line;
}

// The hello has no fabric address, so a peer that would admit this node answers `no_fabric` from
// its worker. It comes from a user process, and so replaces no connection of the interface.
Result<void> try_handshake(Line& line, const Settings& settings, const lnd::SilentPeer& peer) {
  const auto provider = Provider::choose(settings);
  if (!provider) return provider.error();
  auto written = line.write({.listens = false,
                             .source = settings.nid,
                             .destination = peer.nid,
                             .incarnation = random_secret(),
                             .protocol = provider->protocol});
  if (!written) return written;
  for (const TimePoint end = TimePoint::clock::now() + peer.timeout; await(line, POLLIN, end);) {
    const auto answer = line.read();
    if (!answer) return answer.error();
    if (!*answer) continue;
    if ((*answer)->refusal == Refusal::no_fabric) return {};
    return explain_refusal(**answer, provider->protocol);
  }
  return Error{Errc::timed_out, "it sends no hello; it stands still, or is another service"};
}

}  // namespace

std::vector<lnd::Finding> examine_interface(const InterfaceStatistics& reported) {
  auto properties = reported.properties;
  const std::string provider =
      fmt::format("the provider {} of libfabric {}, on {}", properties["provider"],
                  properties["libfabric"], properties["domain"]);
  if (properties["fabric"] != "open") {
    return {{"provider", Errc::network_down,
             fmt::format("{} has no endpoint of {}; the log says why", reported.nid, provider)}};
  }
  std::vector<lnd::Finding> findings{
      {"provider", Errc::ok, fmt::format("{} uses {}", reported.nid, provider)}};
  if (properties["registration_cache"] == "on") {
    findings.push_back({"registration", Errc::invalid_argument,
                        "libfabric's registration cache is on, so memory can stay readable to a "
                        "peer after its transfer; unset FI_MR_CACHE_MAX_COUNT"});
    return findings;
  }
  constexpr rlim_t least_locked_bytes = 64 << 20;
  rlimit limit{};
  const bool pins_memory = properties["mr_mode"].find("allocated") != std::string::npos;
  if (pins_memory && ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && ::geteuid() != 0 &&
      limit.rlim_cur < least_locked_bytes) {
    findings.push_back({"memlock", Errc::no_memory,
                        fmt::format("the memlock limit is {} KiB, too little for this provider; "
                                    "raise it (LimitMEMLOCK=infinity, or ulimit -l)",
                                    limit.rlim_cur >> 10)});
  }
  return findings;
}

std::vector<lnd::Finding> examine_silent_peer(const Settings& settings,
                                              const lnd::SilentPeer& peer) {
  const std::string name = peer.role + to_string(peer.nid);
  const auto fault = [&](const char* check, const Error& error) {
    return lnd::Finding{check, error.code, name + ": " + error.message()};
  };
  if (!settings.admission.allowed_nids.contains(peer.nid)) {
    return {fault("allow_nids", {Errc::permission_denied, "it is not in this node's allow_nids"})};
  }
  auto line = reach_port(settings, peer);
  if (!line) return {fault("port", line.error())};
  std::vector<lnd::Finding> findings{
      {"port", Errc::ok, fmt::format("{} listens on TCP port {}", name, settings.port)}};
  if (const auto greeted = try_handshake(*line, settings, peer); !greeted) {
    findings.push_back(fault("handshake", greeted.error()));
    return findings;
  }
  findings.push_back({"handshake", Errc::ok, name + " admits this node, with the same provider"});
  if (peer.ping_status == Errc::timed_out) {
    findings.push_back(fault("fabric", {Errc::timed_out,
                                        "the provider does not reach it; try fi_pingpong between "
                                        "the hosts, and look for a firewall on the fabric"}));
  }
  return findings;
}

}  // namespace ulnet::ofi
