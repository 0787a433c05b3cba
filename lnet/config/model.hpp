// What files or a command ask for, before it is compared with a node.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/admin.hpp>
#include <ulnet/control/topology.hpp>
#include <ulnet/lnd/driver.hpp>

#include "lnet/config/host.hpp"

namespace ulnet::config {

using TunableValues = std::map<std::string, std::string>;
using DriverOptions = std::map<NetType, TunableValues>;

// Where TunableValues hold an interface's CPU partitions.
inline constexpr const char* partitions_key = "CPT";

// "site.yaml:6"; empty for a command.
using Place = std::string;

struct InterfaceRequest {
  Place place;
  Net net;
  std::string device{};
  std::optional<Nid> nid{};  // With no device either: the default interface.
  TunableValues tunables{};
};

struct RouteRequest {
  Place place;
  control::RouteConfig route;
  // From a `routes=` string, which every node of a site shares: it may be meant for others.
  bool site_wide = false;
  std::string written{};  // The gateway, if the text was not its canonical form.
};

struct PeerRequest {
  Place place;
  control::PeerConfig peer;
  bool multi_rail_given = false;
};

struct PolicyRequest {
  Place place;
  control::Policy policy;
  std::optional<std::size_t> index{};
};

struct SettingRequest {
  Place place;
  std::uint32_t value = 0;
};

// A `ping:` or `discover:` block.
struct Action {
  std::string command;
  std::vector<std::string> nids;
};

struct Config {
  std::vector<InterfaceRequest> interfaces;
  std::vector<RouteRequest> routes;
  std::vector<PeerRequest> peers;
  std::size_t peer_nid_count = 0;
  std::vector<PolicyRequest> policies;
  std::map<std::string, SettingRequest, std::less<>> settings;
  std::map<std::string, std::uint32_t, std::less<>> idle_settings;  // Those without effect.
  DriverOptions driver_options;                 // Defaults for every interface of a type.
  std::multimap<NetType, Error> driver_errors;  // They count if a net uses that driver.
  std::vector<Action> actions;
  std::set<std::string> sections;           // The top-level keys that were seen.
  std::vector<std::size_t> modprobe_files;  // Indexes into the files that were read.
  // "net" and "route", if a file says in so many words that there is none: `route: []`.
  std::set<std::string> emptied_sections;
  // Module options that name no net ask for the default one, unless there is another.
  std::optional<Place> default_net;
};

// What reading and planning depend on.
struct Environment {
  Host host;
  std::map<NetType, std::vector<lnd::Tunable>> drivers;
  DriverOptions forced{};
  bool lenient = false;
  std::map<NetType, const lnd::Driver*> checks{};
};

class Diagnostics {
 public:
  // The section of the errors that follow.
  void enter(std::string_view section) { section_ = section; }

  void error(const Place& place, const Error& error);
  // Reports a failure, and says whether the result was good.
  template <class T>
  bool check(const Place& place, const Result<T>& result) {
    if (!result) error(place, result.error());
    return static_cast<bool>(result);
  }
  void warn(const Place& place, std::string_view text);
  void unknown_key(const Place& place, std::string_view key, std::string_view within,
                   const std::vector<std::string_view>& known, bool lenient);
  // All such keys share one warning.
  void no_effect(std::string_view key) { without_effect_.emplace(key); }
  // Ends reading, once a limit is passed.
  void give_up(const Place& place, const Error& error);

  bool failed() const { return !report_.errors.empty(); }
  bool gave_up() const { return gave_up_; }
  ImportReport report() const;

 private:
  ImportReport report_;
  std::string section_ = "file";
  std::set<std::string, std::less<>> without_effect_;
  bool gave_up_ = false;
};

// What a reader works on. The `add` calls check the limits that hold for all files together.
struct Reading {
  const Environment& environment;
  Diagnostics& diagnostics;
  Config config{};

  void add_interface(InterfaceRequest request);
  // Each net gets each gateway.
  void add_routes(const RouteRequest& shape, const std::vector<Net>& nets,
                  const std::vector<Nid>& gateways);
  void add_peer(PeerRequest request);
  void add_policy(PolicyRequest request);
  // The partitions of `CPT` or of `networks=`. A node has one, so they are only kept for backups.
  void add_partitions(InterfaceRequest& request, const Place& place, std::string_view text);
};

inline constexpr std::int64_t max_priority = UINT32_MAX;
// 1 to 255, or -1.
Result<int> parse_hops(std::string_view text);

}  // namespace ulnet::config
