#include "tests/conformance/subject.hpp"
#include "tests/lnd_tcp/sockets.hpp"

namespace ulnet::conformance {

std::vector<Subject> subjects() {
  using namespace tcp::test;
  std::vector<Subject> all;
  for (const std::string& engine : usable_engines()) {
    const TunableValues values{{"engine", engine}, {"accept_port", std::to_string(test_port)}};
    all.push_back({"tcp over " + engine, [values] {
                     return Setup{.driver = tcp_driver(),
                                  .interfaces = {InterfaceConfig{loopback_nid(1), {}, values},
                                                 InterfaceConfig{loopback_nid(2), {}, values}},
                                  .spans_processes = true};
                   }});
  }
  return all;
}

}  // namespace ulnet::conformance
