// The readers and the planner, on a host that is made up.
#include <catch2/catch.hpp>
#include <random>

#include <ulnet/support/format.hpp>

#include "lnet/config/apply.hpp"
#include "lnet/config/pattern.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/settings.hpp"
#include "tests/config/made_up_host.hpp"

namespace ulnet::config {
namespace {

using Catch::Contains;

struct Loaded {
  State state;
  std::string changes, errors, warnings;  // Each item ends in '|'.
};

Loaded load(const std::vector<ConfigFile>& files, const State& from = {}, bool lenient = false) {
  auto environment = made_up_host();
  environment.lenient = lenient;
  Diagnostics diagnostics;
  Reading reading{environment, diagnostics};
  read_files(reading, files);
  Loaded loaded{with_added(from, reading.config, environment, diagnostics), {}, {}, {}};
  const auto report = diagnostics.report();
  for (const auto& problem : report.errors) loaded.errors += problem.error.detail + '|';
  for (const auto& warning : report.warnings) loaded.warnings += warning + '|';
  if (!report) return loaded;
  for (const auto& change : describe_changes(from, loaded.state, environment)) {
    loaded.changes += change + '|';
  }
  return loaded;
}

Loaded yaml(const std::string& text) { return load({{"f.yaml", text}}); }
Loaded conf(const std::string& text) { return load({{"f.conf", text}}); }

std::string expanded(std::string_view list) {
  const auto nids = expand_nids(list);
  return nids ? fmt::format("{}", fmt::join(*nids, " ")) : "error: " + nids.error().detail;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != text.npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

const std::string one_net = "net:\n  - net type: tcp\n    interfaces: [eth0]\n";
const std::string eth0_added = "+ net 10.1.0.1@tcp on eth0|";

TEST_CASE("ranges expand in order, and each NID comes once") {
  const auto [text, result] = GENERATE(table<std::string, std::string>({
      {"10.0.[1,2].[4-8/4]@tcp01", "10.0.1.4@tcp1 10.0.1.8@tcp1 10.0.2.4@tcp1 10.0.2.8@tcp1"},
      {"10.0.0.[5,6],10.0.0.6@tcp0 7@gni", "10.0.0.5@tcp 10.0.0.6@tcp 7@gni"},
      {"[4294967294-4294967295]@kfi", "4294967294@kfi 4294967295@kfi"},
      {"12345-10.0.0.1@o2ib fd00::2@tcp", "10.0.0.1@o2ib fd00::2@tcp"},
      {"localhost@tcp2", "127.0.0.1@tcp2"},
      {"10.0.0.[9-3]", "ends below its start"},
      {"10.0.0.[250-256]", "256 is above 255"},
      {"10.0.0.[[1-2]]", "one pair of brackets"},
      {"10.0.0.[1-4/0]", "LO-HI/STEP"},
      {"10..0.[1-2]", "four octets"},
      {"1@tcp", "IPv4"},
      {"0@lo1", "takes no number"},
      {"10.0.0.*@tcp", "wildcard"},
      {"10.0.0.0/24@tcp", "prefix"},
      {"10.[0-255].[0-255].[0-255]", "limit of 65536"},
      {"[0-4294967295]@gni", "limit of 65536"},
  }));
  if (result.find('@') != result.npos) {
    CHECK(expanded(text) == result);
  } else {
    CHECK_THAT(expanded(text), Contains("error: ") && Contains(result));
  }
}

TEST_CASE("patterns match") {
  const auto matches = [](const char* pattern, const char* text) {
    return parse_selector(pattern)->matches(nid(text));
  };
  CHECK(matches("10.0.*.[2-8/3]@tcp1", "10.0.77.5@tcp1"));
  CHECK(!matches("10.0.*.[2-8/3]@tcp1", "10.0.77.6@tcp1"));
  CHECK(matches("10.0.0.128/25@tcp", "10.0.0.200"));
  CHECK(!matches("10.0.0.128/25@tcp", "10.0.0.127"));
  CHECK(matches("10.0.0.129@tcp[1-3/2]/25", "10.0.0.200@tcp3"));
  CHECK(!matches("10.0.0.129@tcp/25", "10.0.0.127"));
  CHECK(!parse_selector("10.0.0.0/8@tcp/25"));
  CHECK(matches("fd00::/16@tcp", "fd00:1::9"));
  CHECK(!matches("*.*.*.*@tcp", "fd00::9"));
  CHECK(matches("o2ib[1-3]", "10.0.0.1@o2ib2"));
  CHECK(!matches("*@tcp", "10.0.0.1@tcp1"));
  CHECK(parse_selector("tcp0")->text == "tcp");
  CHECK(parse_selector("tcp")->whole_nets);
}

TEST_CASE("a range matches exactly what it expands to") {
  const unsigned seed = 5;
  CAPTURE(seed);
  std::mt19937 random{seed};
  for (int round = 0; round < 100; ++round) {
    const unsigned low = random() % 256, high = low + random() % (256 - low);
    const auto text =
        fmt::format("10.0.0.[{}-{}/{},{}]", low, high, 1 + random() % 9, random() % 256);
    const auto nids = *expand_nids(text);
    const auto pattern = *NidPattern::parse(text);
    std::set<Nid> matched;
    for (std::uint32_t last = 0; last < 512; ++last) {
      const Nid candidate{address_net, 10U << 24 | last};
      if (pattern.matches(candidate)) matched.insert(candidate);
    }
    REQUIRE(matched == std::set<Nid>(nids.begin(), nids.end()));
  }
}

TEST_CASE("every way to write an interface gives the same one") {
  const std::string text = GENERATE(
      as<std::string>{}, "net:\n- net type: tcp0\n  local NI(s):\n  - interfaces:\n      0: eth0\n",
      "net:\n-     net type: TCP\n      Local NI(s):\n      -     nid: 10.1.0.1@tcp\n",
      "net:\n  - net: tcp\n    nid: 10.1.0.1@tcp\n    status: down\n    tunables:\n      CPT: "
      "\"[0,1]\"\n",
      "net:\n  - nid: 10.1.0.1@tcp\n", "net:\n  - nid: <address>@tcp\n    interfaces: eth0\n",
      "net:\n  - net: tcp\n    local NI(s):\n      - nid: 10.9.9.9@tcp\n        interfaces: "
      "[eth0]\n",
      "net:\n  - net type: tcp\n",
      "net:\n  net_type: tcp\n  interfaces:\n    - 0: eth0\n  lnd tunables:\n  CPT: [0, 7]\n",
      "net:\n\t# tabs\n\t\n  - net type:\ttcp\t\n    interfaces: [\n\t\teth0]\n",
      "---\nnet:\n  - net type: lo\n    local NI(s): junk\n...\n---\nnet: [{net type: "
      "tcp}]\nroute:\n",
      "ip2nets:\n  - net-spec: tcp\n    ip-range: {0: 10.1.0.1}\n  - net-spec: tcp\n    "
      "interfaces: eth1\n",
      "options lnet networks=tcp0(eth0)",
      "options lnet networks = \"tcp(eth0[0,1])[0], lo\" # a \u201ccomment\u201d\n",
      "options lnet \\  \r\n  'networks=\"tcp(eth0),\\\r\n tcp(eth0)\"'\r\n",
      "options ksocklnd nscheds=4\ninstall lnet /bin/false 'unclosed\noptions lustre x=1\n",
      "options lnet ip2nets=\"tcp(eth0) 10.2.0.* # by eth1; tcp5(eth1) 10.3.*.*\"");
  CAPTURE(text);
  const auto loaded = conf(text);
  CHECK(loaded.errors.empty());
  CHECK(loaded.changes == eth0_added);
}

TEST_CASE("a file means the same however it was saved") {
  const std::string clean =
      GENERATE(one_net + "route:\n  - net: o2ib\n    gateway: 10.1.0.9\n",
               std::string{"options lnet networks=\"tcp(eth0)\" \\\n  routes=\"o2ib 10.1.0.9\"\n"});
  for (const auto& text : {clean, "\ufeff" + clean, "# caf\xe9\n" + clean,
                           replaced(clean, "\n", " \r\n"), replaced(clean, "\n", "\r")}) {
    CAPTURE(text);
    CHECK(load({{"stdin", text}}).changes ==
          eth0_added + "+ route o2ib via 10.1.0.9@tcp hop -1 priority 0|");
  }
}

TEST_CASE("an error names the file, the line, the word and the cure") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"global:\n  retry_cuont: 2\n",
       ":2: invalid key 'retry_cuont' in global; did you mean 'retry_count'?"},
      {"global:\n  retry_count:\n", ":2: no value for retry_count"},
      {"global:\n  discovery: maybe\n", ":2: invalid value 'maybe' for discovery"},
      {"global:\n  transaction_timeout: 3\n  retry_count: 5\n", "retry_count"},
      {"routes:\n", ":1: invalid key 'routes' in the top level; did you mean 'route'?"},
      {"show:\n  - net:\n      errno: -100\n", ":1: invalid key 'show'"},
      {"net:\n  - net type: tcp\n    interfaces:\n      0: ib0\n",
       ":4: no interface ib0 on this host (it has eth0, eth1)"},
      {"net:\n  - net type: tcp\n    interfaces: spare\n", ":3: interface spare has no IP address"},
      {"net:\n  - nid: 10.7.0.1@tcp\n",
       ":2: no interface of this host has the address of 10.7.0.1@tcp"},
      {"net:\n  - net type: gni\n", "no driver for gni"},
      {"net:\n  - net type: tcp\n   nid: x\n", ":3: invalid YAML at 'nid: x'"},
      {one_net + "    tunables: {peer_credit: 8}\n", "did you mean 'peer_credits'?"},
      {one_net + "    tunables: {credits: lots}\n", ":4: invalid value 'lots' for credits"},
      {one_net + "route:\n  - {net: tcp, gateway: 10.1.0.9}\n", ":5: tcp is a local net"},
      {one_net + "route:\n  - {net: gni, gateway: 10.1.0.9@tcp01}\n",
       "('10.1.0.9@tcp01') is on no local net"},
      {one_net + "route:\n  - net: gni\n    gateway: 10.1.0.9\n    net: kfi\n",
       ":7: invalid key 'net': it comes twice"},
      {"peer:\n  - primary nid: 1@gni\n    Multi-Rail: often\n", ":3: invalid value 'often'"},
      {"peer:\n  - primary nid: 1@gni\n  - {primary nid: 2@gni, peer ni: [1@gni]}\n",
       ":3: 1@gni is in two peers"},
      {"peer:\n  - {primary nid: 0@gni, peer ni: ['[1-128]@gni']}\n", "limit of 128 NIDs"},
      {"udsp:\n  - {src: tcp, rte: tcp}\n", ":2: invalid value: a udsp rule"},
      {"ip2nets:\n  - {net-spec: tcp, ip-range: 10.9.*.*}\n", ":2: no ip2nets rule applies"},
      {"options lnet \\\n netwroks=tcp\n",
       ":2: invalid key 'netwroks' in options lnet; did you mean 'networks'?"},
      {"options lnet networks=tcp\noptions lnet ip2nets=\"tcp *.*.*.*\"",
       ":2: ip2nets cannot be given together"},
      {one_net + "    CPT: \"[]\"\n", ":4: invalid value '[]' for CPT"},
      {one_net + "    CPT: []\n", ":4: invalid value '[]' for CPT"},
      {"options lnet forwarding=yes", ":1: invalid value 'yes' for forwarding"},
      {"options lnet networks=\"tcp", ":1: the quote in"},
      {"options lnet networks=tcp\n routes=x\n", ":2: invalid key 'routes=x'"},
      {"options lnet routes=\"o2ib 2\"", "no value for the gateway"},
      {"option lnet networks=tcp", "did you mean 'options'?"},
  }));
  CAPTURE(text);
  CHECK_THAT(conf(text).errors, Contains("f.conf:") && Contains(message));
}

