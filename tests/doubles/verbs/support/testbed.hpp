// Where a verbs test runs. A test compiled once is linked three times: with testbed_double.cpp it
// runs over each profile of the double, with testbed_rig.cpp over each provider of the rig, and
// with testbed_real.cpp over a device.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace verbs_double {
class Device;
class Fabric;
}  // namespace verbs_double

namespace verbs_test {

// Destroying it fails the test if the double saw a misuse or holds a leaked object.
class Testbed {
 public:
  // The double's profiles, the rig's models, or the one name "device".
  static std::vector<std::string> profiles();
  // Those of them that have memory windows and SEND_WITH_INV, as Soft-RoCE does.
  static std::vector<std::string> profiles_with_windows();

  explicit Testbed(const std::string& profile);
  ~Testbed();

  // A real device has two addresses. The double has a device for each address asked for.
  std::string address(size_t index);
  // Lets devices that run on a thread of their own catch up.
  void step();
  // The test has just misused verbs on purpose; the double must have said so, in these words.
  void expect_violation(const std::string& words);
  // Only in a lab guest or over the double.
  bool can_switch_link() const;
  void set_link_up(bool up);

  // Only for tests that are never linked with rdma-core.
  verbs_double::Fabric& fabric();
  verbs_double::Device device(size_t index);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace verbs_test
