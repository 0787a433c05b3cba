// Command-line options as Lustre's tools take them: any unique prefix, and '-' and '_' alike.
#pragma once

#include <string>
#include <vector>

#include "lnet/admin/commands.hpp"

namespace ulnet::cli {

using admin::Option;

enum ExitStatus : int { success = 0, failure = 1, wrong_usage = 2 };

struct Arguments {
  // Under their declared names; the values of one option are in order. A flag has an empty value.
  std::vector<std::pair<std::string, std::string>> options;
  std::vector<std::string> words;
};

enum class Scan : std::uint8_t { whole_line, up_to_first_word };

Result<Arguments> parse_options(const std::vector<Option>& known,
                                const std::vector<std::string>& words,
                                Scan scan = Scan::whole_line);

// One line for each.
std::string options_help(const std::vector<Option>& options);

}  // namespace ulnet::cli
