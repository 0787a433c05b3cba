// The real RDMA driver over the verbs double. The world takes the place of the connector's thread,
// and decides when each device works.
#pragma once

#include "tests/sim/drivers/cables.hpp"
#include "verbs_double.hpp"

namespace ulnet::sim {

class RdmaNetwork {
 public:
  RdmaNetwork(World& world, const Cables& cables, Counters& sums)
      : world(world), sums(sums), cables_(cables) {}

  std::shared_ptr<lnd::Driver> make_driver();
  void choose_tunables(InterfaceConfig& config);
  void cables_changed();
  void reset(const Nid& nid);
  void verify();

  // For the driver's parts. Devices that may have work run soon, and then whoever sleeps on a
  // descriptor that has become readable is woken.
  void stir();
  struct Sleeper {
    std::function<std::array<int, 3>()> descriptors;
    std::function<void()> wake;
  };
  // It is watched for as long as it lives.
  void watch(const std::shared_ptr<Sleeper>& sleeper) { sleepers_.push_back(sleeper); }

  World& world;
  Counters& sums;
  std::uint64_t incarnations = 0;
  // How those of the double's complaints start that a hostile peer is to blame for.
  std::vector<std::string> excused_violations;

  void add_device(const Nid& nid, const verbs_double::Profile& profile);

 private:
  void run_devices();
  std::vector<std::string> take_violations();
  void wake_sleepers();
  void expire_retries_later();

  const Cables& cables_;
  verbs_double::Fabric fabric_;
  std::map<Nid, verbs_double::Device> devices_;
  std::vector<std::weak_ptr<Sleeper>> sleepers_;
  bool stirred_ = false, expiry_due_ = false, any_parted_ = false;
};

}  // namespace ulnet::sim
