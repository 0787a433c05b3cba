#include "selftest/cli/testbed.hpp"

#include "lnet/base/format.hpp"

namespace ulnet::selftest {

Result<std::unique_ptr<Testbed>> Testbed::set_up(const Options& options) {
  auto testbed = std::make_unique<Testbed>();
  const auto found =
      options.to.empty() ? testbed->start_own_server(options) : testbed->find_nodes(options);
  if (!found) return found.error();
  if (testbed->clients_.empty()) testbed->clients_ = {testbed->console_->id()};
  testbed->cluster_ =
      std::make_unique<Cluster>(*testbed->console_, from_seconds(options.workload.timeout_seconds));
  std::vector<ProcessId> all = testbed->clients_;
  all.insert(all.end(), testbed->servers_.begin(), testbed->servers_.end());
  testbed->cluster_->enrol(all, options.force);
  return testbed;
}

Result<void> Testbed::start_own_server(const Options& options) {
  auto pair = LocalPair::start(options.node, options.server_cpu());
  if (!pair) return pair.error();
  processes_[pair->server] = std::move(pair->server_process);
  console_ = std::move(pair->client);
  servers_ = {pair->server};
  return {};
}

Result<void> Testbed::find_nodes(const Options& options) {
  for (const std::string& text : options.to) {
    const auto server = ProcessId::parse(text);
    if (!server) return Error{Errc::invalid_argument, server.error().message()};
    servers_.push_back(*server);
  }
  auto console = LocalNode::start_towards(options.node, servers_[0].nid);
  if (!console) return console.error();
  console_ = *std::move(console);
  return {};
}

std::vector<std::string> Testbed::obituaries() {
  std::vector<std::string> lines;
  for (const auto& [node, process] : processes_) {
    if (const auto fate = process->fate())
      lines.push_back(fmt::format("the process of {} {}", node.nid, *fate));
  }
  return lines;
}

}  // namespace ulnet::selftest
