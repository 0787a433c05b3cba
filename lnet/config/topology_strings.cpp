// The strings of `networks=`, `ip2nets=` and `routes=`, and the lines of lnet_routes.conf.
#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/pattern.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

// Cuts "NAME[0,1]" down to NAME, and gives the partitions to the request.
std::string_view without_partitions(Reading& reading, InterfaceRequest& request,
                                    std::string_view text) {
  const auto bracket = text.find('[');
  if (bracket != text.npos) reading.add_partitions(request, request.place, text.substr(bracket));
  return trim(text.substr(0, bracket));
}

std::vector<InterfaceRequest> parse_networks(Reading& reading, const InterfaceRequest& shape,
                                             std::string_view text) {
  std::vector<InterfaceRequest> requests;
  for (const auto item : split(text, ",")) {
    const auto open = item.find('('), close = item.find(')');
    InterfaceRequest of_net = shape;
    const bool has_devices = open != item.npos || close != item.npos;
    if (has_devices && (close == item.npos || close < open ||
                        !without_partitions(reading, of_net, item.substr(close + 1)).empty())) {
      reading.diagnostics.error(
          shape.place, fail(Errc::invalid_argument,
                            "invalid value '{}': expected NET(INTERFACE,...), with commas between "
                            "nets",
                            item));
      continue;
    }
    const auto net = Net::parse(without_partitions(reading, of_net, item.substr(0, open)));
    if (!reading.diagnostics.check(shape.place, net)) continue;
    auto devices = split(has_devices ? item.substr(open + 1, close - open - 1) : "", ", \t");
    if (devices.empty()) devices.emplace_back();
    for (const auto device : devices) {
      auto& request = requests.emplace_back(of_net);
      request.net = *net;
      request.device = without_partitions(reading, request, device);
    }
  }
  return requests;
}

// Entries end at ';', and so does a comment.
std::vector<std::string_view> entries_of(Reading& reading, const Place& place,
                                         std::string_view text) {
  std::vector<std::string_view> entries;
  while (!text.empty()) {
    const auto end = std::min(text.find_first_of(";\n"), text.size());
    const auto entry = text.substr(0, end);
    text.remove_prefix(std::min(end + 1, text.size()));
    const auto hash = std::min(entry.find('#'), entry.size());
    const auto hidden = split(entry.substr(std::min(hash + 1, entry.size())), blanks);
    for (std::size_t i = 1; i < hidden.size(); ++i) {
      const auto net = hidden[i - 1].substr(0, hidden[i - 1].find('('));
      if (Net::parse(net) && hidden[i].find('.') != net.npos && NidPattern::parse(hidden[i])) {
        reading.diagnostics.warn(
            place, fmt::format("a comment runs to the next ';', so it hides '{} {}'", hidden[i - 1],
                               hidden[i]));
      }
    }
    if (!trim(entry.substr(0, hash)).empty()) entries.push_back(trim(entry.substr(0, hash)));
  }
  return entries;
}

bool host_matches(const Host& host, const NidPattern& pattern) {
  for (const auto& interface : host.interfaces) {
    for (const auto& each : interface.addresses) {
      if (!interface.loopback && pattern.matches(each.address)) return true;
    }
  }
  return false;
}

void read_route_entry(Reading& reading, const Place& place, std::string_view entry) {
  auto& diagnostics = reading.diagnostics;
  const auto words = split(entry, blanks);
  const auto nets = expand_nets(words[0]);
  if (!diagnostics.check(place, nets)) return;
  RouteRequest shape{place, {}, true};
  const bool has_hops = words.size() > 1 && parse_number<std::int64_t>(words[1]);
  if (has_hops) {
    const auto hops = parse_hops(words[1]);
    if (!diagnostics.check(place, hops)) return;
    shape.route.hops = *hops;
  }
  const std::size_t first_gateway = has_hops ? 2 : 1;
  if (words.size() == first_gateway) {
    diagnostics.error(place, fail(Errc::invalid_argument,
                                  "no value for the gateway in routes entry '{}'", entry));
  }
  for (std::size_t i = first_gateway; i < words.size() && !diagnostics.gave_up(); ++i) {
    // The colons of an IPv6 address come before its '@'.
    const auto word = words[i];
    const auto colon = word.find(':', word.find('.') != word.npos ? 0 : word.find('@'));
    const auto priority =
        colon == word.npos ? 0 : parse_integer("priority", word.substr(colon + 1), 0, max_priority);
    const auto gateways = expand_nids(word.substr(0, colon));
    if (!diagnostics.check(place, priority) || !diagnostics.check(place, gateways)) continue;
    shape.route.priority = *priority;
    reading.add_routes(shape, *nets, *gateways);
  }
}

