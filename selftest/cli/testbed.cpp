#include "selftest/cli/testbed.hpp"

#include <sys/resource.h>

#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnet/admin/host_checks.hpp"
#include "lnet/config/pattern.hpp"
#include "selftest/console/open_console.hpp"
#include "selftest/system/addresses.hpp"
#include "selftest/system/hostlist.hpp"
#include "selftest/system/signals.hpp"

namespace ulnet::selftest {
namespace {

// A launcher may have to wait for its scheduler.
constexpr Duration agent_start_timeout = std::chrono::seconds{120};

// A node needs about 3 s to leave a router that has gone silent. The two ends of an RPC find that
// out one after the other.
constexpr double routed_timeout_seconds = 10;

bool spans_nets(const Console& console, std::span<const ProcessId> nodes) {
  const Net net = nodes[0].nid.net();
  return std::ranges::count(console.nids(), net, &Nid::net) == 0 ||
         std::ranges::any_of(nodes, [&](const ProcessId& node) { return node.nid.net() != net; });
}

bool names_a_net(const std::string& name) { return name.find('@') != std::string::npos; }

Result<std::vector<std::string>> expand_lists(const std::vector<std::string>& lists) {
  if (lists.empty()) return lists;
  return expand_hostlist(fmt::to_string(fmt::join(lists, ",")));
}

// Each node takes pipes and sockets.
void allow_many_files() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

Result<std::unique_ptr<Testbed>> Testbed::set_up(const Options& options, bool servers_are_clients) {
  allow_many_files();
  auto testbed = std::make_unique<Testbed>();
  const auto found = options.to.empty() ? testbed->start_own_server(options)
                                        : testbed->find_nodes(options, servers_are_clients);
  if (!found) return found.error();
  Console& console = *testbed->console_;
  if (testbed->clients_.empty()) testbed->clients_ = {console.id()};
  std::vector<ProcessId> all = testbed->servers_;
  const bool console_serves =
      std::ranges::any_of(all, [&](const ProcessId& node) { return console.is_own(node); });
  all.insert(all.end(), testbed->clients_.begin(), testbed->clients_.end());
  const double default_timeout_seconds =
      spans_nets(console, all) ? routed_timeout_seconds : Workload{}.timeout_seconds;
  testbed->cluster_ = std::make_unique<Cluster>(
      console, from_seconds(options.has_timeout ? options.workload.timeout_seconds
                                                : default_timeout_seconds));
  testbed->cluster_->enrol(all, options.force);
  // Without descriptors the console reaches nobody, which is no fault of the nodes.
  const bool any_failed = std::ranges::any_of(
      all, [&](const ProcessId& node) { return !testbed->cluster_->member(node).failure.empty(); });
  if (const auto files = admin::check_descriptors(); any_failed && files.status != Errc::ok) {
    return fail(files.status, "the console cannot reach every node: {}", files.text);
  }
  if (console_serves) {
    if (auto serving = testbed->cluster_->serve_members(); !serving) return serving.error();
  }
  return testbed;
}

Testbed::~Testbed() {
  cluster_.reset();
  console_.reset();
  for (auto& [host, process] : processes_) process.child->close_input();
}

Result<void> Testbed::start_own_server(const Options& options) {
  auto pair = LocalPair::start(options.node, options.server_cpu());
  if (!pair) return pair.error();
  processes_[""] = {"the server process", std::move(pair->server_process), pair->server};
  console_ = std::move(pair->client);
  servers_ = {pair->server};
  return {};
}

Result<void> Testbed::find_nodes(const Options& options, bool servers_are_clients) {
  const auto to = expand_lists(options.to);
  const auto from = options.from.empty() && servers_are_clients ? to : expand_lists(options.from);
  if (!to || !from) return (to ? from : to).error();

  NodeSettings settings = options.node;
  if (!options.launcher.command.empty()) {
    std::vector<std::string> hosts = *to;
    hosts.insert(hosts.end(), from->begin(), from->end());
    // Agents among themselves need no privilege, and do not meet a node that the host already has.
    const bool is_on_site =
        !settings.config.empty() || settings.needs_lnetd || !options.agent_config.empty();
    if (std::erase_if(hosts, names_a_net) == 0 && !is_on_site) {
      if (!settings.is_shm())
        settings.tunables.emplace(settings.port_tunable(), random_high_port());
      settings.admin_socket.clear();
    }
    if (auto launched = launch_agents(options, settings, hosts); !launched) return launched;
  }
  const auto servers = nodes_named(*to, settings.net);
  const auto clients = nodes_named(*from, settings.net);
  if (!servers || !clients) return (servers ? clients : servers).error();
  if (servers->empty() || (clients->empty() && !from->empty())) {
    return fail(Errc::unreachable, "no {} is left: {}", servers->empty() ? "server" : "client",
                failed_starts_.at(0));
  }
  servers_ = *servers;
  clients_ = *clients;

  std::vector<ProcessId> all = servers_;
  all.insert(all.end(), clients_.begin(), clients_.end());
  if (settings.interface.empty() && settings.config.empty()) replace_own_agent(all);
  auto console = open_console(settings, all, !clients_.empty());
  if (!console) return console.error();
  console_ = *std::move(console);
  for (const auto& [host, process] : processes_) {
    if (process.node) console_->agent_keys[*process.node] = process.key;
  }
  return {};
}

Result<void> Testbed::launch_agents(const Options& options, const NodeSettings& settings,
                                    const std::vector<std::string>& hosts) {
  NodeSettings agent = settings;
  agent.interface = options.agent_interface;
  agent.cpu = options.server_cpu();
  std::vector<std::string> arguments = agent_arguments(agent);
  if (!options.agent_config.empty()) arguments.push_back("--config=" + options.agent_config);
  for (const std::string& host : hosts) {
    if (processes_.contains(host)) continue;
    const auto words = options.launcher.words_for(host, arguments);
    const std::string key = random_key();
    auto child = words ? Child::spawn(*words, Child::Stderr::inherit, key + '\n') : words.error();
    if (!child) return child.error();
    processes_[host] = {"the agent on " + host, *std::move(child), {}, key};
  }
  const TimePoint deadline = Clock::now() + agent_start_timeout;
  for (auto& [host, process] : processes_) {
    const auto nid = await_agent(*process.child, deadline);
    if (nid) process.node = ProcessId{*nid};
    if (!nid)
      failed_starts_.push_back(fmt::format("{} {}", process.description, nid.error().message()));
  }
  if (stop_requested()) return fail(Errc::cancelled, "interrupted");
  return {};
}

Result<std::vector<ProcessId>> Testbed::nodes_named(const std::vector<std::string>& names,
                                                    Net net) const {
  std::vector<ProcessId> nodes;
  for (const std::string& name : names) {
    std::optional<ProcessId> node;
    if (const auto agent = processes_.find(name); agent != processes_.end()) {
      node = agent->second.node;
    } else {
      const auto resolved =
          config::resolve_process_id(names_a_net(name) ? name : fmt::format("{}@{}", name, net));
      if (!resolved) return resolved.error();
      node = *resolved;
    }
    if (node && std::find(nodes.begin(), nodes.end(), *node) == nodes.end()) nodes.push_back(*node);
  }
  return nodes;
}

// An agent on the console's host has the NID that the console needs, so the console takes its part.
void Testbed::replace_own_agent(std::span<const ProcessId> nodes) {
  const auto remote = std::find_if(nodes.begin(), nodes.end(),
                                   [](const ProcessId& node) { return !is_local(node.nid); });
  const auto own = remote == nodes.end() ? Errc::no_route : nid_towards(remote->nid);
  if (own)
    std::erase_if(processes_,
                  [&](const auto& entry) { return entry.second.node == ProcessId{*own}; });
}

std::vector<std::string> Testbed::casualties() {
  std::vector<std::string> lines = failed_starts_;
  // A dying process loses its connections before it can be reaped.
  const TimePoint deadline = Clock::now() + Child::time_to_end;
  for (const auto& [host, process] : processes_) {
    if (!process.node) continue;
    const bool has_failed = !cluster_->member(*process.node).failure.empty();
    if (const auto fate = process.child->fate(has_failed ? deadline - Clock::now() : Duration{}))
      lines.push_back(fmt::format("{} ({}) {}", process.description, process.node->nid, *fate));
  }
  return lines;
}

}  // namespace ulnet::selftest
