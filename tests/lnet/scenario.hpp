// A simulated cluster for tests that tell one story each.
#pragma once

#include "tests/sim/traffic.hpp"
#include "tests/support/events.hpp"

namespace ulnet::sim {

struct Scenario {
  Host& add(std::initializer_list<const char*> nids, HostConfig config = {}) {
    for (const char* text : nids) config.nids.push_back(nid_of(text));
    Host& host = cluster.add(std::move(config));
    world.run_for(10ms);
    return host;
  }

  // PUTs one after another; returns how many succeeded.
  int send(Host& from, Host& to, int count, const Order& order = {}) {
    int succeeded = 0;
    while (count-- > 0) succeeded += traffic.run(from, to, order).status() == Errc::ok ? 1 : 0;
    return succeeded;
  }

  // How many of these successful PUTs arrived with each NID in the given place of their event.
  std::map<std::string, int> spread(Host& from, Host& to, int count,
                                    const Nid& (*of)(const Event&)) {
    std::map<std::string, int> counts;
    while (count-- > 0) {
      const Transfer& transfer = traffic.run(from, to);
      REQUIRE(transfer.status() == Errc::ok);
      ++counts[to_string(of(transfer.arrivals.at(0)))];
    }
    return counts;
  }
  static const Nid& source(const Event& event) { return event.source.nid; }
  static const Nid& target(const Event& event) { return event.target.nid; }
  static const Nid& sender(const Event& event) { return event.sender; }

  static control::PeerNiState peer_ni(Host& host, const Nid& nid) {
    const auto nis = host.control().peer(nid).value().nis;
    return *std::find_if(nis.begin(), nis.end(), [&](const auto& ni) { return ni.nid == nid; });
  }

  static control::Selector only(const char* text) {
    return {text, false, [one = nid_of(text)](const Nid& nid) { return nid == one; }};
  }

  static void change(Host& host, std::uint32_t control::Settings::*setting, std::uint32_t value) {
    host.config.settings.*setting = value;
    expect(host.control().set_settings(host.config.settings));
  }

  // Counts the lines of all hosts' logs that contain the text.
  long logged(std::string_view text) const {
    return std::count_if(log_lines.begin(), log_lines.end(),
                         [&](const std::string& line) { return line.find(text) != line.npos; });
  }

  Scenario() {
    cluster.log = [this](const Host& host, std::string_view text) {
      log_lines.emplace_back(text);
      UNSCOPED_INFO(world.now().time_since_epoch() / 1ms << " " << to_string(host.nid()) << ": "
                                                         << text);
    };
  }

  std::vector<std::string> log_lines;
  Cluster cluster{7};
  World& world = cluster.world;
  Fabric& fabric = *cluster.fabric;
  Traffic traffic{cluster};
};

using Spread = std::map<std::string, int>;

}  // namespace ulnet::sim