TEST_CASE("all errors are reported, and leniency spares only unknown keys") {
  const std::string text = "vendor: 1\nglobal: {discovery: 9}\n";
  CHECK_THAT(yaml(text).errors, Contains("vendor") && Contains("discovery"));
  const auto lenient = load({{"f.yaml", text}}, {}, true);
  CHECK_THAT(lenient.errors, !Contains("vendor") && Contains("discovery"));
  CHECK_THAT(lenient.warnings, Contains("vendor"));
}

TEST_CASE("one routes string serves every node of a site") {
  const std::string routes =
      " routes=\"tcp 10.2.0.9@tcp1; o2ib[1-2] 2 10.1.0.8@tcp:1 10.1.0.9:4; o2ib1 10.1.0.8; "
      "gni 10.5.0.1@tcp7; kfi 10.2.0.1@tcp1\"";
  CHECK(conf("options lnet networks=tcp(eth0)" + routes).changes ==
        eth0_added +
            "+ route o2ib1 via 10.1.0.8@tcp hop 2 priority 1|+ route o2ib1 via 10.1.0.9@tcp hop 2 "
            "priority 4|+ route o2ib2 via 10.1.0.8@tcp hop 2 priority 1|+ route o2ib2 via "
            "10.1.0.9@tcp hop 2 priority 4|");
  const std::string router = "options lnet networks=tcp(eth0),tcp1(eth1)" + routes;
  CHECK(conf(router).state.settings.routing == 1);
  CHECK(conf(router + " forwarding=disabled").state.settings.routing == 0);
}

