#include "lnet/config/model.hpp"
#include "lnet/config/file_text.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/config/limits.hpp"
#include "lnet/config/pattern.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

// A message quotes its input, which may be of any length and hold control characters.
std::string located(const Place& place, std::string_view text) {
  constexpr std::size_t kept = 300;
  std::string message = place.empty() ? "" : place + ": ";
  message += text.size() <= 2 * kept
                 ? std::string{text}
                 : fmt::format("{} ... {}", text.substr(0, kept), text.substr(text.size() - kept));
  for (char& letter : message) {
    if (static_cast<unsigned char>(letter) < ' ') letter = ' ';
  }
  return message;
}

Error over_limit(std::size_t limit, std::string_view what) {
  return fail(Errc::too_large, "more than the limit of {} {}", limit, what);
}

}  // namespace

void Diagnostics::error(const Place& place, const Error& error) {
  if (gave_up_) return;
  std::string text = located(place, error.message());
  if (!place.empty()) text += typography_advice(error.detail);
  if (failed() && report_.errors.back().error.detail == text) return;
  report_.errors.push_back({section_, {error.code, std::move(text)}});
  gave_up_ = report_.errors.size() == max_reported;
}

void Diagnostics::give_up(const Place& place, const Error& error) {
  this->error(place, error);
  gave_up_ = true;
}

void Diagnostics::warn(const Place& place, std::string_view text) {
  if (report_.warnings.size() < max_reported) report_.warnings.push_back(located(place, text));
}

void Diagnostics::unknown_key(const Place& place, std::string_view key, std::string_view within,
                              const std::vector<std::string_view>& known, bool lenient) {
  if (gave_up_ || (lenient && report_.warnings.size() == max_reported)) return;
  std::string hint = suggestion(key, known);
  if (hint.empty() && known.size() <= 12) {
    hint = fmt::format("; expected one of: {}", fmt::join(known, ", "));
  }
  const auto problem = fail(Errc::invalid_argument, "invalid key '{}' in {}{}", key, within, hint);
  if (lenient) {
    warn(place, problem.detail);
  } else {
    error(place, problem);
  }
}

ImportReport Diagnostics::report() const {
  ImportReport report = report_;
  if (!without_effect_.empty()) {
    report.warnings.push_back(
        located({}, fmt::format("accepted, but only kernel LNet has a use for: {}",
                                fmt::join(without_effect_, ", "))));
  }
  return report;
}

void Reading::add_interface(InterfaceRequest request) {
  if (request.net.type == NetType::lo) return;
  if (config.interfaces.size() == max_interface_requests) {
    return diagnostics.give_up(request.place, over_limit(max_interface_requests, "interfaces"));
  }
  config.interfaces.push_back(std::move(request));
}

void Reading::add_routes(const RouteRequest& shape, const std::vector<Net>& nets,
                         const std::vector<Nid>& gateways) {
  if (config.routes.size() + nets.size() * gateways.size() > max_routes) {
    return diagnostics.give_up(shape.place, over_limit(max_routes, "routes"));
  }
  for (const auto net : nets) {
    for (const auto& gateway : gateways) {
      auto& added = config.routes.emplace_back(shape);
      added.route.net = net;
      added.route.gateway = gateway;
    }
  }
}

void Reading::add_peer(PeerRequest request) {
  config.peer_nid_count += request.peer.nids.size();
  if (config.peer_nid_count > max_total_peer_nids) {
    return diagnostics.give_up(request.place, over_limit(max_total_peer_nids, "peer NIDs"));
  }
  config.peers.push_back(std::move(request));
}

void Reading::add_policy(PolicyRequest request) {
  if (config.policies.size() == control::max_policies) {
    return diagnostics.give_up(request.place, over_limit(control::max_policies, "udsp rules"));
  }
  if (request.policy.pairs_nids()) request.policy.priority = 0;  // An export shows none.
  config.policies.push_back(std::move(request));
}

void Reading::add_partitions(InterfaceRequest& request, const Place& place, std::string_view text) {
  text = trim(text);
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const auto items = split(bracketed ? text.substr(1, text.size() - 2) : text, ", ");
  std::string list = fmt::format("[{}]", fmt::join(items, ","));
  const auto partitions = NumberSet::parse(list, UINT16_MAX);
  if (items.empty() || !partitions) {
    return diagnostics.error(place,
                             fail(Errc::invalid_argument,
                                  "invalid value '{}' for CPT: expected a list like [0,1]", text));
  }
  if (partitions->size() == 1 && partitions->contains(0)) list = "[0]";
  if (list != "[0]") diagnostics.no_effect(partitions_key);
  request.tunables[partitions_key] = list;
}

Result<int> parse_hops(std::string_view text) {
  const auto hops = parse_integer("hop", text, -1, UINT32_MAX);
  // Some releases print "unset" as an unsigned number.
  if (hops && (*hops == -1 || *hops == UINT32_MAX)) return -1;
  if (hops && *hops >= 1 && *hops <= 255) return static_cast<int>(*hops);
  if (trim(text).empty()) return hops.error();
  return fail(Errc::invalid_argument, "invalid value '{}' for hop: expected 1 to 255, or -1", text);
}

}  // namespace ulnet::config
