#include "utils/ulnetctl/lustre_names.hpp"

#include <ulnet/support/text.hpp>

#include "lnet/config/words.hpp"

namespace ulnet::ctl {

Program program_named(std::string_view path) {
  const auto name = path.substr(path.rfind('/') + 1);
  return name == "lnetctl" ? Program::lnetctl : name == "lctl" ? Program::lctl : Program::ulnetctl;
}

std::vector<std::string> with_own_command_name(std::vector<std::string> words) {
  if (words.empty()) return words;
  if (words[0] == "route_list") words[0] = "show_route";
  if (words[0] == "net" && words.size() > 1 &&
      (config::is_one_of(words[1], "up down configure unconfigure") || Net::parse(words[1]))) {
    words[0] = "network";
  }
  // "net_drop add" and "net_drop_add" are "fault drop add".
  if (words[0].starts_with("net_drop") || words[0].starts_with("net_delay")) {
    const std::string first = words[0];
    const auto parts = config::split(first, "_");
    words[0] = "fault";
    words.insert(words.begin() + 1, parts.begin() + 1, parts.end());
    if (words.size() > 2 && words[2] == "list") words[2] = "show";
  }
  return words;
}

void add_implied_options(admin::Request& request, Program program) {
  if (program == Program::lctl && request.command == "ping") request.options["lctl"];
  auto& words = request.arguments;
  if (request.options.contains("lctl") && (words.size() == 2 || words.size() == 3) &&
      parse_number<unsigned>(words[1])) {
    request.options["timeout"] = words[1];
    if (words.size() == 3) words[0] = words[2] + '-' + words[0];
    words.resize(1);
  }
  if (program == Program::lnetctl && request.command == "export" &&
      request.options.contains("backup")) {
    request.options["defaults"];
  }
}

}  // namespace ulnet::ctl
