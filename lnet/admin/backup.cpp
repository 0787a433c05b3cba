#include "lnet/admin/backup.hpp"

#include "lnet/admin/views.hpp"
#include "lnet/config/driver_options.hpp"
#include "lnet/config/settings.hpp"

namespace ulnet::admin {
namespace {

json::object& block(json::object& parent, std::string_view key) {
  auto& value = parent[key];
  return value.is_object() ? value.as_object() : value.emplace_object();
}

class BackupWriter {
 public:
  BackupWriter(const Service& service, BackupForm form)
      : service_(service),
        environment_(service.environment()),
        state_(service.state(true)),
        form_(form) {}

  Backup write() && {
    auto& tree = backup_.tree;
    const auto& modules = service_.driver_modules;
    if (!modules.empty() && keeps_own("drivers")) {
      tree["drivers"] = json::array(modules.begin(), modules.end());
    }
    tree["net"] = nets();
    tree["route"] = routes();
    tree["peer"] = peers();
    add_settings(tree);
    auto& rules = tree["udsp"].emplace_array();
    for (const auto& policy : state_.policies) rules.push_back(policy_view(policy, rules.size()));
    return std::move(backup_);
  }

 private:
  // Notes a setting that only ulnet has, and says whether to write it.
  bool keeps_own(std::string_view name) {
    backup_.beyond_lnetctl.emplace(name);
    return !form_.for_lnetctl;
  }

  std::vector<std::string_view> lnetctl_lnd_keys(NetType type) const {
    std::vector<std::string_view> names;
    for (const auto& key : service_.control.driver(type)->lnetctl_keys()) names.push_back(key.name);
    return names;
  }

  json::array nets() {
    json::array nets;
    Net last;
    for (const auto& each : state_.interfaces) {
      if (std::exchange(last, each.nid.net()) != each.nid.net()) {
        nets.push_back(json::object{{"net type", to_string(last)}, {"local NI(s)", json::array{}}});
      }
      nets.back().at("local NI(s)").as_array().push_back(local_ni(each));
    }
    return nets;
  }

  json::object local_ni(const InterfaceConfig& ni) {
    json::object view;
    const auto* device = environment_.host.find(ni.device);
    // The node that restores the file does not know that this one prefers IPv6.
    const auto implied =
        device != nullptr ? config::Host{}.nid_on(*device, ni.nid.net()) : Errc::no_device;
    if (!implied || *implied != ni.nid) view["nid"] = to_string(ni.nid);
    if (!ni.device.empty()) block(view, "interfaces")["0"] = ni.device;

    const NetType type = ni.nid.net().type;
    const auto& declared = environment_.drivers.at(type);
    auto unwritten = state_.stated.tunables_of(ni.nid);
    if (form_.with_defaults) use_shared_defaults(ni, unwritten);
    const auto write = [&](std::string_view section, std::string_view key) {
      const auto* tunable = config::declared_tunable(declared, key);
      if (const auto entry =
              unwritten.extract(std::string{tunable != nullptr ? tunable->name : key})) {
        block(view, section)[key] = tunable_value(entry.mapped());
      }
    };
    for (const auto key : common_tunable_keys) write("tunables", key);
    for (const auto key : lnetctl_lnd_keys(type)) write("lnd tunables", key);
    for (const auto& tunable : declared) {
      if (unwritten.contains(std::string{tunable.name}) && keeps_own(tunable.name)) {
        write("lnd tunables", tunable.name);
      }
    }
    if (const auto partitions = unwritten.extract(config::partitions_key)) {
      view[config::partitions_key] = partitions.mapped();
    }
    return view;
  }

  // ulnet's defaults for credits and the driver's keys would not suit a kernel node.
  void use_shared_defaults(const InterfaceConfig& ni, config::TunableValues& values) const {
    const NetType type = ni.nid.net().type;
    auto keys = lnetctl_lnd_keys(type);
    keys.insert(keys.end(), {"credits", "peer_credits"});
    for (const auto key : keys) {
      const auto* tunable = config::declared_tunable(environment_.drivers.at(type), key);
      if (tunable == nullptr) continue;
      const std::string name{tunable->name};
      if (ni.tunables.at(name) == tunable->default_value) values.erase(name);
    }
    for (const auto* key : {"peer_timeout", "peer_buffer_credits"}) {
      values[key] = ni.tunables.at(key);
    }
    if (values.emplace(config::partitions_key, "[0]").first->second == "[0]") {
      values.erase(config::partitions_key);
    }
  }

  json::array routes() const {
    json::array routes;
    for (const auto& route : service_.control.routes()) {
      routes.push_back(json::object{{"net", to_string(route.net)},
                                    {"gateway", to_string(route.gateway)},
                                    {"hop", route.hops},
                                    {"priority", route.priority}});
    }
    return routes;
  }

  json::array peers() {
    json::array peers;
    for (const auto& [primary, peer] : state_.peers) {
      json::object view{{"primary nid", to_string(primary)}, {"Multi-Rail", peer.multi_rail}};
      if (peer.lock_primary && keeps_own("lock primary")) view["lock primary"] = true;
      auto& nis = view["peer ni"].emplace_array();
      for (const auto& nid : grouped_by_net(peer.nids)) {
        nis.emplace_back(json::object_kind).as_object()["nid"] = to_string(nid);
      }
      peers.push_back(std::move(view));
    }
    return peers;
  }

  void add_settings(json::object& tree) {
    using Section = config::SettingKey::Section;
    json::object global;
    for (const auto& key : config::setting_keys()) {
      const auto stated = state_.stated.settings.find(key.name);
      const bool is_stated = stated != state_.stated.settings.end();
      const bool is_shown = key.section == Section::routing ? state_.settings.routing != 0
                                                            : key.section == Section::global;
      if (!is_stated && !(form_.with_defaults && is_shown)) continue;
      const std::uint32_t value = is_stated ? stated->second : value_of(key, state_.settings);
      if (key.name == "routing") {
        block(tree, "routing")["enable"] = value;
      } else if (key.section == Section::routing) {
        // lnetctl can size only the buffers of a router.
        if (state_.settings.routing == 0 && !keeps_own("buffers")) continue;
        block(tree, "buffers")[key.name.substr(0, key.name.find('_'))] = value;
      } else if (key.section == Section::global || keeps_own(key.name)) {
        global[key.name] = value;
      }
    }
    if (!global.empty()) tree["global"] = std::move(global);
  }

  const Service& service_;
  const config::Environment environment_;
  const config::State state_;
  const BackupForm form_;
  Backup backup_;
};

}  // namespace

Backup backup_view(const Service& service, BackupForm form) {
  const auto held = service.lock();
  return BackupWriter{service, form}.write();
}

}  // namespace ulnet::admin
