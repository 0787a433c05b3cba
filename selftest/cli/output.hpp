// What the commands print.
#pragma once

#include <string>

#include "selftest/cli/options.hpp"

namespace ulnet::selftest {

// Prints the error, and returns the exit status: wrong usage for an invalid argument.
int complain(const Error& error);

// Returns the exit status: failure if it cannot be written, or if there are problems to print.
int present(const Options& options, const Results& results,
            const std::vector<std::string>& problems = {});

// One line on the standard error, if that is a terminal. It is gone once this is.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(const std::string& label, double fraction);
  void clear();

 private:
  bool shown_ = false;
};

}  // namespace ulnet::selftest
