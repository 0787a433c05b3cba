#include "utils/ulnetctl/command_line.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/settings.hpp"
#include "lnet/config/words.hpp"
#include "utils/cli/options.hpp"

namespace ulnet::ctl {
namespace {

using admin::Command;
using cli::Option;

// These may also follow a command.
std::vector<Option> with_common_options(std::vector<Option> options) {
  using enum Option::Kind;
  options.push_back({"admin", 0, text, "SOCKET", "the node's socket, if not $ULNET_ADMIN"});
  options.push_back({"json", 0, flag, {}, "print JSON in place of YAML or text"});
  options.push_back({"help", 'h', flag, {}, "print the options of a command"});
  return options;
}

std::vector<Option> leading_options() {
  return with_common_options({{"net", 0, Option::Kind::text, "NET", "for add_route and del_route"},
                              {"version", 0, Option::Kind::flag, {}, "print the version"},
                              {"list-commands", 0, Option::Kind::flag, {}, "print their names"}});
}

// `words` is empty, or ends in a space.
std::vector<std::string_view> words_after(std::string_view words) {
  std::vector<std::string_view> next;
  for (const auto& command : admin::commands()) {
    if (!command.name.starts_with(words)) continue;
    const auto rest = command.name.substr(words.size());
    const auto word = rest.substr(0, rest.find(' '));
    if (std::count(next.begin(), next.end(), word) == 0) next.push_back(word);
  }
  return next;
}

// In lnetctl's form, since scripts look for "--NAME:" to learn whether it has an option.
std::string command_help(const Command& command) {
  std::string usage = fmt::format("usage: ulnetctl {}", command.name), options;
  const auto add_to_usage = [&](std::string_view words) {
    const bool full = usage.size() - (usage.rfind('\n') + 1) + words.size() >= 80;
    usage.append(full ? "\n         " : " ").append(words);
  };
  for (const auto& option : command.options) {
    const auto form = fmt::format("--{} {}", option.name, option.value_name);
    add_to_usage(option.required ? form : fmt::format("[{}]", config::trim(form)));
    const auto names =
        fmt::format("--{}{}{}:", option.name, option.alias.empty() ? "" : ", --", option.alias);
    options += fmt::format("  {:<3} {:<23} {}\n",
                           option.letter != 0 ? fmt::format("-{},", option.letter) : "", names,
                           option.help);
  }
  if (!command.arguments.empty()) add_to_usage(command.arguments);
  return fmt::format("{}\n  {}\n\n{}", usage, command.help, options);
}

std::string group_help(std::string_view words) {
  std::string text = "usage: ulnetctl [--admin SOCKET] [--json] COMMAND [OPTION]...\n\n";
  for (const auto& command : admin::commands()) {
    if (!command.name.starts_with(words)) continue;
    text += fmt::format("  {:<18} {}\n", command.name, command.help);
  }
  if (!words.empty()) return text;
  return text + '\n' + cli::options_help(leading_options()) +
         "\nWith no command, commands are read from the standard input, one a line.\n";
}

std::string command_names() {
  std::string text;
  for (const auto& command : admin::commands()) text.append(command.name).append("\n");
  return text;
}

// Returns whether the option was one of the common ones.
bool take_common_option(const std::string& name, const std::string& value, Context& context,
                        bool& wants_help) {
  if (name == "admin") context.socket = value;
  context.json = context.json || name == "json";
  wants_help = wants_help || name == "help";
  return config::is_one_of(name, "admin json help");
}

// lnetctl knows only its own options, so a prefix that is unique among those must stay so.
Result<cli::Arguments> parse_command_options(const Command& command,
                                             const std::vector<std::string>& words) {
  auto options = with_common_options(command.options);
  // A mark is any text, and a setting or a hop count may be negative.
  const auto is_long_option = [](const std::string& word) { return word.starts_with("--"); };
  if (config::is_one_of(command.name, "set mark add_route") && !words.empty() &&
      !words[0].starts_with('-') &&
      (command.name == "mark" || std::none_of(words.begin(), words.end(), is_long_option))) {
    return cli::Arguments{{}, words};
  }
  auto parsed = cli::parse_options(options, words);
  if (parsed) return parsed;
  auto own = cli::parse_options(command.options, words);
  return own ? own : parsed;
}

Result<void> check_set_usage(const std::vector<std::string>& words) {
  if (config::find_setting(words[0]) == nullptr) {
    return fail(Errc::invalid_argument, "invalid key '{}'{}", words[0],
                config::suggestion(words[0], config::setting_names()));
  }
  if (parse_decimal_or_hex<std::int64_t>(words[1])) return {};
  return fail(Errc::invalid_argument, "invalid value '{}' for {}: expected a number", words[1],
              words[0]);
}

Result<Invocation> parse_command(const Command& command, const std::vector<std::string>& words,
                                 Invocation invocation, bool wants_help) {
  const auto arguments = parse_command_options(command, words);
  if (!arguments) return arguments.error();
  auto& request = invocation.request;
  request = {std::string{command.name}, {}, arguments->words};
  for (const auto& [name, value] : arguments->options) {
    if (take_common_option(name, value, invocation.context, wants_help)) continue;
    const bool adds_up =
        config::is_one_of(name, "if nid gateway portal message health_error tunable");
    auto& slot = request.options[name];
    slot = adds_up && !slot.empty() ? fmt::format("{},{}", slot, value) : value;
  }
  if (wants_help) return Invocation{invocation.context, command_help(command)};
  auto& context = invocation.context;
  add_implied_options(request, context.program);
  if (command.name.ends_with("_route") && !command.options.empty() && !context.net.empty()) {
    request.options.emplace("net", context.net);
  }
  if (command.name == "network" && !words.empty() && Net::parse(words[0])) context.net = words[0];
  if (command.name == "peer add" && request.options.contains("nid") &&
      !request.options.contains("prim_nid")) {
    return fail(Errc::invalid_argument,
                "'peer add' needs --prim_nid, as in Lustre 2.17; give it the first NID of --nid");
  }
  auto usage = command.check_usage(request.options, request.arguments.size());
  if (usage && command.name == "set") usage = check_set_usage(request.arguments);
  if (!usage) return usage.error();
  return invocation;
}

}  // namespace

Result<Invocation> parse_command_line(const std::vector<std::string>& words, Context context) {
  const auto leading = cli::parse_options(leading_options(), words, cli::Scan::up_to_first_word);
  if (!leading) return leading.error();
  bool wants_help = false;
  for (const auto& [name, value] : leading->options) {
    if (take_common_option(name, value, context, wants_help)) continue;
    if (name == "net") {
      context.net = value;
      continue;
    }
    return Invocation{context,
                      name == "version" ? "ulnetctl " ULNET_VERSION "\n" : command_names()};
  }
  std::string name;
  const auto rest = with_own_command_name(leading->words);
  for (auto word = rest.begin(); word != rest.end(); ++word) {
    if (config::is_one_of(*word, "help --help -h")) {
      wants_help = true;
    } else if (const auto* command = admin::find_command(name + *word)) {
      return parse_command(*command, {word + 1, rest.end()}, {context}, wants_help);
    } else if (!words_after(name + *word + ' ').empty()) {
      name += *word + ' ';
    } else if (context.program == Program::lctl && name.empty()) {
      return fail(Errc::invalid_argument,
                  "there is no command '{}'{}; this lctl is ulnet's, and has only LNet's commands",
                  *word, config::suggestion(*word, words_after(name)));
    } else {
      return fail(Errc::invalid_argument, "there is no command '{}{}'{}", name, *word,
                  config::suggestion(*word, words_after(name)));
    }
  }
  if (wants_help) return Invocation{context, group_help(name)};
  if (name.empty()) return Invocation{context};
  return fail(Errc::invalid_argument, "'{}' goes on with one of: {}", config::trim(name),
              fmt::join(words_after(name), ", "));
}

std::vector<std::string> completions(const std::vector<std::string>& words) {
  if (words.empty()) return {};
  std::string name;
  const Command* command = nullptr;
  for (std::size_t i = 0; i + 1 < words.size() && command == nullptr; ++i) {
    if (words[i].starts_with('-') || words[i] == "help" ||
        (i > 0 && config::is_one_of(words[i - 1], "--admin --net"))) {
      continue;
    }
    command = admin::find_command(name + words[i]);
    name += words[i] + ' ';
  }
  const std::string& typed = words.back();
  const std::string previous = words.size() > 1 ? words[words.size() - 2] : "";
  std::vector<std::string> found;
  const auto offer = [&](std::string_view word) {
    if (word.starts_with(typed)) found.emplace_back(word);
  };
  if (typed.starts_with('-')) {
    for (const auto& option : command ? with_common_options(command->options) : leading_options()) {
      offer(fmt::format("--{}", option.name));
    }
  } else if (previous == "--if") {
    for (const auto& interface : config::Host::current().interfaces) offer(interface.name);
  } else if (command == nullptr && previous != "--admin") {
    for (const auto word : words_after(name)) offer(word);
  } else if (name == "set " && previous == "set") {
    for (const auto key : config::setting_names()) offer(key);
  }
  return found;
}

}  // namespace ulnet::ctl
