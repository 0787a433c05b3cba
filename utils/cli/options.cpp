#include "utils/cli/options.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/words.hpp"

namespace ulnet::cli {
namespace {

std::string with_dashes(std::string_view name) {
  std::string dashed{name};
  std::replace(dashed.begin(), dashed.end(), '_', '-');
  return dashed;
}

// The options that "--NAME" or "--NAME=VALUE" may be short for.
std::vector<std::string> meanings(const std::vector<Option>& known, std::string_view word) {
  std::vector<std::string> found;
  if (!word.starts_with("--") || word.size() == 2) return found;
  const std::string typed = with_dashes(word.substr(2, word.find('=') - 2));
  for (const auto& option : known) {
    const std::string name = with_dashes(option.name), alias = with_dashes(option.alias);
    if (name == typed) return {fmt::format("--{}", option.name)};
    if (name.starts_with(typed) || alias.starts_with(typed)) {
      found.push_back(fmt::format("--{}", option.name));
    }
  }
  return found;
}

Error unknown_option(const std::vector<Option>& known, std::string_view word) {
  const auto name = word.substr(0, word.find('='));
  if (const auto several = meanings(known, word); several.size() > 1) {
    return fail(Errc::invalid_argument, "option {} may mean {}", name, fmt::join(several, " or "));
  }
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& option : known) names.push_back(fmt::format("--{}", option.name));
  return fail(Errc::invalid_argument, "unknown option {}{}", name,
              config::suggestion(name, {names.begin(), names.end()}));
}

void declare(CLI::App& parser, const Option& option, Arguments& arguments) {
  using enum Option::Kind;
  const auto names = option.letter != 0 ? fmt::format("-{},--{}", option.letter, option.name)
                                        : fmt::format("--{}", option.name);
  auto* declared = option.kind == flag ? parser.add_flag(names)->disable_flag_override()
                                       : parser.add_option(names)->take_all();
  if (option.kind == level) declared->type_size(0, 1);
  declared->each([&](std::string value) {
    if (option.kind == level && value.empty()) value = "1";
    if ((option.kind == level || option.kind == number) &&
        !parse_decimal_or_hex<std::int64_t>(value)) {
      throw CLI::ParseError{
          fmt::format("invalid value '{}' for --{}: expected a number", value, option.name),
          wrong_usage};
    }
    arguments.options.emplace_back(option.name, option.kind == flag ? "" : value);
  });
}

}  // namespace

Result<Arguments> parse_options(const std::vector<Option>& known,
                                const std::vector<std::string>& words, Scan scan) {
  Arguments arguments;
  CLI::App parser;
  parser.set_help_flag();
  parser.allow_extras()->prefix_command(scan == Scan::up_to_first_word);
  for (const auto& option : known) declare(parser, option, arguments);
  // CLI11 takes the words backwards, and knows no abbreviations.
  std::vector<std::string> spelled_out{words.rbegin(), words.rend()};
  for (auto& word : spelled_out) {
    const auto names = meanings(known, word);
    if (names.size() != 1) continue;
    // CLI11 would take the next word as the value.
    if (word.find('=') == word.size() - 1) {
      return fail(Errc::invalid_argument, "no value for {}", names[0]);
    }
    word.replace(0, word.find('='), names[0]);
  }
  try {
    parser.parse(spelled_out);
  } catch (const CLI::ArgumentMismatch& error) {
    const std::string_view text = error.what();
    if (!text.ends_with("missing")) return fail(Errc::invalid_argument, "{}", text);
    return fail(Errc::invalid_argument, "no value for {}", text.substr(0, text.find(':')));
  } catch (const CLI::ParseError& error) {
    return fail(Errc::invalid_argument, "{}", error.what());
  }
  auto& rest = arguments.words = parser.remaining();
  const auto end_of_options = std::find(rest.begin(), rest.end(), "--");
  for (auto word = rest.begin(); word != end_of_options; ++word) {
    if (word->size() > 1 && word->starts_with('-')) return unknown_option(known, *word);
    if (scan == Scan::whole_line) continue;
    rest.assign(words.end() - (rest.end() - word), words.end());
    return arguments;
  }
  if (end_of_options != rest.end()) rest.erase(end_of_options);
  return arguments;
}

std::string options_help(const std::vector<Option>& options) {
  std::string text;
  for (const auto& option : options) {
    const auto letter = option.letter != 0 ? fmt::format("-{},", option.letter) : "";
    text += fmt::format("  {:<3} {:<26} {}\n", letter,
                        fmt::format("--{} {}", option.name, option.value_name), option.help);
  }
  return text;
}

}  // namespace ulnet::cli
