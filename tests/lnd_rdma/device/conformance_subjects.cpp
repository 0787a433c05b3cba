// The conformance suite over the RDMA driver, on whichever testbed this is linked with.
#include "lnd_rdma/driver.hpp"
#include "testbed.hpp"
#include "tests/conformance/subject.hpp"
#include "tests/support/events.hpp"

namespace ulnet::conformance {
namespace {

Subject on_testbed(const std::string& profile, const std::string& variant,
                   std::map<std::string, std::string> tunables) {
  tunables["service"] = "18984";  // Other suites may use the same device meanwhile.
  return {profile + variant, [=] {
            const auto bed = std::make_shared<verbs_test::Testbed>(profile);
            Setup setup{.keep_alive = bed,
                        .driver = rdma::make_driver(),
                        .spans_processes = profile == "device"};
            for (const std::size_t side : {0, 1}) {
              setup.interfaces[side] = {.nid = test::nid(bed->address(side) + "@o2ib"),
                                        .tunables = tunables};
            }
            return setup;
          }};
}

}  // namespace

std::vector<Subject> subjects() {
  const auto profiles = verbs_test::Testbed::profiles();
  std::vector<Subject> all;
  all.reserve(profiles.size() + 1);
  for (const std::string& profile : profiles) all.push_back(on_testbed(profile, "", {}));
  if (profiles.front() == "device") return all;  // An emulated guest is slow.
  all.push_back(
      on_testbed(profiles.front(), ", without extensions and with a shared receive queue",
                 {{"extensions", "0"}, {"shared_receive_queue", "1"}, {"peer_credits", "8"}}));
  return all;
}

}  // namespace ulnet::conformance
