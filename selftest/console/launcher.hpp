// Starts agents: processes that run `lnet-selftest serve` until their input ends.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "selftest/console/local_node.hpp"
#include "selftest/system/child.hpp"

namespace ulnet::selftest {

// What an agent prints, before its NID, once it serves.
inline constexpr std::string_view agent_greeting = "lnet-selftest: serving as ";

// How to run a program on another host.
struct Launcher {
  // "ssh", "srun", or the words of any other command, in which {host} stands for the host.
  std::string command;
  std::string program = own_program();

  Result<std::vector<std::string>> words_for(const std::string& host,
                                             const std::vector<std::string>& arguments) const;
};

// Below the range that the kernel hands to outgoing connections.
std::string random_high_port();

// The words after the program's name.
std::vector<std::string> agent_arguments(const NodeSettings& settings);

// Waits for the greeting.
Result<Nid> await_agent(Child& agent, TimePoint deadline);

// A client node in this process, and a server process for it alone. They need no privilege.
struct LocalPair {
  static Result<LocalPair> start(NodeSettings settings, std::optional<unsigned> server_cpu);

  std::unique_ptr<Child> server_process;
  ProcessId server;
  std::unique_ptr<LocalNode> client;  // Closes first, so that the server hears a goodbye.
};

}  // namespace ulnet::selftest
