// What changes when ulnetctl is called by the name of one of Lustre's tools.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lnet/admin/protocol.hpp"

namespace ulnet::ctl {

enum class Program : std::uint8_t { ulnetctl, lnetctl, lctl };

Program program_named(std::string_view path);

// Puts the command's own name in place of any other that lctl has for it. These work under every
// name of the program.
std::vector<std::string> with_own_command_name(std::vector<std::string> words);

// Adds the options that make a command's output that of Lustre's tool, and those that lctl takes as
// plain words.
void add_implied_options(admin::Request& request, Program program);

}  // namespace ulnet::ctl
