// lst's commands as a script calls them: each hands its words to the session's console.
#pragma once

#include <string>
#include <vector>

namespace ulnet::selftest {

// `run` is lst's if it names a batch, or if LST_SESSION is set and it has no flag but --timeout.
bool is_lst_command(const std::vector<std::string>& line);
int run_lst_command(const std::vector<std::string>& line);
// For the program under the name lst, which has no other commands.
int run_as_lst(const std::vector<std::string>& line);

}  // namespace ulnet::selftest
