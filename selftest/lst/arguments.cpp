#include "selftest/lst/arguments.hpp"

#include <CLI/CLI.hpp>
#include <sstream>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

namespace ulnet::selftest {
namespace {

// "--conc=8" becomes "--concurrency=8". CLI11 knows only whole names.
std::string with_whole_name(const std::string& word, const CLI::App& app) {
  if (!word.starts_with("--") || word.size() == 2) return word;
  const std::string start = word.substr(2, word.find('=') - 2);
  const auto matches = app.get_options(
      [&](const CLI::Option* flag) { return flag->get_single_name().starts_with(start); });
  if (matches.size() != 1) return word;
  return "--" + matches[0]->get_single_name() + word.substr(2 + start.size());
}

}  // namespace

Result<LstArguments> LstArguments::parse(std::string_view flags,
                                         const std::vector<std::string>& line) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  std::istringstream declarations{std::string{flags}};
  for (std::string flag; declarations >> flag;) {
    const std::string names = fmt::format("-{},--{}", flag.back(), flag.substr(0, flag.size() - 2));
    (flag[flag.size() - 2] == '=' ? app.add_option(names) : app.add_flag(names))->take_last();
  }
  // Lustre's lst.sh passes an empty word where it has no flag to give.
  std::vector<std::string> reversed;
  for (std::size_t index = line.size(); index-- > 1;) {
    if (!line[index].empty()) reversed.push_back(with_whole_name(line[index], app));
  }
  try {
    app.parse(reversed);
  } catch (const CLI::ParseError& error) {
    return Error{Errc::invalid_argument, error.what()};
  }

  LstArguments arguments;
  for (const CLI::Option* flag : app.get_options()) {
    if (flag->count() != 0) arguments.values_[flag->get_single_name()] = flag->results().back();
  }
  bool flags_ended = false;
  for (const std::string& word : app.remaining()) {
    if (!flags_ended && word == "--") {
      flags_ended = true;
    } else if (!flags_ended && word.size() > 1 && word[0] == '-') {
      return fail(Errc::invalid_argument, "{} is not one of its flags", word);
    } else {
      arguments.words_.push_back(word);
    }
  }
  return arguments;
}

std::string LstArguments::text(const std::string& flag, std::string_view otherwise) const {
  return has(flag) ? values_.at(flag) : std::string{otherwise};
}

Result<std::int32_t> LstArguments::number(const std::string& flag, std::int32_t otherwise,
                                          std::int32_t min, std::int32_t max) const {
  if (!has(flag)) return otherwise;
  const auto value = parse_number<std::int32_t>(text(flag));
  if (value && *value >= min && *value <= max) return *value;
  return fail(Errc::invalid_argument, "--{} must be from {} to {}, not \"{}\"", flag, min, max,
              text(flag));
}

}  // namespace ulnet::selftest
