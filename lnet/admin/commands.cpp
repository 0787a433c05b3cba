#include "lnet/admin/commands.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnet/admin/handlers.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::admin {
namespace {

Option flag(std::string_view name, char letter, std::string_view help) {
  return {name, letter, Option::Kind::flag, {}, help};
}

Option text(std::string_view name, char letter, std::string_view value, std::string_view help) {
  return {name, letter, Option::Kind::text, value, help};
}

Option number(std::string_view name, char letter, std::string_view help,
              std::string_view alias = {}) {
  return {name, letter, Option::Kind::number, "N", help, false, alias};
}

Option required(Option option) {
  option.required = true;
  return option;
}

std::vector<Option> operator+(std::vector<Option> options, const std::vector<Option>& more) {
  options.insert(options.end(), more.begin(), more.end());
  return options;
}

std::vector<Command> all_commands() {
  using enum Command::Effect;
  const Option verbose{"verbose", 'v', Option::Kind::level, "[LEVEL]", "more detail, 1 to 4"};
  const auto health = number("health", 't', "set the health value, 0 to 1000");
  const auto primary = required(text("prim_nid", 'p', "NID", "the peer's primary NID"));
  const auto source = text("source", 's', "PATTERN", "the sender");
  const auto destination = text("dest", 'd', "PATTERN", "the receiver");
  const auto rule_type = text("rule_type", 't', "TYPE", "drop or delay; the command decides");
  const std::vector<Option> fault_match{
      required(source),
      required(destination),
      number("rate", 'r', "one message in so many"),
      number("interval", 'i', "one message in so many seconds"),
      text("portal", 'p', "N,...", "only these portals"),
      text("message", 'm', "TYPE,...", "only PUT, ACK, GET or REPLY"),
      text("local_nid", 'o', "PATTERN", "only on this interface"),
      rule_type};
  const std::vector<Option> fault_choice{flag("all", 'a', "every rule"), source, destination,
                                         rule_type};
  const std::vector<Option> alone{
      flag("alone", 0, "use a node of this process, as when none is running"),
      number("port", 0, "alone: the TCP port to dial, not 988"),
      number("rdma-port", 0, "alone: the RDMA port to dial, not 987"),
      text("tunable", 0, "KEY=VALUE,...", "alone: tunables of the driver, such as those of TLS")};
  // clang-format off
  return {
    {"lnet configure", changes, lnet_configure, "succeeds on a running node",
     {flag("all", 'a', "bring up the nets of the module options, or else the default one"),
      flag("large", 'l', "from now on, prefer an interface's IPv6 address")}},
    {"lnet unconfigure", changes, lnet_unconfigure, "remove every net, route and peer"},
    {"net add", changes, net_add, "add interfaces",
     {text("net", 'n', "NET", "the net, such as tcp1"),
      text("if", 'i', "NAME,...", "the interfaces"),
      text("nid", 'N', "NID", "in place of --net and --if"),
      text("ip2net", 'p', "RULES", "in place of --net and --if: rules as in ip2nets"),
      number("peer-timeout", 't', "above 0, a router drops messages for dead peers"),
      number("peer-credits", 'c', "sends in progress to one peer NID"),
      number("peer-buffer-credits", 'b', "router buffers for one peer"),
      number("credits", 'r', "sends in progress on the interface"),
      number("conns-per-peer", 'm', "connections to each peer"),
      number("tos", 'S', "IP type of service, -1 to 255"),
      text("tunable", 0, "KEY=VALUE,...", "any other tunable of the driver"),
      text("cpt", 's', "LIST", "no effect"),
      flag("skip-mr-route-setup", 'k', "no effect: the host's routes are never changed"),
      text("auth-key", 'a', "KEY", "no effect"),
      text("traffic-class", 'T', "CLASS", "no effect")}, {}, {"net nid ip2net"}, "net ip2net"},
    {"net del", changes, net_del, "remove a net, or interfaces of it",
     {text("net", 'n', "NET", "the net"),
      text("if", 'i', "NAME,...", "only these interfaces"),
      text("nid", 'N', "NID", "only this one")}, {}, {"net nid"}},
    {"net show", looks, net_show, "list the local interfaces",
     {text("net", 'n', "NET", "only this net"), verbose}},
    {"net set", changes, net_set, "change interfaces",
     {text("nid", 'n', "NID", "this interface"),
      text("net", 'N', "NET", "those of this net"),
      flag("all", 'a', "all of them"), health,
      number("conns-per-peer", 'm', "connections to each peer"),
      number("lnd-timeout", 'l', "seconds that a transfer may stand still; 0 takes lnd_timeout"),
      text("tunable", 0, "KEY=VALUE,...", "any other tunable of the driver")}, {},
     {"nid net all", "health conns-per-peer lnd-timeout tunable"}},
    {"route add", changes, route_add, "add routes",
     {required(text("net", 'n', "NET", "the remote net")),
      required(text("gateway", 'g', "NIDS", "the routers, on a local net")),
      number("hop", 'c', "routers on the way, 1 to 255, or -1 for unset", "hop-count"),
      number("priority", 'p', "0 is best"),
      number("health_sensitivity", 's', "no effect")}},
    {"route del", changes, route_del, "remove routes",
     {required(text("net", 'n', "NET", "the remote net")),
      text("gateway", 'g', "NIDS", "only through these routers")}},
    {"route show", looks, route_show, "list the routes",
     {text("net", 'n', "NET", "only to this net"),
      text("gateway", 'g', "PATTERN", "only through these routers"),
      number("hop", 'c', "only with this hop count", "hop-count"),
      number("priority", 'p', "only with this priority"), verbose}},
    {"routing show", looks, routing_show, "show a router's buffers"},
    {"peer add", changes, peer_add, "add a peer, or NIDs to it",
     {primary, text("nid", 'n', "NIDS", "its other NIDs"),
      flag("non_mr", 'm', "it is not Multi-Rail"),
      flag("lock_prim", 'l', "discovery may not change the primary NID")}},
    {"peer del", changes, peer_del, "remove a peer, or NIDs of it",
     {primary, text("nid", 'n', "NIDS", "only these NIDs"),
      flag("force", 'f', "remove even a primary NID that is locked")}},
    {"peer show", looks, peer_show, "list the peers and their NIDs",
     {text("nid", 'n', "NID", "only the peer that has this NID"), verbose}},
    {"peer list", looks, peer_list, "list the peers' primary NIDs"},
    {"peer set", changes, peer_set, "change a peer's interface",
     {text("nid", 'n', "NID", "this one"), flag("all", 'a', "all of them"), health,
      number("state", 's', "no effect")}, {}, {"nid all", "health state"}},
    {"ping", sends, ping_nids, "ask nodes for their NIDs",
     std::vector{number("timeout", 't', "seconds to wait, 1 if not given"),
                 text("source", 's', "NID", "the local NID to send from; only the named rail is tried"),
                 flag("lctl", 0, "as in lctl: print process ids, and take NID [SECONDS [PID]]")} + alone, "NID..."},
    {"discover", sends, discover_nids, "learn peers' NIDs now",
     {flag("force", 'f', "no effect: the peer is always asked"),
      number("timeout", 't', "seconds to wait, 10 if not given")}, "NID..."},
    {"set", changes, set_setting, "change a setting of 'global show', routing or a buffer count",
     {}, "KEY VALUE"},
    {"global show", looks, global_show, "show the settings",
     {{"verbose", 'v', Option::Kind::level, "[LEVEL]", "no effect"}}},
    {"stats show", looks, stats_show, "show the node's counters"},
    {"stats reset", changes, stats_reset, "zero them"},
    {"import", changes, import_files, "apply files, or the standard input, whole or not at all",
     {flag("add", 'a', "add what they name; the default"),
      flag("del", 'd', "remove what they name"),
      flag("show", 's', "show the sections that they name"),
      flag("exec", 'e', "run their ping and discover blocks"),
      flag("replace", 0, "make the node match them, removals included"),
      flag("force", 0, "with --replace: even if the last net, all routes or a protection goes"),
      flag("dry-run", 0, "print the difference, and change nothing"),
      flag("lenient", 0, "only warn of unknown keys")}, "[FILE...]", {},
     "add del show exec replace"},
    // The program's own import takes the lock.
    {"reload", sends, reload_files, "make lnetd match its files again, and print the difference",
     {flag("force", 0, "even if the last net, all routes or a protection goes"),
      flag("dry-run", 0, "print the difference, and change nothing")}},
    {"export", looks, export_all, "write the configuration",
     {flag("backup", 'b', "all that was set, without defaults, states and counters"),
      flag("defaults", 0, "a backup also has the defaults that ulnet shares with Lustre"),
      flag("lnetctl", 0, "leave the settings that lnetctl would refuse out of a backup"),
      flag("ulnet", 0, "do not warn that a backup has such settings")}, "[FILE]", {},
     "lnetctl ulnet"},
    {"udsp add", changes, udsp_add, "add a selection policy",
     {text("src", 's', "PATTERN", "local NIDs or nets"),
      text("dst", 'd', "PATTERN", "peers' NIDs or nets"),
      text("rte", 'r', "PATTERN", "gateways"),
      number("priority", 'p', "0 is best"),
      number("idx", 'i', "its place in the list")}, {}, {"src dst"}},
    {"udsp del", changes, udsp_del, "remove policies",
     {number("idx", 'i', "this one"), flag("all", 'a', "all of them")}, {}, {"idx all"},
     "idx all"},
    {"udsp show", looks, udsp_show, "list the policies", {number("idx", 'i', "only this one")}},
    {"fault drop add", changes, fault_add, "drop messages",
     fault_match + std::vector{text("health_error", 'e', "ERROR,...", "fail sends with this error"),
                               flag("random", 'n', "about half of the matches"),
                               flag("drop_all", 'x', "every match")}, {},
     {"rate interval random drop_all"}, "rate interval"},
    {"fault drop del", changes, fault_del, "remove drop rules", fault_choice, {},
     {"all source dest"}},
    {"fault drop show", looks, fault_show, "list drop rules and their hits", {rule_type}},
    {"fault drop reset", changes, fault_reset, "zero their hits", {rule_type}},
    {"fault delay add", changes, fault_add, "delay messages",
     fault_match + std::vector{required(number("latency", 'l', "by so many seconds"))}, {},
     {"rate interval"}, "rate interval"},
    {"fault delay del", changes, fault_del, "remove delay rules", fault_choice, {},
     {"all source dest"}},
    {"fault delay show", looks, fault_show, "list delay rules and their hits", {rule_type}},
    {"fault delay reset", changes, fault_reset, "zero their hits", {rule_type}},
    {"debug recovery", looks, debug_recovery, "list the interfaces that are in recovery",
     {flag("local", 'l', "local ones"), flag("peer", 'p', "peers'")}},
    {"debug peer", looks, debug_peer, "show all that is known of a peer",
     {required(text("nid", 'n', "NID", "any of its NIDs"))}},
    {"debug nidlist", looks, debug_nidlist, "expand a range, or match a NID with it", {},
     "LIST [NID]"},
    {"list_nids", looks, list_nids, "print the local NIDs, one a line", {}, "[all]"},
    {"which_nid", sends, which_nid, "print the NID that is nearest", {}, "NID..."},
    {"network", changes, network, "as in lctl: bring the nets up or down, or choose one",
     {flag("large", 'l', "prefer an interface's IPv6 address")}, "up|down|NET"},
    {"add_route", changes, add_route, "as in lctl: add a route",
     {required(text("net", 0, "NET", "the remote net"))}, "GATEWAY [HOPS] [PRIORITY]"},
    {"del_route", changes, del_route, "as in lctl: remove the routes through a gateway",
     {text("net", 0, "NET", "only to this net")}, "GATEWAY"},
    {"show_route", looks, show_route, "as in lctl: list the routes, one a line"},
    {"mark", sends, mark, "write a line in the node's log", {}, "[TEXT...]"},
    {"conn_list", looks, conn_list, "list the peers' NIDs on local nets that have been heard from"},
    {"doctor", sends, doctor, "find out what is wrong with this node, or with the path to a NID",
     std::vector{number("timeout", 't', "seconds to wait at each step, 2 if not given")} + alone,
     "[NID]"},
    {"trace", sends, trace_nid, "show the interfaces and gateway that lead to a NID, and why", {},
     "NID"},
    {"top", looks, top, "show rates, credits, health and send paths as they change",
     {number("delay", 'd', "seconds between screens, 1 to 60"),
      number("count", 'n', "screens to show; on a terminal there is no end, else 1")}},
    {"table", looks, table, "print nis, peers, routes, routers, buffers or stats as a table", {},
     "NAME"},
    {"graph", looks, graph, "draw the nets, routers and peers",
     {flag("dot", 0, "for Graphviz")}},
    {"rpc stats", looks, rpc_stats, "show counts, errors and latencies of RPC, by portal and opcode"},
    {"rpc calls", looks, rpc_calls, "list the calls in flight, the oldest first"},
    {"rpc slow", looks, rpc_slow, "list the latest slow calls, and where their time went"},
    {"metrics", looks, metrics_show, "print the Prometheus metrics"},
    {"cpt-of-nid", looks, without_effect, "no effect",
     {text("nid", 'n', "NID", "no effect"), number("ncpt", 'c', "no effect")}, "[WORD...]"},
    {"service-id", looks, without_effect, "no effect", {}, "[WORD...]"},
    {"setup-mrrouting", looks, without_effect, "no effect", {}, "[WORD...]"},
    {"setup-sysctl", looks, without_effect, "no effect", {}, "[WORD...]"},
  };
  // clang-format on
}

}  // namespace

