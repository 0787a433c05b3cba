#include <catch2/catch.hpp>

#include "testbed.hpp"
#include "verbs_double.hpp"

namespace verbs_test {

using verbs_double::Profile;

struct Testbed::Parts {
  Profile profile;
  verbs_double::Fabric fabric;
  std::vector<verbs_double::Device> devices;
};

std::vector<std::string> Testbed::profiles() {
  std::vector<std::string> names;
  for (const Profile& profile : Profile::all()) names.push_back(profile.name);
  return names;
}

std::vector<std::string> Testbed::profiles_with_windows() {
  std::vector<std::string> names;
  for (const Profile& profile : Profile::all()) {
    if (profile.windows && profile.advertises_windows && profile.send_with_invalidate)
      names.push_back(profile.name);
  }
  return names;
}

Testbed::Testbed(const std::string& profile) : parts_(std::make_unique<Parts>()) {
  parts_->profile = Profile::named(profile);
  address(1);
}

Testbed::~Testbed() {
  INFO("profile " << parts_->profile.name);
  CHECK(parts_->fabric.take_violations() == std::vector<std::string>{});
  CHECK(parts_->fabric.live_objects() == std::vector<std::string>{});
}

std::string Testbed::address(size_t index) {
  const auto address_of = [](size_t device) { return "192.0.2." + std::to_string(device + 1); };
  auto& devices = parts_->devices;
  while (devices.size() <= index) {
    devices.push_back(parts_->fabric.add_device(parts_->profile, address_of(devices.size())));
  }
  return address_of(index);
}

void Testbed::step() {}

void Testbed::expect_violation(const std::string& words) {
  const auto violations = parts_->fabric.take_violations();
  CHECK(!violations.empty());
  for (const std::string& violation : violations) CHECK_THAT(violation, Catch::Contains(words));
}

bool Testbed::can_switch_link() const { return true; }

void Testbed::set_link_up(bool up) {
  for (auto& device : parts_->devices) device.set_port_up(up);
}

verbs_double::Fabric& Testbed::fabric() { return parts_->fabric; }

verbs_double::Device Testbed::device(size_t index) { return parts_->devices.at(index); }

}  // namespace verbs_test
