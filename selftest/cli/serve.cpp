#include <poll.h>
#include <unistd.h>

#include <iostream>
#include <thread>

#include <ulnet/support/format.hpp>

#include "selftest/cli/commands.hpp"
#include "selftest/cli/output.hpp"
#include "selftest/system/addresses.hpp"
#include "selftest/system/signals.hpp"

namespace ulnet::selftest {
namespace {

void stop_at_end_of_input(Worker& sleeper) {
  std::array<char, 256> ignored{};
  while (!stop_requested()) {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    if (::poll(&input, 1, 500) > 0 && ::read(STDIN_FILENO, ignored.data(), ignored.size()) <= 0) {
      request_stop();
    }
  }
  sleeper.post([] {});
}

}  // namespace

int serve_command(const Options& options) {
  const NodeSettings& settings = options.node;
  const auto nid = settings.interface.empty() ? default_nid(settings.net)
                                              : nid_of_interface(settings.interface, settings.net);
  if (!nid) return complain(nid.error());
  std::string key;
  if (options.is_private && !(std::cin >> key)) {
    return complain(
        fail(Errc::io_error, "no key came on the standard input; the launcher must pass that on"));
  }
  const auto node = LocalNode::start(settings, *nid);
  if (!node) return complain(node.error());
  Agent& agent = (*node)->agent();
  agent.context().gate = Gate{key};
  if (auto opened = agent.open(); !opened) return complain(opened.error());

  fmt::print("{}{}\n", agent_greeting, *nid);
  std::fflush(stdout);
  std::jthread watcher;
  if (options.until_eof)
    watcher = std::jthread{stop_at_end_of_input, std::ref(agent.context().worker)};
  (*node)->run_until(stop_requested);
  return exit_success;
}

}  // namespace ulnet::selftest
