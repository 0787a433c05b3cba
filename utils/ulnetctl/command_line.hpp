// From ulnetctl's words to a request; and the help and completions for those words.
#pragma once

#include <string>
#include <vector>

#include "lnet/admin/commands.hpp"
#include "lnet/admin/protocol.hpp"

namespace ulnet::ctl {

// What holds for every command of a run.
struct Context {
  std::string socket;  // Empty unless --admin was given.
  bool json = false;
};

struct Invocation {
  Context context;
  std::string help{};        // If not empty, printing this is all that is asked.
  admin::Request request{};  // With no command, commands are read from the standard input.
};

// An error is one of usage.
Result<Invocation> parse_command_line(const std::vector<std::string>& words, Context context);

// For the last word, which may be empty.
std::vector<std::string> completions(const std::vector<std::string>& words);

}  // namespace ulnet::ctl
