#include "utils/cli/options.hpp"

#include <getopt.h>

#include <algorithm>
#include <list>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/words.hpp"

namespace ulnet::cli {
namespace {

constexpr int first_long_code = 256;

std::string with_dashes(std::string_view name) {
  std::string dashed{name};
  std::replace(dashed.begin(), dashed.end(), '_', '-');
  return dashed;
}

Error unknown_option(const std::vector<Option>& known, std::string_view word) {
  const auto name = word.substr(0, word.find('='));
  const auto bare = name.substr(std::min(name.find_first_not_of('-'), name.size()));
  std::vector<std::string> names, starting;
  for (const auto& option : known) {
    names.push_back(fmt::format("--{}", option.name));
    if (with_dashes(option.name).starts_with(bare)) starting.push_back(names.back());
  }
  if (name.starts_with("--") && starting.size() > 1) {
    return fail(Errc::invalid_argument, "option {} may mean {}", name, fmt::join(starting, " or "));
  }
  return fail(Errc::invalid_argument, "unknown option {}{}", name,
              config::suggestion(fmt::format("--{}", bare), {names.begin(), names.end()}));
}

// What getopt_long wants to be told.
struct OptionTable {
  OptionTable(const std::vector<Option>& known, Scan scan)
      : letters(scan == Scan::whole_line ? "-:" : "+:") {
    for (const auto& each : known) {
      const int takes = each.kind == Option::Kind::flag    ? no_argument
                        : each.kind == Option::Kind::level ? optional_argument
                                                           : required_argument;
      if (each.letter != 0) letters.append(1, each.letter).append(takes, ':');
      for (const auto name : {each.name, each.alias}) {
        if (name.empty()) continue;
        const int code = first_long_code + static_cast<int>(&each - known.data());
        long_options.push_back(
            {names.emplace_back(with_dashes(name)).c_str(), takes, nullptr, code});
      }
    }
    long_options.push_back({});
  }

  std::string letters;
  std::list<std::string> names;
  std::vector<option> long_options;
};

const Option* option_of(const std::vector<Option>& known, int code) {
  if (code >= first_long_code) return &known[code - first_long_code];
  for (const auto& each : known) {
    if (code != 0 && each.letter == code) return &each;
  }
  return nullptr;
}

}  // namespace

Result<Arguments> parse_options(const std::vector<Option>& known, std::vector<std::string> words,
                                Scan scan) {
  words.insert(words.begin(), "");
  std::vector<char*> argv;
  for (auto& word : words) {
    if (word.starts_with("--")) {
      std::replace(word.begin(), std::find(word.begin(), word.end(), '='), '_', '-');
    }
    argv.push_back(word.data());
  }
  const int argc = static_cast<int>(argv.size());
  argv.push_back(nullptr);
  const OptionTable table{known, scan};
  Arguments arguments;
  optind = 0;
  for (int code = 0; (code = ::getopt_long(argc, argv.data(), table.letters.c_str(),
                                           table.long_options.data(), nullptr)) != -1;) {
    if (code == 1) {
      arguments.words.emplace_back(optarg);
      continue;
    }
    const Option* option = option_of(known, code == '?' || code == ':' ? optopt : code);
    if (option == nullptr) {
      return unknown_option(known, optopt != 0 ? fmt::format("-{:c}", optopt) : argv[optind - 1]);
    }
    if (code == ':') return fail(Errc::invalid_argument, "no value for --{}", option->name);
    if (code == '?') return fail(Errc::invalid_argument, "--{} takes no value", option->name);
    std::string value = optarg != nullptr ? optarg : "";
    if (option->kind == Option::Kind::level && value.empty()) {
      value = optind < argc && parse_number<unsigned>(argv[optind]) ? argv[optind++] : "1";
    }
    const bool numeric =
        option->kind == Option::Kind::level || option->kind == Option::Kind::number;
    if (numeric && !parse_decimal_or_hex<std::int64_t>(value)) {
      return fail(Errc::invalid_argument, "invalid value '{}' for --{}: expected a number", value,
                  option->name);
    }
    arguments.options.emplace_back(option->name, std::move(value));
  }
  arguments.words.insert(arguments.words.end(), words.begin() + optind, words.end());
  return arguments;
}

std::string options_help(const std::vector<Option>& options) {
  std::string text;
  for (const auto& option : options) {
    const auto letter = option.letter != 0 ? fmt::format("-{},", option.letter) : "";
    const auto alias = option.alias.empty() ? "" : fmt::format(", --{}", option.alias);
    text += fmt::format("  {:<3} {:<26} {}{}\n", letter,
                        fmt::format("--{}{} {}", option.name, alias, option.value_name),
                        option.help, option.required ? " (required)" : "");
  }
  return text;
}

}  // namespace ulnet::cli
