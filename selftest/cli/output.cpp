#include "selftest/cli/output.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "lnet/base/format.hpp"
#include "selftest/report/table.hpp"
#include "selftest/report/text.hpp"

namespace ulnet::selftest {

int complain(const Error& error) {
  fmt::print(stderr, "lnet-selftest: {}\n", printable(error.message()));
  return error.code == Errc::invalid_argument ? exit_usage : exit_failure;
}

int present(const Options& options, const Results& results,
            const std::vector<std::string>& problems) {
  const std::string text = options.json ? to_json(results) : to_text(results);
  int status = exit_success;
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    status = complain(fail(Errc::io_error, "cannot write the results: {}", errno_text(errno)));
  }
  constexpr std::size_t most_shown = 20;
  for (std::size_t index = 0; index < std::min(problems.size(), most_shown); ++index) {
    status = complain({Errc::io_error, problems[index]});
  }
  if (problems.size() > most_shown) {
    complain(
        fail(Errc::io_error, "and {} more; the JSON has them all", problems.size() - most_shown));
  }
  return status;
}

void ProgressBar::show(const std::string& label, double fraction) {
  if (::isatty(STDERR_FILENO) == 0) return;
  constexpr std::size_t width = 24;
  fraction = std::clamp(fraction, 0.0, 1.0);
  const std::string filled(static_cast<std::size_t>(fraction * width), '#');
  fmt::print(stderr, "\r[{:.<{}}] {:3.0f}% {:.46}\033[K", filled, width, fraction * 100, label);
  shown_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(shown_, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace ulnet::selftest
