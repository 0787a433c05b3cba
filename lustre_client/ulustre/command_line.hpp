// ulustre's arguments.
#pragma once

#include "lustre_client/fs/mgs.hpp"

namespace ulnet::lustre {

struct CommandLine {
  std::string command;  // Also "help" or "version".
  std::string source;   // As given, for messages.
  Address address;
  std::string local_path;  // The destination of cp, or the mount point.

  std::vector<std::string> config_files;
  std::string interface;
  std::optional<std::chrono::seconds> timeout;
  bool is_quiet = false;
  bool is_long = false, shows_hidden = false;  // ls
  bool is_recursive = false;                   // cp
  unsigned jobs = 32;                          // cp
  bool allows_others = false;                  // mount

  static Result<CommandLine> parse(int argc, char** argv);
};

extern const std::string_view usage_text;

}  // namespace ulnet::lustre
