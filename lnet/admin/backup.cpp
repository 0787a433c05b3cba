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
  BackupWriter(const Service& service, bool for_lnetctl)
      : service_(service),
        environment_(service.environment()),
        state_(service.state(true)),
        for_lnetctl_(for_lnetctl) {}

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
    return !for_lnetctl_;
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
      for (const auto& nid : peer.nids) {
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
      if (stated == state_.stated.settings.end()) continue;
      if (key.name == "routing") {
        block(tree, "routing")["enable"] = stated->second;
      } else if (key.section == Section::routing) {
        // lnetctl can size only the buffers of a router.
        if (state_.settings.routing == 0 && !keeps_own("buffers")) continue;
        block(tree, "buffers")[key.name.substr(0, key.name.find('_'))] = stated->second;
      } else if (key.section == Section::global || keeps_own(key.name)) {
        global[key.name] = stated->second;
      }
    }
    if (!global.empty()) tree["global"] = std::move(global);
  }

  const Service& service_;
  const config::Environment environment_;
  const config::State state_;
  const bool for_lnetctl_;
  Backup backup_;
};

}  // namespace

Backup backup_view(const Service& service, bool for_lnetctl) {
  const auto held = service.lock();
  return BackupWriter{service, for_lnetctl}.write();
}

}  // namespace ulnet::admin
