#include "selftest/system/hostlist.hpp"

#include <boost/algorithm/string/split.hpp>
#include <cctype>
#include <set>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

namespace ulnet::selftest {
namespace {

constexpr std::size_t max_host_name_length = 255;

Error too_many_hosts() {
  return fail(Errc::invalid_argument, "a host list names at most {} hosts", max_hosts);
}

// "1,4-20/2"
Result<std::vector<std::string>> expand_numbers(std::string_view set) {
  std::vector<std::string> ranges, numbers;
  boost::split(ranges, set, [](char letter) { return letter == ','; });
  for (const std::string_view range : ranges) {
    const std::size_t slash = range.find('/');
    const std::string_view ends = range.substr(0, slash);
    const std::string_view low_text = ends.substr(0, ends.find('-'));
    const auto low = parse_number<std::uint32_t>(low_text);
    const auto high =
        low_text == ends ? low : parse_number<std::uint32_t>(ends.substr(low_text.size() + 1));
    const auto step =
        ends == range ? 1 : parse_number<std::uint32_t>(range.substr(slash + 1)).value_or(0);
    if (!low || !high || *low > *high || step == 0) {
      return fail(Errc::invalid_argument, "\"{}\" is not a range, such as 01-16", range);
    }
    for (std::uint64_t number = *low; number <= *high; number += step) {
      if (numbers.size() == max_hosts) return too_many_hosts();
      numbers.push_back(fmt::format("{:0{}}", number, low_text.size()));
    }
  }
  return numbers;
}

// Takes one item off the front of the list.
Result<std::vector<std::string>> expand_item(std::string_view& list) {
  std::vector<std::string> names{""};
  while (!list.empty() && list[0] != ',' &&
         std::isspace(static_cast<unsigned char>(list[0])) == 0) {
    const char letter = list[0];
    const std::size_t end = letter == '[' ? list.find(']') : 0;
    if (end == std::string_view::npos)
      return fail(Errc::invalid_argument, "a [ in a host list is not closed");
    // A name becomes a word of a launcher's command, where it must not pass for a flag.
    const bool fits =
        letter == '[' || std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == ':' ||
        (!names[0].empty() && std::string_view{"-_.@"}.find(letter) != std::string_view::npos);
    if (letter == '*' || (letter == '/' && !names[0].empty())) {
      return fail(Errc::invalid_argument,
                  "a wildcard or a prefix cannot stand in a host list; list the nodes, as in "
                  "192.0.2.[1-4]@tcp");
    }
    if (!fits || names[0].size() > max_host_name_length) {
      return fail(Errc::invalid_argument, "a host name cannot go on with \"{:.20}\"", list);
    }
    const auto pieces =
        letter == '[' ? expand_numbers(list.substr(1, end - 1)) : std::vector{std::string{letter}};
    if (!pieces) return pieces.error();
    if (names.size() * pieces->size() > max_hosts) return too_many_hosts();
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& piece : *pieces) longer.push_back(name + piece);
    }
    names = std::move(longer);
    list.remove_prefix(end + 1);
  }
  return names;
}

}  // namespace

Result<std::vector<std::string>> expand_hostlist(std::string_view list) {
  std::vector<std::string> hosts;
  std::set<std::string> seen;
  while (!list.empty()) {
    const auto names = expand_item(list);
    if (!names) return names.error();
    for (const std::string& name : *names) {
      if (!name.empty() && seen.insert(name).second) hosts.push_back(name);
    }
    if (hosts.size() > max_hosts) return too_many_hosts();
    if (!list.empty()) list.remove_prefix(1);
  }
  if (hosts.empty()) return fail(Errc::invalid_argument, "a host list is empty");
  return hosts;
}

}  // namespace ulnet::selftest
