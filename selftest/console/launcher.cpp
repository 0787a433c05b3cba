#include "selftest/console/launcher.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <filesystem>
#include <random>
#include <sstream>

#include <ulnet/support/format.hpp>

#include "selftest/system/addresses.hpp"

namespace ulnet::selftest {
namespace {

std::string quoted_for_shell(const std::string& word) {
  return "'" + boost::replace_all_copy(word, "'", R"('\'')") + "'";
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
  const std::string key = random_key();
  auto server = Child::spawn(command, Child::Stderr::inherit, key + '\n');
  if (!server) return server.error();
  const auto serving = await_agent(**server, Clock::now() + std::chrono::seconds{60});
  if (!serving) return fail(Errc::unreachable, "the server process {}", serving.error().message());
  (*client)->agent_keys[{*serving}] = key;
  return LocalPair{*std::move(server), {*serving}, *std::move(client)};
}

}  // namespace

Result<std::vector<std::string>> Launcher::words_for(
    const std::string& host, const std::vector<std::string>& arguments) const {
  std::istringstream pattern{
      command == "ssh"    ? "ssh -T -o BatchMode=yes -o ConnectTimeout=20 {host}"
      : command == "srun" ? "srun --nodes=1 --ntasks=1 --overlap --cpu-bind=none --unbuffered "
                            "--quiet --nodelist={host}"
                          : command};
  if (pattern.str().find("{host}") == std::string::npos) {
    return fail(Errc::invalid_argument,
                "--launch takes ssh, srun, or a command with {{host}} in it");
  }
  std::vector<std::string> words;
  for (std::string word; pattern >> word;)
    words.push_back(boost::replace_all_copy(word, "{host}", host));
  // ssh hands its arguments to a shell.
  const bool quote = std::filesystem::path{words[0]}.filename() == "ssh";
  words.push_back(quote ? quoted_for_shell(program) : program);
  for (const std::string& word : arguments) words.push_back(quote ? quoted_for_shell(word) : word);
  return words;
}

std::string random_high_port() {
  std::random_device random;
  return std::to_string(std::uniform_int_distribution{15000, 32000}(random));
}

std::vector<std::string> agent_arguments(const NodeSettings& settings) {
  std::vector<std::string> words{
      "serve",
      "--until-eof",
      "--private",
      fmt::format("--net={}", settings.net),
      fmt::format("--wait={}", wait_name(settings.wait)),
      fmt::format("--workers={}", settings.workers),
      fmt::format("--session-timeout={}", settings.service.session_timeout.count())};
  if (!settings.interface.empty()) words.push_back("--if=" + settings.interface);
  if (settings.cpu) words.push_back(fmt::format("--cpu={}", *settings.cpu));
  for (const auto& [key, value] : settings.other_tunables) {
    words.push_back(fmt::format("--{}={}", settings.is_rdma() ? "port" : "rdma-port", value));
  }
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
      return fail(line.code(), "{}", agent.fate(Child::time_to_end).value_or("closed its output"));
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
  settings = settings.on_net(server_nid->net());
  const bool draws_port =
      !settings.is_shm() && !settings.tunables.contains(settings.port_tunable());
  for (int attempts_left = draws_port ? 2 : 0;; --attempts_left) {
    if (draws_port) settings.tunables[settings.port_tunable()] = random_high_port();
    auto pair = start_local_pair(settings, *server_nid, server_cpu);
    // A server that did not start may have found its port taken.
    if (pair.code() != Errc::unreachable || attempts_left == 0) return pair;
  }
}

}  // namespace ulnet::selftest