TEST_CASE(
    "a route that is skipped or a module that is ignored gets a warning if it seems mistyped") {
  const auto warnings = [](const std::string& routes) {
    return conf("options lnet networks=tcp(eth0) routes=\"" + routes + '"').warnings;
  };
  CHECK(warnings("tcp1 10.1.0.9@tcp; tcp 10.2.0.9@tcp1; tcp2 10.2.0.9@tcp1").empty());
  CHECK(warnings("tcp 10.2.0.9@tcp1").empty());
  CHECK_THAT(warnings("tcp 10.1.0.9@tcp"), Contains("f.conf:1: the route to tcp through 10.1.0.9"));
  CHECK_THAT(warnings("tcp1 10.1.0.8@tcp; tcp1 10.1.0.9@tcp1"), Contains("on another net"));
  CHECK_THAT(warnings("tcp1 10.1.0.8@tcp; tcp1 10.1.0.9@tcp2"), Contains("calls that net tcp|"));
  CHECK_THAT(warnings("tcp1 10.9.0.9@tcp2"), Contains("every entry of routes is skipped"));

  CHECK_THAT(conf("options lent routes=x").warnings, Contains("did you mean 'lnet'?"));
  CHECK_THAT(conf("options ksoclnd credits=8").warnings, Contains("did you mean 'ksocklnd'?"));
  CHECK_THAT(conf("options lustre x=1\noptions kfilnd x=1\noptions libata x=1").warnings,
             !Contains("ignored"));
}

