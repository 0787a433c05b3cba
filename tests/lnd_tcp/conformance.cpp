#include "tests/conformance/subject.hpp"
#include "tests/lnd_tcp/authority.hpp"
#include "tests/lnd_tcp/sockets.hpp"

namespace ulnet::conformance {
namespace {

using namespace tcp::test;

Setup pair_with(TunableValues values) {
  values["accept_port"] = std::to_string(test_port);
  values["shared_memory"] = "0";  // tests/lnd_shm/ runs the suite with it.
  return {.driver = tcp_driver(),
          .interfaces = {InterfaceConfig{loopback_nid(1), {}, values},
                         InterfaceConfig{loopback_nid(2), {}, values}},
          .spans_processes = true};
}

// A target in another process is killed, so it uses ours and makes none to leave behind.
TunableValues with_certificate(TunableValues values) {
  constexpr const char* variable = "ULNET_TEST_CERTIFICATES";
  if (std::getenv(variable) == nullptr) {
    static const Authority authority;
    authority.issue("node", "URI:lnet:127.0.0.0/8@tcp");
    ::setenv(variable, authority.folder().c_str(), 1);
  }
  values.merge(tls_tunables(std::getenv(variable), "node"));
  return values;
}

}  // namespace

std::vector<Subject> subjects() {
  std::vector<Subject> all;
  for (const std::string& engine : usable_engines()) {
    const TunableValues values{{"engine", engine}};
    all.push_back({"tcp over " + engine, [values] { return pair_with(values); }});
    all.push_back({"tls over " + engine, [values] { return pair_with(with_certificate(values)); }});
  }
  return all;
}

}  // namespace ulnet::conformance