std::string_view Command::operation() const {
  const auto verb = name.substr(name.rfind(' ') + 1);
  if (config::is_one_of(verb, "add del set configure")) return verb;
  if (verb == "import" || verb == "add_route") return "add";
  if (verb == "del_route") return "del";
  if (verb == "unconfigure") return "configure";
  return effect == Effect::looks ? "show" : effect == Effect::sends ? "manage" : "set";
}

std::string_view Command::object() const {
  return name == "set" ? "global" : name.substr(0, name.find(' '));
}

Result<void> Command::check_usage(const OptionValues& given, std::size_t count) const {
  const auto count_given = [&](const std::vector<std::string_view>& names) {
    return std::count_if(names.begin(), names.end(),
                         [&](std::string_view each) { return given.contains(each); });
  };
  auto needed = needs_one_of;
  for (const auto& option : options) {
    if (option.required) needed.push_back(option.name);
  }
  for (const auto list : needed) {
    if (const auto names = config::split(list, " "); count_given(names) == 0) {
      return fail(Errc::invalid_argument, "'{}' needs --{}", name, fmt::join(names, " or --"));
    }
  }
  if (const auto names = config::split(exclusive, " "); count_given(names) > 1) {
    return fail(Errc::invalid_argument, "'{}' takes only one of --{}", name,
                fmt::join(names, ", --"));
  }
  const auto words = config::split(arguments, " ");
  std::size_t least = 0;
  for (const auto word : words) least += word[0] == '[' ? 0 : 1;
  const bool open_ended = arguments.find("...") != arguments.npos;
  if (count >= least && (open_ended || count <= words.size())) return {};
  return fail(Errc::invalid_argument, "'{}' takes {}", name,
              words.empty() ? "no word but its options" : arguments);
}

const std::vector<Command>& commands() {
  static const std::vector<Command> all = all_commands();
  return all;
}

const Command* find_command(std::string_view name) {
  for (const auto& command : commands()) {
    if (command.name == name) return &command;
  }
  return nullptr;
}

}  // namespace ulnet::admin
