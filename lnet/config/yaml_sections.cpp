// The top level of an lnetctl file, and every section but the nets.
#include <algorithm>
#include <filesystem>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/pattern.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/settings.hpp"
#include "lnet/config/words.hpp"
#include "lnet/config/yaml_file.hpp"

namespace ulnet::config {
namespace {

// Most of a saved export. They mean nothing wherever they stand.
constexpr std::string_view counter_blocks =
    "statistics sent_stats received_stats dropped_stats health_stats udsp_info state refcount "
    "max_ni_tx_credits available_tx_credits min_tx_credits tx_q_num_of_buf available_rtr_credits "
    "min_rtr_credits send_count recv_count drop_count peer_state seq_no";

// lnetctl starts an error with the name of the operation.
constexpr std::string_view error_blocks = "show add del set configure manage";

void read_route(const YamlFile& file, const YamlNode& item) {
  const auto fields =
      file.fields(item, "a route", {"net", "gateway", "hop", "hops", "hop_count", "priority"},
                  "type health_sensitivity");
  const auto net_text = file.required(item, fields, "net");
  const auto gateway_text = file.required(item, fields, "gateway");
  if (!net_text || !gateway_text) return;
  RouteRequest shape{file.place(*fields["gateway"]), {}};
  for (const auto* node : {fields["hop"], fields["hops"], fields["hop_count"]}) {
    if (node == nullptr || !file.text(*node)) continue;
    const auto hops = parse_hops(node->text);
    if (file.check(*node, hops)) shape.route.hops = *hops;
  }
  shape.route.priority =
      std::max<std::int64_t>(0, file.integer(fields["priority"], -1, max_priority).value_or(0));
  const auto nets = expand_nets(*net_text);
  const auto gateways = expand_nids(*gateway_text);
  if (!file.check(*fields["net"], nets) || !file.check(*fields["gateway"], gateways)) return;
  if (*gateway_text != to_string(gateways->front())) shape.written = gateway_text->substr(0, 80);
  file.reading.add_routes(shape, *nets, *gateways);
}

void read_peer_nids(const YamlFile& file, const YamlNode& list, std::vector<Nid>& nids) {
  const auto add = [&](const YamlNode& node) {
    if (nids.size() > 2 * max_peer_nids || !file.text(node)) return;
    const auto more = expand_nids(node.text, max_peer_nids);
    if (file.check(node, more)) nids.insert(nids.end(), more->begin(), more->end());
  };
  const auto add_entry = [&](const YamlNode& entry) {
    if (entry.is_null()) return;
    if (entry.kind == YamlNode::Kind::scalar) return add(entry);
    const auto fields = file.fields(entry, "a peer ni", {"nid"});
    if (file.required(entry, fields, "nid")) add(*fields["nid"]);
  };
  if (list.kind != YamlNode::Kind::list) return add_entry(list);
  for (const auto& entry : list.children) add_entry(entry);
}

void read_peer(const YamlFile& file, const YamlNode& item) {
  const auto fields =
      file.fields(item, "a peer", {"primary nid", "Multi-Rail", "peer ni", "lock primary"});
  const auto primary_text = file.required(item, fields, "primary nid");
  if (!primary_text) return;
  const auto primary = resolve_nid(*primary_text);
  if (!file.check(*fields["primary_nid"], primary)) return;
  const auto multi_rail = file.boolean(fields["multi_rail"]);
  PeerRequest request{file.place(item),
                      {*primary,
                       {*primary},
                       multi_rail.value_or(true),
                       file.boolean(fields["lock_primary"]).value_or(false)},
                      multi_rail.has_value()};
  if (const auto* list = fields["peer_ni"]) read_peer_nids(file, *list, request.peer.nids);
  // Some releases export the node itself as a peer.
  if (primary->net().type != NetType::lo) file.reading.add_peer(std::move(request));
}

void read_policy(const YamlFile& file, const YamlNode& item) {
  const auto fields =
      file.fields(item, "a udsp rule", {"idx", "src", "dst", "rte", "action", "priority"});
  PolicyRequest request{file.place(item), {}};
  const auto read_selector = [&](const YamlNode* node, control::Selector& selector) {
    if (node == nullptr || node->is_null() || !file.text(*node)) return true;
    if (to_lower(node->text) == "na") return true;
    auto parsed = parse_selector(node->text);
    if (file.check(*node, parsed)) selector = std::move(*parsed);
    return static_cast<bool>(selector);
  };
  if (!read_selector(fields["src"], request.policy.source) ||
      !read_selector(fields["dst"], request.policy.destination) ||
      !read_selector(fields["rte"], request.policy.gateway)) {
    return;
  }
  const YamlNode* priority = fields["priority"];
  if (const auto* action = fields["action"]) {
    for (const auto* entry : file.items(*action)) {
      if (const auto* given = file.fields(*entry, "an action", {"priority"})["priority"]) {
        priority = given;
      }
    }
  }
  request.policy.priority = file.integer(priority, -1, max_priority).value_or(0);
  if (const auto index = file.integer(fields["idx"], -1, INT32_MAX); index && *index >= 0) {
    request.index = *index;
  }
  file.reading.add_policy(std::move(request));
}

void read_setting(const YamlFile& file, const YamlNode* node, std::string_view name) {
  if (node == nullptr || !file.text(*node)) return;
  request_setting(file.reading, file.place(*node), *find_setting(name), node->text);
}

void read_global(const YamlFile& file, const YamlNode& item) {
  for (const auto& entry : item.children) {
    if (find_setting(entry.key) != nullptr) {
      read_setting(file, &entry, entry.key);
    } else {
      file.reading.diagnostics.unknown_key(file.place(entry), entry.key, "global", setting_names(),
                                           file.reading.environment.lenient);
    }
  }
}

void read_routing(const YamlFile& file, const YamlNode& item) {
  for (const auto& entry : item.children) {
    const std::string key = key_form(entry.key);
    if (key == "enable") {
      read_setting(file, &entry, "routing");
    } else if (!key.starts_with("cpt[") && !is_one_of(key, "tiny small large")) {
      file.reading.diagnostics.unknown_key(file.place(entry), entry.key, "routing", {"enable"},
                                           file.reading.environment.lenient);
    }
  }
}

void read_buffers(const YamlFile& file, const YamlNode& item) {
  const auto fields = file.fields(item, "buffers", {"tiny", "small", "large"});
  for (const std::string pool : {"tiny", "small", "large"}) {
    read_setting(file, fields[pool], pool + "_buffers");
  }
}

void read_numa(const YamlFile& file, const YamlNode& item) {
  read_setting(file, file.fields(item, "numa", {"range"})["range"], "numa_range");
}

void read_action(const YamlFile& file, const YamlNode& item, const std::string& command) {
  // The keys of a saved `ping` are ignored: it is a result, not a request.
  const auto fields =
      file.fields(item, command, {"nids"}, "timeout force primary_nid multi_rail peer_ni");
  if (fields["nids"] == nullptr) return;
  Action action{command, {}};
  for (const auto* nid : file.values(*fields["nids"])) action.nids.push_back(nid->text);
  file.reading.config.actions.push_back(std::move(action));
}

using ItemReader = void (*)(const YamlFile&, const YamlNode&);

constexpr std::pair<std::string_view, ItemReader> item_readers[] = {
    {"route", read_route},     {"peer", read_peer}, {"udsp", read_policy},
    {"global", read_global},   {"numa", read_numa}, {"routing", read_routing},
    {"buffers", read_buffers},
};

void read_section(const YamlFile& file, const YamlNode& section) {
  auto& diagnostics = file.reading.diagnostics;
  const std::string key = key_form(section.key);
  if (key == "net") return read_net_section(file, section);
  if (key == "drivers") return void(file.values(section));  // For read_driver_modules().
  if (key == "ping" || key == "discover") {
    for (const auto* item : file.items(section)) read_action(file, *item, key);
    return;
  }
  std::vector<std::string_view> known{"net", "ip2nets", "drivers"};
  for (const auto& [name, read_item] : item_readers) {
    known.push_back(name);
    if (name != key) continue;
    for (const auto* item : file.items(section)) {
      if (!diagnostics.gave_up()) read_item(file, *item);
    }
    return;
  }
  diagnostics.enter("file");
  if (is_one_of(key, error_blocks)) {
    return diagnostics.give_up(
        file.place(section),
        fail(Errc::invalid_argument,
             "invalid key '{}': this is an error message of lnetctl, saved in place of the "
             "configuration; export again while LNet is up",
             section.key));
  }
  diagnostics.unknown_key(file.place(section), section.key, "the top level", known,
                          file.reading.environment.lenient);
}

}  // namespace

std::vector<DriverModule> read_driver_modules(const std::vector<ConfigFile>& files) {
  const Environment none;
  Diagnostics unheard;
  Reading reading{none, unheard};
  std::vector<DriverModule> modules;
  for (const auto& source : files) {
    // Spares a site's large file a second parse.
    if (to_lower(source.text).find("drivers") == std::string::npos) continue;
    const auto text = text_of(source);
    if (!text || syntax_of(source.name, *text) != Syntax::yaml) continue;
    const auto documents = parse_yaml(*text, counter_blocks);
    if (!documents) continue;
    const YamlFile file{reading, source.name};
    std::error_code ignored;
    const auto folder = std::filesystem::absolute(source.name, ignored).parent_path();
    for (const auto& document : *documents) {
      for (const auto& section : document.children) {
        if (key_form(section.key) != "drivers") continue;
        for (const auto* entry : file.values(section)) {
          const bool is_path = entry->text.find('/') != std::string::npos;
          modules.push_back(
              {file.place(*entry),
               is_path ? std::filesystem::weakly_canonical(folder / entry->text, ignored).string()
                       : entry->text});
        }
      }
    }
  }
  return modules;
}

void read_yaml(Reading& reading, const std::string& name, std::string_view text) {
  reading.diagnostics.enter("file");
  const auto documents = parse_yaml(text, counter_blocks);
  if (!documents) {
    return reading.diagnostics.error(
        {}, fail(documents.code(), "{}:{}", name, documents.error().detail));
  }
  const YamlFile file{reading, name};
  std::vector<const YamlNode*> ip2nets_rules;
  for (const auto& document : *documents) {
    if (!file.expect_map(document, "the top level")) continue;
    for (const auto& section : document.children) {
      if (reading.diagnostics.gave_up()) return;
      const std::string key = key_form(section.key);
      reading.diagnostics.enter(key);
      reading.config.sections.insert(key);
      if (section.kind == YamlNode::Kind::list && section.children.empty()) {
        reading.config.emptied_sections.insert(key);
      }
      if (key == "ip2nets") {
        for (const auto* rule : file.items(section)) ip2nets_rules.push_back(rule);
      } else {
        read_section(file, section);
      }
    }
  }
  reading.diagnostics.enter("ip2nets");
  read_ip2nets_rules(file, ip2nets_rules);
}

}  // namespace ulnet::config