TEST_CASE("a mask where one NID is wanted is refused as a mask") {
  for (const char* mask : {"10.1.0.0/24@tcp", "10.1.0.0@tcp/24", "10.1.0.*@tcp"}) {
    CHECK_THAT(resolve_process_id(mask).error().detail, Contains("a wildcard or a prefix"));
  }
}

TEST_CASE("options add up across files, and YAML overrides them") {
  const auto loaded =
      load({{"lnet.conf", one_net + "    tunables: {peer_credits: 4, timeout: 9}\n"},
            {"a.conf",
             "options ksocklnd credits=11 peer_credits=2 nscheds=1\n"
             "options lnet lnet_peer_discovery_disabled=1 portal_rotor=3"},
            {"b.conf", "options ksocklnd credits=77\noptions lnet accept_port=7988"},
            {"lnet_routes.conf", "tcp1: { gateway: 10.1.0.[6-7]@tcp, hop: 2 }\n"}});
  REQUIRE(loaded.errors.empty());
  REQUIRE(loaded.state.interfaces.size() == 1);
  const auto& tunables = loaded.state.interfaces[0].tunables;
  CHECK(tunables.at("credits") == "77");
  CHECK(tunables.at("peer_credits") == "4");
  CHECK(tunables.at("sock_timeout") == "9");
  CHECK(tunables.at("accept_port") == "7988");
  CHECK(loaded.state.settings.discovery == 0);
  CHECK(loaded.state.routes.size() == 2);
  CHECK(loaded.warnings ==
        "b.conf:1: credits was set at a.conf:1 too; the last one wins|"
        "accepted, but only kernel LNet has a use for: nscheds, portal_rotor|");
}

