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

Result<std::unique_ptr<LocalNode>> start_server(const NodeSettings& settings) {
  if (!settings.config.empty()) return LocalNode::start_configured(settings);
  const auto nid = settings.interface.empty() ? default_nid(settings.net)
                                              : nid_of_interface(settings.interface, settings.net);
  return nid ? LocalNode::start(settings, *nid) : nid.error();
}

}  // namespace

int serve_command(const Options& options) {
  std::string key;
  if (options.is_private && !(std::cin >> key)) {
    return complain(
        fail(Errc::io_error, "no key came on the standard input; the launcher must pass that on"));
  }
  const auto node = start_server(options.node);
  if (!node) return complain(node.error());
  if (auto opened = (*node)->station().open(Gate{key}); !opened) return complain(opened.error());

  fmt::print("{}{}\n", agent_greeting, (*node)->id().nid);
  std::fflush(stdout);
  std::jthread watcher;
  if (options.until_eof) watcher = std::jthread{stop_at_end_of_input, std::ref((*node)->worker())};
  (*node)->run_until(stop_requested);
  return exit_success;
}

}  // namespace ulnet::selftest
