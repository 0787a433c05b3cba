// From ulnetctl's words to a request; and the help and completions for those words.
#pragma once

#include <string>
#include <vector>

#include "lnet/admin/commands.hpp"
#include "lnet/admin/protocol.hpp"
#include "utils/ulnetctl/lustre_names.hpp"

namespace ulnet::ctl {

// What holds for every command of a run.
struct Context {
  std::string socket;  // Empty unless --admin was given.
  bool json = false;
  Program program = Program::ulnetctl;
  std::string net{};  // From --net before a command, or from `network NET`.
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
