// Files that replace a running configuration, whole and cut short.
#include <catch2/catch.hpp>

#include "lnet/config/readers.hpp"
#include "lnet/config/reload_guard.hpp"
#include "tests/config/made_up_host.hpp"

namespace ulnet::config {
namespace {

using Catch::Contains;

struct Running {
  explicit Running(const std::vector<ConfigFile>& first) { REQUIRE(reload(first).empty()); }

  // Returns the errors.
  std::string reload(const std::vector<ConfigFile>& files) {
    static const Environment environment = made_up_host();
    Diagnostics diagnostics;
    Reading reading{environment, diagnostics};
    read_files(reading, files);
    State next = with_added({}, reading.config, environment, diagnostics);
    FileTexts next_texts = texts_of(files);
    if (!diagnostics.failed()) {
      refuse_accidental_loss({texts, next_texts, reading.config, state, next}, environment,
                             diagnostics);
    }
    std::string errors;
    for (const auto& problem : diagnostics.report().errors) errors += problem.error.detail + '|';
    if (!errors.empty()) return errors;
    state = std::move(next);
    texts = std::move(next_texts);
    return {};
  }

  State state;
  FileTexts texts;
};

const std::string yaml_nets = R"(net:
    - net type: tcp1
      local NI(s):
        - interfaces:
              0: eth1
          lnd tunables:
              tls_certificate: /etc/ulnet/node.pem
              tls_key: /etc/ulnet/node.key
              tls_ca: /etc/ulnet/ca.pem
              accept_port: 6988
              accept: secure
              check_address: 1
              allow_nids: 10.2.0.0/24@tcp1
)";
const std::string yaml_routes = R"(route:
    - net: o2ib
      gateway: 10.2.0.25@tcp1
    - net: o2ib2
      gateway: 10.2.0.26@tcp1
)";
const std::string yaml_settings = "routing:\n    enable: 1\nglobal:\n    drop_asym_route: 1\n";
const std::string conf_nets = R"x(options lnet networks="tcp1(eth1)" \
    routes="o2ib 10.2.0.25@tcp1" forwarding=enabled accept=secure accept_port=6988
)x";
const std::string conf_protections =
    R"(options ksocklnd check_address=1 tls_key=/etc/ulnet/node.key \
    tls_certificate=/etc/ulnet/node.pem tls_ca=/etc/ulnet/ca.pem allow_nids=10.2.0.0/24@tcp1
)";

TEST_CASE("no prefix of a file takes the net, all routes or a protection away") {
  const auto [name, text] = GENERATE(table<std::string, std::string>({
      {"site.yaml", "# Ours.\n" + yaml_nets + yaml_settings + yaml_routes},
      {"site.yaml", yaml_routes + yaml_settings + yaml_nets},
      {"site.conf", "# Ours.\n" + conf_nets + conf_protections},
      {"site.conf", conf_protections + conf_nets},
  }));
  // What was cut may be the loaded text, an edited one, or a file that the node has never seen.
  const std::string_view history = GENERATE(as<std::string_view>{}, "loaded", "edited", "unseen");
  const std::string new_name = history == "unseen" ? "new-" + name : name;
  const std::string heading = history == "edited" ? "# Edited.\n" : "";
  const Running whole{{{name, text}}};
  std::size_t refused = 0;
  for (std::size_t size = 0; size <= text.size(); ++size) {
    const std::string prefix = heading + text.substr(0, size);
    CAPTURE(prefix);
    Running node = whole;
    if (const auto errors = node.reload({{new_name, prefix}}); !errors.empty()) {
      REQUIRE(size < text.size());
      REQUIRE_THAT(errors, Contains(new_name));
      ++refused;
      continue;
    }
    REQUIRE(node.state.interfaces.size() == 1);
    REQUIRE(node.state.interfaces[0].nid == nid("10.2.0.1@tcp1"));
    REQUIRE(node.state.interfaces[0].tunables == whole.state.interfaces[0].tunables);
    REQUIRE(node.state.settings == whole.state.settings);
    REQUIRE(node.state.routes.contains({*Net::parse("o2ib"), nid("10.2.0.25@tcp1")}));
  }
  CHECK(refused > text.size() / 2);
}

TEST_CASE("one of several files is not emptied in silence") {
  const ConfigFile nets{"a.conf", "options lnet networks=tcp(eth0)\n"};
  const std::string text =
      GENERATE(as<std::string>{}, "route: [{net: tcp1, gateway: 10.1.0.9}]\n",
               "peer: [{primary nid: 10.1.0.9}]\n", "options lnet lnet_retry_count=1\n");
  Running node{{nets, {"b", text}}};
  CHECK_THAT(node.reload({nets, {"b", ""}}), Contains("b: the file is empty"));
  CHECK_THAT(node.reload({nets, {"b", "# Ours.\n"}}),
             Contains("b: the file has nothing but comments"));
  CHECK(node.reload({nets, {"b", "route: []\n"}}).empty());
}

TEST_CASE("a router does not lose a net to a file that was cut at a line's end") {
  const std::string first = "routing: {enable: 1}\nnet:\n- {net: tcp, interfaces: eth0}\n";
  Running node{{{"f", first + "- {net: tcp1, interfaces: eth1}\n"}}};
  CHECK_THAT(node.reload({{"f", first}}),
             Contains("cut short") && Contains("10.2.0.1@tcp1 would go"));
  CHECK(node.reload({{"f", first + "# tcp1 is gone.\n"}}).empty());
}

TEST_CASE("what a file asks for in so many words is done") {
  const std::string net = "net:\n- {net: tcp, interfaces: eth0}\n";
  const std::string route = "route:\n- {net: o2ib, gateway: 10.1.0.8}\n";
  const std::string options = "options lnet networks=tcp(eth0)";
  const auto [before, after] = GENERATE_COPY(table<std::string, std::string>({
      {net + route, "net: []\n"},
      {net + route, net + "route: []"},
      {net + route + "- {net: o2ib, gateway: 10.1.0.9}\n", net + route},
      {net + route, net + "route:\n- {net: o2ib, gateway: 10.1.0.9}\n"},
      {net + "- {net: tcp1, interfaces: eth1}\n", net},
      {net, "net:\n- {net: tcp1, interfaces: eth1}\n"},
      {net + "routing: {enable: 1}\n", net + "routing: {enable: 0}\n"},
      {options + " routes=\"o2ib 10.1.0.8\"\n", options + " routes=\"\"\n"},
      {options + " accept=secure\n", options + " accept=auto\n"},
      {"options ksocklnd allow_nids=tcp\n", "options ksocklnd allow_nids=*\n"},
  }));
  CAPTURE(before, after);
  const ConfigFile stock{"/etc/lnet.conf", "# Nothing.\n"};
  Running node{{{"f", before}, stock}};
  CHECK(node.reload({{"f", after}, stock}) == "");
}

}  // namespace
}  // namespace ulnet::config
