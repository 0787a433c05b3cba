// lst's commands. What they print is what its scripts parse, to the space.
#pragma once

#include <span>

#include "selftest/lst/invocation.hpp"

namespace ulnet::selftest {

struct LstCommand {
  std::string_view name;
  std::string_view flags;  // For LstArguments::parse.
  std::string_view words;  // For the help.
  std::size_t min_words, max_words;
  Result<void> (*begin)(Invocation&);

  std::string usage() const;
  Result<LstArguments> parse(const std::vector<std::string>& line) const;
};

std::span<const LstCommand> lst_commands();
const LstCommand* find_lst_command(std::string_view name);

// "ping", or "brw write size=1M check=full".
Result<Workload> parse_lst_test(std::span<const std::string> words);

namespace lst_command {

Result<void> add_group(Invocation& call);
Result<void> del_group(Invocation& call);
Result<void> update_group(Invocation& call);
Result<void> list_group(Invocation& call);
Result<void> ping(Invocation& call);

Result<void> add_batch(Invocation& call);
Result<void> add_test(Invocation& call);
Result<void> run(Invocation& call);
Result<void> stop(Invocation& call);
Result<void> list_batch(Invocation& call);
Result<void> query(Invocation& call);

Result<void> stat(Invocation& call);
Result<void> show_error(Invocation& call);

// The heading, and the counts of a row below it.
inline constexpr std::string_view state_heading = "\tACTIVE\tBUSY\tDOWN\tUNKNOWN\tTOTAL\n";
std::string state_counts(const LstSession& session, const NodeList& nodes);

}  // namespace lst_command
}  // namespace ulnet::selftest
