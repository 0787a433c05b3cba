// The sections `net` and `ip2nets`.
#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnet/config/driver_options.hpp"
#include "lnet/config/pattern.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/words.hpp"
#include "lnet/config/yaml_file.hpp"

namespace ulnet::config {
namespace {

constexpr std::string_view ignored_ni_keys = "status dev_cpt tcp_bonding seq_no";

void read_partitions(const YamlFile& file, const YamlNode& node, InterfaceRequest& request) {
  if (node.is_null()) return;
  std::vector<std::string_view> items;
  for (const auto* each : file.values(node)) items.push_back(each->text);
  file.reading.add_partitions(
      request, file.place(node),
      node.kind == YamlNode::Kind::scalar ? node.text : fmt::format("[{}]", fmt::join(items, ",")));
}

// Reads `tunables`, `lnd tunables` and `CPT` into the request.
void read_tuning(const YamlFile& file, const Fields& fields, InterfaceRequest& request) {
  if (request.net.type == NetType::lo) return;
  for (const auto* block : {fields["tunables"], fields["lnd_tunables"]}) {
    if (block == nullptr || !file.expect_map(*block, block->key)) continue;
    std::set<std::string> seen;
    for (const auto& entry : block->children) {
      const std::string key = key_form(entry.key);
      if (!seen.insert(key).second) {
        file.reading.diagnostics.warn(file.place(entry),
                                      fmt::format("{} comes twice; the last one wins", entry.key));
      }
      // Up to 2.9, the partitions were listed among the tunables.
      if (key == "cpt") {
        read_partitions(file, entry, request);
      } else if (is_other_drivers_tunable(file.reading.environment, request.net.type, entry.key)) {
        file.reading.diagnostics.warn(
            file.place(entry), fmt::format("{} has no effect on {}", entry.key, request.net));
      } else if (lists_nids(key) || key == "allow_users") {
        std::string ranges;
        for (const auto* each : file.values(entry)) ranges += each->text + ' ';
        request_tunable(file.reading, file.place(entry), request.net.type, entry.key, ranges,
                        request.tunables);
      } else if (entry.kind == YamlNode::Kind::scalar || file.text(entry)) {
        request_tunable(file.reading, file.place(entry), request.net.type, entry.key, entry.text,
                        request.tunables);
      }
    }
  }
  if (const auto* partitions = fields["cpt"]) read_partitions(file, *partitions, request);
}

std::vector<InterfaceRequest> named_devices(const YamlFile& file, const YamlNode* interfaces,
                                            const InterfaceRequest& shape) {
  std::vector<InterfaceRequest> requests;
  if (interfaces == nullptr) return requests;
  for (const auto* entry : file.values(*interfaces)) {
    for (const auto device : split(entry->text, ", ")) {
      const auto bracket = device.find('[');
      auto& request = requests.emplace_back(shape);
      request.place = file.place(*entry);
      request.device = device.substr(0, bracket);
      if (bracket != device.npos) {
        file.reading.add_partitions(request, request.place, device.substr(bracket));
      }
    }
  }
  return requests;
}

// `interfaces` is the NI's own, or else its net's.
void read_local_ni(const YamlFile& file, const Fields& fields, const YamlNode* interfaces,
                   InterfaceRequest shape) {
  const YamlNode* nid_node = fields["nid"];
  if (nid_node != nullptr && nid_node->is_null()) nid_node = nullptr;
  const bool has_devices = interfaces != nullptr && !interfaces->is_null();
  if (nid_node != nullptr) {
    // Beside an interface the NID is only a hint, often a template's, and not worth a look-up.
    const auto nid = has_devices ? Nid::parse(nid_node->text) : resolve_nid(nid_node->text);
    const auto at = nid_node->text.find('@');
    if (nid && !nid->is_any()) shape.nid = *nid;
    if (shape.net.type == NetType::any) {
      const auto net = shape.nid ? shape.nid->net() : Net::parse(nid_node->text.substr(at + 1));
      if (!net) return file.error(*nid_node, nid ? net.error() : nid.error());
      shape.net = *net;
    }
    if (shape.net.type == NetType::lo) return;
    shape.place = file.place(*nid_node);
    if (!shape.nid && !has_devices) return file.error(*nid_node, nid.error());
    if (!shape.nid) {
      file.reading.diagnostics.warn(
          shape.place, fmt::format("'{}' is no NID; the interface decides", nid_node->text));
    } else if (at == std::string::npos) {
      shape.nid = moved_to(*shape.nid, shape.net);
    }
  }
  if (shape.net.type == NetType::any) {
    return file.reading.diagnostics.error(
        shape.place, {Errc::invalid_argument, "no value for net type: this entry needs one"});
  }
  read_tuning(file, fields, shape);
  auto requests = named_devices(file, interfaces, shape);
  if (requests.empty()) requests.push_back(shape);
  // One NID beside several interfaces is the first one's.
  for (std::size_t i = 1; i < requests.size(); ++i) requests[i].nid.reset();
  for (auto& request : requests) file.reading.add_interface(std::move(request));
}

void read_net(const YamlFile& file, const YamlNode& item) {
  const auto fields = file.fields(item, "a net",
                                  {"net type", "net", "local NI(s)", "local NIs", "nid",
                                   "interfaces", "tunables", "lnd tunables", "CPT"},
                                  ignored_ni_keys);
  InterfaceRequest shape{file.place(item), {}};
  if (const auto* name = fields["net_type"] != nullptr ? fields["net_type"] : fields["net"]) {
    if (!file.text(*name)) return;
    const auto net = Net::parse(name->text);
    if (!file.check(*name, net) || net->type == NetType::lo) return;
    shape.net = *net;
  }
  const auto* list = fields["local_ni(s)"] != nullptr ? fields["local_ni(s)"] : fields["local_nis"];
  const auto nis = list != nullptr ? file.items(*list) : std::vector<const YamlNode*>{};
  if (nis.empty()) return read_local_ni(file, fields, fields["interfaces"], shape);
  if (shape.net.type != NetType::any) read_tuning(file, fields, shape);
  for (const auto* ni : nis) {
    const auto own =
        file.fields(*ni, "a local NI", {"nid", "interfaces", "tunables", "lnd tunables", "CPT"},
                    ignored_ni_keys);
    shape.place = file.place(*ni);
    read_local_ni(file, own, own["interfaces"] ? own["interfaces"] : fields["interfaces"], shape);
  }
}

// The first address of the interface that any of the patterns matches.
std::optional<Nid> matching_address(const HostInterface& interface,
                                    const std::vector<NidPattern>& patterns) {
  for (const auto& each : interface.addresses) {
    for (const auto& pattern : patterns) {
      if (pattern.matches(each.address)) return each.address;
    }
  }
  return std::nullopt;
}

// Returns nothing if the rule does not apply to this host.
std::vector<InterfaceRequest> apply_rule(const Host& host, const InterfaceRequest& shape,
                                         std::vector<InterfaceRequest> named,
                                         const std::vector<NidPattern>& patterns) {
  if (named.empty() && patterns.empty()) return {shape};
  if (named.empty()) {
    for (const auto& interface : host.interfaces) {
      if (interface.loopback || !matching_address(interface, patterns)) continue;
      named.emplace_back(shape).device = interface.name;
    }
  }
  for (auto& request : named) {
    const auto* interface = host.find(request.device);
    if (interface == nullptr) return {};
    if (patterns.empty()) continue;
    const auto address = matching_address(*interface, patterns);
    if (!address) return {};
    request.nid = moved_to(*address, request.net);
  }
  return named;
}

std::vector<NidPattern> read_ip_ranges(const YamlFile& file, const YamlNode* ranges) {
  std::vector<NidPattern> patterns;
  if (ranges == nullptr) return patterns;
  // Otherwise the rule would apply to every host.
  if (ranges->is_null()) file.error(*ranges, {Errc::invalid_argument, "no value for ip-range"});
  for (const auto* entry : file.values(*ranges)) {
    for (const auto text : split(entry->text, ", ")) {
      const auto pattern = NidPattern::parse(std::string{text.substr(0, text.find('@'))} + "@tcp");
      if (file.check(*entry, pattern)) patterns.push_back(*pattern);
    }
  }
  return patterns;
}

}  // namespace

void read_net_section(const YamlFile& file, const YamlNode& section) {
  for (const auto* item : file.items(section)) {
    if (!file.reading.diagnostics.gave_up()) read_net(file, *item);
  }
}

void read_ip2nets_rules(const YamlFile& file, const std::vector<const YamlNode*>& rules) {
  const Host& host = file.reading.environment.host;
  std::set<Net> decided;
  for (const auto* rule : rules) {
    const auto fields =
        file.fields(*rule, "an ip2nets rule",
                    {"net-spec", "interfaces", "ip-range", "tunables", "lnd tunables", "CPT"});
    const auto name = file.required(*rule, fields, "net-spec");
    if (!name) continue;
    const auto net = Net::parse(*name);
    if (!file.check(*fields["net_spec"], net)) continue;
    InterfaceRequest shape{file.place(*rule), *net};
    read_tuning(file, fields, shape);
    auto requests = apply_rule(host, shape, named_devices(file, fields["interfaces"], shape),
                               read_ip_ranges(file, fields["ip_range"]));
    if (requests.empty() || !decided.insert(*net).second) continue;
    for (auto& request : requests) file.reading.add_interface(std::move(request));
  }
  if (!rules.empty() && decided.empty()) file.error(*rules[0], no_rule_applies(host));
}

}  // namespace ulnet::config