TEST_CASE("a driver's options matter only if a net uses it") {
  const std::string options = "options ksocklnd conns_per_peer=4000\noptions lnet networks=";
  CHECK(conf(options + "lo").errors.empty());
  CHECK_THAT(conf(options + "tcp").errors, Contains("f.conf:1: invalid value '4000'"));
  CHECK(yaml(one_net + "    lnd tunables: {map_on_demand: 1}").changes == eth0_added);
}

TEST_CASE("small things that files do") {
  CHECK_THAT(yaml("ip2nets:\n- net-spec: tcp\n  ip-range:\n").errors, Contains(":3: no value"));
  CHECK_THAT(conf("# old \\\noptions lnet networks=tcp1\n").warnings,
             Contains(":2: this line is part"));
  CHECK(load({{"/etc/lnet.conf", "# nothing\n"}}).changes.empty());
  CHECK(conf("# nothing\n").changes == eth0_added);
  CHECK(yaml("net: [{nid: 10.1.0.2@tcp, interfaces: eth0}]").changes ==
        "+ net 10.1.0.2@tcp on eth0|");
  CHECK(yaml("net: [{nid: 'fd00::1@tcp'}]").changes == "+ net fd00::1@tcp on eth0|");
  CHECK(yaml("global: {transaction_timeout: 2, retry_count: 1}").errors.empty());
  CHECK(yaml("global: {health_sensitivity: 0}").state.settings.retry_count == 0);
  const auto interval = [](const std::string& options) {
    return conf("options lnet " + options).state.settings.alive_router_check_interval;
  };
  CHECK(interval("live_router_check_interval=300") == 300);
  CHECK(interval("alive_router_check_interval=7 live_router_check_interval=300") == 7);
  CHECK(interval("live_router_check_interval=300 alive_router_check_interval=7") == 7);
  CHECK_THAT(conf("options ko2iblnd-opa peer_credits=128").warnings,
             Contains("f.conf:1: the options of the alias ko2iblnd-opa are not applied"));
  CHECK(yaml("numa: {range: 7}").state.settings.numa_range == 7);
  CHECK(yaml("udsp: [{src: tcp0, dst: NA, action: {priority: 0}}]").changes ==
        "+ udsp src tcp priority 0 idx 0|");
  CHECK(yaml("udsp: [{src: tcp0, dst: tcp0, action: {priority: 1}}]").changes ==
        "+ udsp src tcp dst tcp priority 0 idx 0|");
  CHECK_THAT(
      conf("options lnet ip2nets=\"tcp(eth0) 10.1.*.* # a \\\n tcp1(eth1) 10.2.0.*\"").warnings,
      Contains("hides 'tcp1(eth1) 10.2.0.*'"));
  const auto anchored = yaml(
      "net:\n- {net: tcp, tunables: &t {credits: 9, peer_credits: 3}}\n"
      "- {net: tcp1, tunables: {<<: *t, peer_credits: 5}}\n");
  CHECK(anchored.state.interfaces.at(1).tunables.at("credits") == "9");
  CHECK(anchored.state.interfaces.at(1).tunables.at("peer_credits") == "5");
}

TEST_CASE("a second import changes nothing, and a changed tunable says what it costs") {
  const ConfigFile file{"f.yaml", one_net + "peer: [{primary nid: 1@gni, peer ni: [2@gni]}]\n"};
  const State first = load({file}).state;
  CHECK(load({file}, first).changes.empty());
  CHECK(load({{"f", one_net + "    tunables: {conns_per_peer: 3}"}}, first).changes ==
        "~ net 10.1.0.1@tcp on eth0, conns_per_peer 3|");
  CHECK_THAT(load({{"f", one_net + "    tunables: {tos: 8}"}}, first).changes,
             Contains("restarts"));
}

