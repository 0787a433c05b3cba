// The simulator's second seam: the same chaos, over the real TCP and RDMA drivers.
#include <ulnet/support/format.hpp>

#include "tests/sim/chaos.hpp"
#include "tests/sim/drivers/rdma_network.hpp"
#include "tests/sim/drivers/tcp_network.hpp"

namespace ulnet::sim {
namespace {

class DriverFabric final : public Fabric {
 public:
  DriverFabric(World& world, Counters& sums)
      : sums_(sums), tcp_(world, cables_, sums), rdma_(world, cables_, sums) {}

  std::vector<std::shared_ptr<lnd::Driver>> drivers(std::function<void()> /*wake*/) override {
    return {tcp_.make_driver(), rdma_.make_driver()};
  }

  void complete(InterfaceConfig& config) override {
    is_tcp(config.nid) ? tcp_.choose_tunables(config) : rdma_.choose_tunables(config);
  }

  void set_cable(const Nid& nid, Cable cable) override {
    cables_.states[nid] = cable;
    is_tcp(nid) ? tcp_.cable_changed(nid) : rdma_.cables_changed();
  }

  void set_partition(const Nid& a, const Nid& b, bool parted) override {
    cables_.set_partition(a, b, parted);
    rdma_.cables_changed();
  }

  void reset(const Nid& nid) override {
    is_tcp(nid) ? tcp_.streams.reset_all(nid) : rdma_.reset(nid);
  }

  // The verbs double moves whole messages in no time, and has one device for each address.
  bool can_shape(Net net) const override { return net.type == NetType::tcp; }
  void set_speed(const Nid& nid, std::size_t bytes_per_s) override {
    cables_.set_speed(nid, bytes_per_s);
  }
  void contest(const Nid& nid) override { cables_.contest(nid); }
  void make_steady() override { cables_.steady = true; }

  void verify() override {
    rdma_.verify();
    if (const std::size_t count = tcp_.streams.open_count(); count != 0) {
      throw Violation{fmt::format("the TCP driver left {} streams open", count)};
    }
    // No fault here changes a byte, so a peer that seems to break the protocol is a bug.
    for (const char* name : {"tcp: protocol_errors", "o2ib: protocol_errors"}) {
      const auto count = std::exchange(sums_[name], 0);  // The next seed must not inherit it.
      if (count != 0) throw Violation{"protocol", fmt::format("'{}' is {}", name, count)};
    }
  }

 private:
  static bool is_tcp(const Nid& nid) { return nid.net().type == NetType::tcp; }

  Counters& sums_;
  Cables cables_;
  TcpNetwork tcp_;
  RdmaNetwork rdma_;
};

// Prints how often the drivers took their rarer branches, and returns whether they took each.
bool reached_every_branch(Counters& sums) {
  bool all = true;
  for (const char* name :
       {"tcp: dials_failed", "tcp: dials_refused", "tcp: links_lost", "tcp: stalls",
        "tcp: messages_held", "o2ib: connection_races", "o2ib: connect_failures",
        "o2ib: completion_errors", "o2ib: port_downs", "o2ib: device_resets", "o2ib: credit_waits",
        "o2ib: messages_held", "o2ib: sends_inline", "o2ib: sends_chain", "o2ib: sends_copy",
        "o2ib: sends_rdma", "o2ib: invalidations_local", "o2ib: invalidations_remote"}) {
    fmt::print("{:>10}  {}\n", sums[name], name);
    all = all && sums[name] != 0;
  }
  return all;
}

}  // namespace
}  // namespace ulnet::sim

int main(int argc, char** argv) {
  using namespace ulnet::sim;
  constexpr unsigned runs_for_coverage = 400;  // Two for each seed.
  ulnet::Counters sums;
  unsigned runs = 0;
  const int status = chaos_main(argc, argv, [&](World& world) {
    ++runs;
    return std::make_unique<DriverFabric>(world, sums);
  });
  const bool has_one_story = std::count(argv, argv + argc, std::string_view{"--story"}) != 0;
  if (status != 0 || has_one_story || runs < runs_for_coverage || reached_every_branch(sums))
    return status;
  fmt::print(stderr, "violation: no seed reached one of the branches above\n");
  return 1;
}
