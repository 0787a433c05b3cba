#include "selftest/lst/invocation.hpp"

#include <sstream>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/pattern.hpp"

namespace ulnet::selftest {

Result<LstArguments> LstArguments::parse(std::string_view flags, std::vector<std::string> words) {
  std::map<int, std::string> names;
  std::vector<option> table;
  std::string letters = ":";
  std::istringstream declarations{std::string{flags}};
  for (std::string flag; declarations >> flag;) {
    const bool takes_value = flag[flag.size() - 2] == '=';
    const std::string& name = names[flag.back()] = flag.substr(0, flag.size() - 2);
    table.push_back(
        {name.c_str(), takes_value ? required_argument : no_argument, nullptr, flag.back()});
    letters += std::string{flag.back()} + (takes_value ? ":" : "");
  }
  table.push_back({});
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (std::string& word : words) argv.push_back(word.data());

  LstArguments arguments;
  ::optind = 0;
  const int count = static_cast<int>(argv.size());
  for (int letter = 0; (letter = ::getopt_long(count, argv.data(), letters.c_str(), table.data(),
                                               nullptr)) != -1;) {
    if (letter == ':') return fail(Errc::invalid_argument, "{} needs a value", argv[::optind - 1]);
    if (letter == '?') {
      return fail(Errc::invalid_argument, "{} is not one of its flags",
                  ::optopt == 0 ? argv[::optind - 1] : fmt::format("-{:c}", ::optopt));
    }
    arguments.values_[names[letter]] = ::optarg == nullptr ? "" : ::optarg;
  }
  arguments.words_.assign(argv.begin() + ::optind, argv.end());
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

Result<BatchPlan*> Invocation::named_batch() const {
  return session.batch(arguments.words().empty() ? std::string{default_batch_name}
                                                 : arguments.words()[0]);
}

Result<NodeList> parse_lst_nodes(std::span<const std::string> words) {
  const auto nids =
      config::expand_nids(fmt::to_string(fmt::join(words, " ")), LstSession::max_nodes);
  if (!nids) return Error{Errc::invalid_argument, nids.error().message()};
  if (nids->empty()) return fail(Errc::invalid_argument, "no NID is given");
  NodeList nodes;
  for (const Nid& nid : *nids) nodes.push_back({nid});
  return nodes;
}

}  // namespace ulnet::selftest
