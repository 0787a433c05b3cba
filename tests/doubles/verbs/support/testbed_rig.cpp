#include <catch2/catch.hpp>

#include "testbed.hpp"
#include "tests/rig/rig.hpp"

namespace verbs_test {

struct Testbed::Parts {
  std::vector<rig::Device> devices;
};

std::vector<std::string> Testbed::profiles() { return {"mlx5", "mlx5-roce", "bnxt_re", "irdma"}; }

std::vector<std::string> Testbed::profiles_with_windows() { return {"mlx5", "mlx5-roce"}; }

Testbed::Testbed(const std::string& profile) : parts_(std::make_unique<Parts>()) {
  rig::reset();
  parts_->devices = rig::Device::all(profile);
  if (parts_->devices.size() < 2) FAIL("run this under with-rig, with two devices of " + profile);
}

Testbed::~Testbed() {
  CHECK(rig::take_violations() == std::vector<std::string>{});
  for (const rig::Device& device : parts_->devices) {
    INFO("objects left on " << device.name());
    CHECK(device.usage() == rig::Usage{});
  }
}

std::string Testbed::address(size_t index) {
  const auto& devices = parts_->devices;
  return devices[index % devices.size()].address(1 + index / devices.size());
}

void Testbed::step() { rig::step(); }

// What a peer does wrong is an error completion here, which the test checks.
void Testbed::expect_violation(const std::string& /*words*/) {}

bool Testbed::can_switch_link() const { return true; }

void Testbed::set_link_up(bool up) {
  for (rig::Device& device : parts_->devices) device.set_port_up(up);
}

}  // namespace verbs_test