void read_route_line(Reading& reading, const Place& place, std::string_view line) {
  const auto colon = line.find(':'), open = line.find('{');
  if (open == line.npos || colon > open || !line.ends_with('}')) {
    return reading.diagnostics.error(
        place,
        fail(Errc::invalid_argument,
             "invalid value '{}': expected NET: {{ gateway: NID, hop: N, priority: N }}", line));
  }
  RouteRequest shape{place, {}};
  Result<std::vector<Nid>> gateways = fail(Errc::invalid_argument, "no value for gateway");
  for (const auto field : split(line.substr(open + 1, line.size() - open - 2), ",")) {
    const auto end = std::min(field.find(':'), field.size());
    const auto key = field.substr(0, end);
    const auto value = field.substr(std::min(end + 1, field.size()));
    if (key_form(key) == "gateway") {
      gateways = expand_nids(value);
    } else if (key_form(key) == "hop") {
      const auto hops = parse_hops(value);
      if (reading.diagnostics.check(place, hops)) shape.route.hops = *hops;
    } else if (key_form(key) == "priority") {
      const auto priority = parse_integer(key, value, 0, max_priority);
      if (reading.diagnostics.check(place, priority)) shape.route.priority = *priority;
    } else {
      reading.diagnostics.unknown_key(place, key, "a route", {"gateway", "hop", "priority"},
                                      reading.environment.lenient);
    }
  }
  const auto nets = expand_nets(line.substr(0, colon));
  if (reading.diagnostics.check(place, nets) && reading.diagnostics.check(place, gateways)) {
    reading.add_routes(shape, *nets, *gateways);
  }
}

}  // namespace

Error no_rule_applies(const Host& host) {
  std::vector<std::string> addresses;
  for (const auto& interface : host.interfaces) {
    for (const auto& each : interface.addresses) {
      if (!interface.loopback) addresses.push_back(interface.name + " " + address_of(each.address));
    }
  }
  if (addresses.empty()) addresses.emplace_back("no address");
  return fail(Errc::no_device, "no ip2nets rule applies to this host (it has {})",
              fmt::join(addresses, ", "));
}

void read_networks(Reading& reading, const InterfaceRequest& shape, std::string_view text) {
  for (auto& request : parse_networks(reading, shape, text)) {
    reading.add_interface(std::move(request));
  }
}

void read_ip2nets(Reading& reading, const InterfaceRequest& shape, std::string_view text) {
  auto& diagnostics = reading.diagnostics;
  bool any_applies = false;
  for (const auto rule : entries_of(reading, shape.place, text)) {
    const auto words = split(rule, blanks);
    const auto requests = parse_networks(reading, shape, words[0]);
    if (words.size() == 1) {
      diagnostics.error(shape.place, fail(Errc::invalid_argument,
                                          "no value for the addresses of ip2nets rule '{}'", rule));
    }
    bool applies = false;
    for (std::size_t i = 1; i < words.size(); ++i) {
      const auto pattern = NidPattern::parse(words[i]);
      if (!diagnostics.check(shape.place, pattern)) continue;
      if (pattern->names_whole_nets()) {
        diagnostics.error(
            shape.place,
            fail(Errc::invalid_argument,
                 "invalid value '{}' in ip2nets: is a ';' missing before it?", words[i]));
      }
      applies = applies || host_matches(reading.environment.host, *pattern);
    }
    if (!applies) continue;
    any_applies = true;
    for (const auto& request : requests) reading.add_interface(request);
  }
  if (!any_applies && !trim(text).empty()) {
    diagnostics.error(shape.place, no_rule_applies(reading.environment.host));
  }
}

void read_routes(Reading& reading, const Place& place, std::string_view text) {
  for (const auto entry : entries_of(reading, place, text)) {
    if (!reading.diagnostics.gave_up()) read_route_entry(reading, place, entry);
  }
}

void read_route_table(Reading& reading, const std::string& name, std::string_view text) {
  reading.diagnostics.enter("route");
  for (unsigned number = 1; !text.empty() && !reading.diagnostics.gave_up(); ++number) {
    const auto end = std::min(text.find('\n'), text.size());
    const auto whole = text.substr(0, end);
    const auto line = trim(whole.substr(0, whole.find('#')));
    text.remove_prefix(std::min(end + 1, text.size()));
    if (!line.empty()) read_route_line(reading, fmt::format("{}:{}", name, number), line);
  }
}

}  // namespace ulnet::config
