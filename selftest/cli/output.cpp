#include "selftest/cli/output.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include <ulnet/support/save_file.hpp>
#include "selftest/report/csv.hpp"
#include "selftest/report/html.hpp"
#include "selftest/report/table.hpp"
#include "selftest/report/text.hpp"

namespace ulnet::selftest {
namespace {

std::string extension_of(const std::filesystem::path& file) {
  return to_lower(file.extension().string());
}

std::string render(std::span<const Results> all, const std::string& extension) {
  if (extension == ".csv") return to_csv(all);
  if (extension == ".html") return to_html(all);
  std::string text;
  for (const Results& results : all) {
    text += extension == ".json" ? to_json(results) : (text.empty() ? "" : "\n") + to_text(results);
  }
  return text;
}

}  // namespace

int complain(const Error& error) {
  fmt::print(stderr, "lnet-selftest: {}\n", printable(error.message()));
  return exit_status_of(error.code);
}

Result<void> check_outputs(const Options& options) {
  for (const std::string& name : options.outputs) {
    const std::string extension = extension_of(name);
    if (extension != ".json" && extension != ".csv" && extension != ".html") {
      return fail(Errc::invalid_argument, "--output {}: the name must end in .json, .csv or .html",
                  name);
    }
    if (extension == ".json" && options.inputs.size() > 1) {
      return fail(Errc::invalid_argument, "--output {}: a JSON file holds one result", name);
    }
    const std::filesystem::path folder = std::filesystem::path{name}.parent_path() / ".";
    // A file is replaced by a draft beside it, so its folder must be writable too.
    std::error_code ignored;
    const auto found = std::filesystem::symlink_status(name, ignored);
    const bool is_new = !std::filesystem::exists(found);
    if ((::access(name.c_str(), W_OK) != 0 && errno != ENOENT) ||
        ((is_new || std::filesystem::is_regular_file(found)) &&
         ::access(folder.c_str(), W_OK) != 0)) {
      return fail(Errc::io_error, "cannot write {}: {}", name, errno_text(errno));
    }
  }
  return {};
}

int publish(const Options& options, std::span<const Results> all) {
  int status = exit_success;
  for (const std::string& name : options.outputs) {
    if (const auto saved = save_file(name, render(all, extension_of(name))); !saved) {
      status = complain({Errc::io_error, saved.error().message()});
    }
  }
  const std::string text = render(all, options.json ? ".json" : options.csv ? ".csv" : "");
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    status = complain(fail(Errc::io_error, "cannot write the results: {}", errno_text(errno)));
  }
  return status;
}

int present(const Options& options, Results results) {
  stamp(results);
  const int status = publish(options, {&results, 1});
  const auto* const survey = std::get_if<Survey>(&results);
  // A survey's text has its findings already.
  const bool shown = survey != nullptr && !options.json && !options.csv;
  complain_of(shown ? survey->problems : problems_in(results));
  return problems_in(results).empty() ? status : exit_failure;
}

int complain_of(const std::vector<std::string>& problems) {
  constexpr std::size_t most_shown = 20;
  for (std::size_t index = 0; index < std::min(problems.size(), most_shown); ++index) {
    complain({Errc::io_error, problems[index]});
  }
  if (problems.size() > most_shown)
    complain(fail(Errc::io_error, "and {} more", problems.size() - most_shown));
  return problems.empty() ? exit_success : exit_failure;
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
