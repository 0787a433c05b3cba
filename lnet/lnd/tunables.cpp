#include <ulnet/lnd/tunables.hpp>

#include <algorithm>

#include <ulnet/lnd/driver.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

namespace ulnet::lnd {
namespace {

constexpr Tunable common_tunables[] = {
    {"peer_timeout", "180", 0, 86400, {}, false, "above 0, a router drops messages for dead peers"},
    {"peer_credits", "8", 1, 65535, {}, false, "sends in progress to one peer NID"},
    {"peer_buffer_credits", "0", 0, 65535, {}, false, "router buffers per peer; 0 is peer_credits"},
    {"credits", "256", 1, 1 << 20, {}, false, "sends in progress on the interface"},
};

const Tunable* find_tunable(std::span<const Tunable> declared, std::string_view name) {
  const auto found = std::find_if(declared.begin(), declared.end(),
                                  [&](const Tunable& each) { return each.name == name; });
  return found == declared.end() ? nullptr : &*found;
}

Result<std::string> checked_value(const Tunable& tunable, const std::string& value) {
  if (tunable.words == "*") return value;
  const std::string word = to_lower(value);
  if (!tunable.words.empty() && word.find('|') == word.npos &&
      fmt::format("|{}|", tunable.words).find('|' + word + '|') != word.npos) {
    return word;
  }
  std::string expected{tunable.words};
  if (tunable.min < tunable.max) {
    const auto number = parse_decimal_or_hex<std::int64_t>(value);
    if (number && *number >= tunable.min && *number <= tunable.max) return std::to_string(*number);
    expected += fmt::format("{}a number from {} to {}", expected.empty() ? "" : " or ", tunable.min,
                            tunable.max);
  }
  return fail(Errc::invalid_argument, "invalid value '{}' for {}: expected {}", value, tunable.name,
              expected);
}

}  // namespace

Result<Tunables> Tunables::resolve(std::span<const Tunable> declared,
                                   const std::map<std::string, std::string>& given) {
  Tunables tunables;
  for (const auto& [name, value] : given) {
    const Tunable* tunable = find_tunable(declared, name);
    if (tunable == nullptr) return fail(Errc::invalid_argument, "invalid key '{}'", name);
    auto checked = checked_value(*tunable, value);
    if (!checked) return checked.error();
    tunables.values_[name] = std::move(*checked);
  }
  for (const auto& tunable : declared) {
    tunables.values_.emplace(tunable.name, tunable.default_value);
  }
  return tunables;
}

const std::string& Tunables::text(std::string_view name) const {
  return values_.at(std::string{name});
}

std::int64_t Tunables::number(std::string_view name) const { return std::stoll(text(name)); }

std::vector<Tunable> tunables_of(const Driver& driver) {
  std::vector<Tunable> all{driver.tunables().begin(), driver.tunables().end()};
  for (const auto& tunable : common_tunables) {
    if (find_tunable(all, tunable.name) == nullptr) all.push_back(tunable);
  }
  return all;
}

}  // namespace ulnet::lnd
