#include "selftest/console/launcher.hpp"

#include <random>

#include "lnet/base/format.hpp"
#include "selftest/system/addresses.hpp"

namespace ulnet::selftest {
namespace {

// Below the range that the kernel hands to outgoing connections.
std::string random_high_port() {
  std::random_device random;
  return std::to_string(std::uniform_int_distribution{15000, 32000}(random));
}

Result<LocalPair> start_local_pair(const NodeSettings& settings, const Nid& server_nid,
                                   std::optional<unsigned> server_cpu) {
  // The client goes first: what is wrong with the settings is then said once, and by us.
  NodeSettings client_settings = settings;
  client_settings.interface = settings.is_rdma() ? to_string(server_nid) : "";
  auto client = LocalNode::start_towards(client_settings, server_nid);
  if (!client) return client.error();

  NodeSettings server_settings = settings;
  server_settings.interface = to_string(server_nid);
  server_settings.cpu = server_cpu;
  std::vector<std::string> command = agent_arguments(server_settings);
  command.insert(command.begin(), own_program());
  auto server = Child::spawn(command);
  if (!server) return server.error();
  const auto serving = await_agent(**server, Clock::now() + std::chrono::seconds{60});
  if (!serving) return fail(Errc::unreachable, "the server process {}", serving.error().message());
  return LocalPair{*std::move(server), {*serving}, *std::move(client)};
}

}  // namespace

std::vector<std::string> agent_arguments(const NodeSettings& settings) {
  std::vector<std::string> words{
      "serve",
      "--until-eof",
      fmt::format("--net={}", settings.net),
      fmt::format("--wait={}", wait_name(settings.wait)),
      fmt::format("--workers={}", settings.workers),
      fmt::format("--session-timeout={}", settings.service.session_timeout.count())};
  if (!settings.interface.empty()) words.push_back("--if=" + settings.interface);
  if (settings.cpu) words.push_back(fmt::format("--cpu={}", *settings.cpu));
  if (settings.verbose) words.emplace_back("--verbose");
  for (const auto& [key, value] : settings.tunables) {
    words.push_back(fmt::format("--option={}={}", key, value));
  }
  return words;
}

Result<Nid> await_agent(Child& agent, TimePoint deadline) {
  while (true) {
    const auto line = agent.read_line(deadline);
    if (line.code() == Errc::cancelled) return fail(line.code(), "was interrupted");
    if (line.code() == Errc::timed_out) return fail(line.code(), "did not start in time");
    if (!line) {
      return fail(line.code(), "{}",
                  agent.fate(std::chrono::seconds{2}).value_or("closed its output"));
    }
    // A login may print more than that.
    if (line->starts_with(agent_greeting)) return Nid::parse(line->substr(agent_greeting.size()));
  }
}

Result<LocalPair> LocalPair::start(NodeSettings settings, std::optional<unsigned> server_cpu) {
  const Result<Nid> server_nid = !settings.interface.empty()
                                     ? nid_of_interface(settings.interface, settings.net)
                                 : settings.is_rdma() ? default_nid(settings.net)
                                                      : random_loopback_nid(settings.net);
  if (!server_nid) return server_nid.error();
  settings.net = server_nid->net();
  const bool port_given = settings.tunables.contains(settings.port_tunable());
  for (int attempts_left = port_given ? 0 : 2;; --attempts_left) {
    if (!port_given) settings.tunables[settings.port_tunable()] = random_high_port();
    auto pair = start_local_pair(settings, *server_nid, server_cpu);
    // A server that did not start may have found its port taken.
    if (pair.code() != Errc::unreachable || attempts_left == 0) return pair;
  }
}

}  // namespace ulnet::selftest