TEST_CASE("what is beyond a limit is refused") {
  std::string bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n";
  for (int i = 1; i < 12; ++i) {
    bomb +=
        fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}, *a{1}, *a{1}, *a{1}, *a{1}]\n", i, i - 1);
  }
  CHECK_THAT(yaml(bomb).errors, Contains("aliases expand past the limit"));
  CHECK_THAT(yaml("net: &self [*self]").errors, Contains("no anchor"));
  CHECK_THAT(yaml("net: " + std::string(100'000, '[')).errors, Contains("nested deeper"));
  CHECK_THAT(conf("options lnet routes=\"o2ib[0-9999] 10.1.[0-99].[0-255]\"").errors,
             Contains("limit of 100000 routes"));
  CHECK_THAT(conf("options lnet " + std::string(2 << 20, 'x')).errors, Contains("limit of 1 MiB"));
  CHECK_THAT(yaml(std::string{"net:\0", 5}).errors, Contains("NUL"));
}

TEST_CASE("a damaged file is read or refused, and a refusal says where") {
  const unsigned seed = 11;
  CAPTURE(seed);
  std::mt19937 random{seed};
  // No letters: a damaged NID must not become a host name to look up.
  constexpr std::string_view noise = " \t\n\\\"'#:;,-=@*&[](){}./019";
  const std::string samples[] = {
      one_net +
          "route:\n  - net: o2ib\n    gateway: 10.1.0.[8-9]\n    hop: 2\n"
          "peer: [{primary nid: 10.0.0.1, peer ni: [{nid: 10.0.0.2}]}]\n",
      "options lnet ip2nets=\"tcp(eth0[0]) 10.1.0.[1-9/2]\" routes=\"o2ib 2 10.1.0.9:1\"\n",
      "tcp1: { gateway: 10.1.0.9, hop: 2 }\n"};
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = samples[round % 3];
    text.replace(random() % text.size(), random() % 2, 1, noise[random() % noise.size()]);
    const auto errors = conf(text).errors;
    refused += errors.empty() ? 0 : 1;
    if (!errors.empty() && !errors.starts_with("f.conf:")) FAIL(text << " gave " << errors);
  }
  CHECK(refused > 1000);
}

TEST_CASE("a list of NID ranges may be written in any way, and a bad one has its line") {
  const auto with = [](const std::string& tunables) {
    return yaml("net:\n- net type: tcp\n  interfaces: eth0\n  lnd tunables:\n    " + tunables);
  };
  const auto allowed = [](const Loaded& loaded) {
    REQUIRE(loaded.errors.empty());
    return loaded.state.interfaces.at(0).tunables.at("allow_nids");
  };
  const std::string both = "10.1.0.[1,2]@tcp o2ib";
  CHECK(allowed(with("allow_nids: " + both)) == both);
  CHECK(allowed(with("Allow-NIDs: ['10.1.0.[1,2]@tcp', o2ib]")) == both);
  CHECK(allowed(with("allow_nids:\n    - 10.1.0.[1,2]@tcp\n    - o2ib")) == both);
  CHECK_THAT(with("allow_nids: []").errors, Contains("f.yaml:5: no value for allow_nids"));
  CHECK_THAT(with("allow_nids: 10.1.0.[9-1]").errors, Contains("f.yaml:5: allow_nids: "));
  CHECK_THAT(conf("\noptions ksocklnd tls_routers=10.1").errors, Contains("f.conf:2: tls_routers"));
  CHECK_THAT(with("allow_nids: tcp\n    allow_nids: tcp1").warnings,
             Contains("f.yaml:6: allow_nids comes twice"));
}

TEST_CASE("no interface is left unprotected in silence") {
  const std::string secured =
      "net: [{net type: tcp, interfaces: eth0, tunables: {tls_certificate: a, tls_key: b, tls_ca: "
      "c}}]";
  const State node = yaml(secured).state;
  CHECK_THAT(load({{"f.yaml", "net: [{net type: tcp, interfaces: eth1}]"}}, node).errors,
             Contains("f.yaml:1: only one of 10.1.0.1@tcp and 10.2.0.1@tcp has a tls_certificate"));
  CHECK(load({{"f.yaml", "net: [{net type: tcp1, interfaces: eth1}]"}}, node).errors.empty());
}

TEST_CASE("an imported protection reaches the interfaces that are running") {
  const State node = conf("options lnet networks=tcp(eth1),tcp1(eth0)").state;
  const auto values = [&](const std::string& text, const std::string& name) {
    const auto loaded = load({{"f.conf", text}}, node);
    std::string all = loaded.errors;
    for (const auto& each : loaded.state.interfaces) all += each.tunables.at(name) + '|';
    return all;
  };
  CHECK(values("options ksocklnd allow_nids=tcp", "allow_nids") == "tcp|tcp|");
  CHECK(values("options ksocklnd tls_certificate=a tls_key=b tls_ca=c", "tls_key") == "b|b|");
  CHECK(values("options lnet accept=none", "accept") == "none|none|");
  CHECK(values("net: [{net type: tcp, tunables: {allow_nids: tcp}}]", "allow_nids") == "tcp|*|");
  CHECK(values("options ksocklnd nagle=1", "nagle") == "0|0|");
}

TEST_CASE("the module option accept_port keeps the kernel's rules on a high port") {
  const auto rule = [](const std::string& text) {
    return conf(text).state.interfaces.at(0).tunables.at("privileged_ports");
  };
  const std::string port = "options lnet accept_port=6988\n";
  const std::string way_out = "options ksocklnd privileged_ports=0\n";
  CHECK(rule(port) == "1");
  CHECK(rule(port + way_out) == "0");
  CHECK(rule(way_out + port) == "0");
}

TEST_CASE("a path keeps its dashes, quotes and spaces") {
  const std::string odd = "/k/2025\u20132026/o\u2019neil \u201cold\u201d\u00a0.pem";
  const std::string in_yaml = one_net + "    tunables:\n      tls_key: ";
  const std::string in_conf = "# it\u2019s 'ours\noptions ksocklnd tls_key=";
  const std::pair<std::string, std::string> cases[] = {{in_yaml + '"' + odd + "\"\r\n", odd},
                                                       {in_yaml + "'" + odd + "'", odd},
                                                       {in_conf + '"' + odd + "\" nagle=1", odd}};
  for (const auto& [text, path] : cases) {
    CAPTURE(text);
    const auto loaded = conf(text);
    REQUIRE(loaded.errors.empty());
    CHECK(loaded.state.interfaces.at(0).tunables.at("tls_key") == path);
  }
}

TEST_CASE("typography and tabs are not guessed at: the error names the line and the mark") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"#\u2019\noptions lnet networks=\u201ctcp\u201d", ":2: the line has a curly quote"},
      {"options lnet\u00a0 networks=tcp1", ":1: the line has a no-break space"},
      {"net:\n\u2013 net type: tcp\n", ":2: the line has a long dash"},
      {one_net + "    tunables: {tls_key: \u2018a\u2019}", ":4: the line has a curly quote"},
      {"options lnet routes=\"o2ib 10.1.0.[8\u20139]\"", "; it has a long dash"},
      {"options lnet networks=\"tcp\u201d", "; it has a curly quote"},
      {"net:\n  - net: tcp\n\tinterfaces: eth0\n", ":3: a tab indents 'interfaces: eth0'"},
      {"net:\n\t- net: tcp\n", ":2: a tab indents"},
      {std::string{"\xff\xfen\0e\0t\0", 8}, "UTF-16"},
  }));
  CAPTURE(text);
  CHECK_THAT(conf(text).errors, Contains("f.conf:") && Contains(message));
}

TEST_CASE("a setting outside its range is refused at its line, with the range that holds") {
  for (const auto& range : control::setting_ranges) {
    const auto* key = find_setting(range.name);
    REQUIRE(key != nullptr);
    if (key->option.empty()) continue;
    CHECK_THAT(conf(fmt::format("\noptions lnet {}={}", key->option, range.max + 1)).errors,
               Contains("f.conf:2: invalid value") && Contains(fmt::format("to {}|", range.max)));
  }
}

}  // namespace
}  // namespace ulnet::config
