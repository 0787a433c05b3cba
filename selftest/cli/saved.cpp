// The commands that work on saved results.
#include <array>
#include <cstdio>
#include <memory>

#include <ulnet/support/format.hpp>

#include "selftest/analysis/diff.hpp"
#include "selftest/cli/commands.hpp"
#include "selftest/cli/output.hpp"
#include "selftest/report/text.hpp"

namespace ulnet::selftest {
namespace {

constexpr std::size_t max_results_bytes = 256 << 20;

Result<Results> load_results(const std::string& name) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{std::fopen(name.c_str(), "re"),
                                                             std::fclose};
  std::string text;
  std::array<char, 65536> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (text.size() > max_results_bytes)
      return fail(Errc::too_large, "it is larger than {} MiB", max_results_bytes >> 20);
  }
  if (!file || std::ferror(file.get()) != 0) return Error{Errc::io_error, errno_text(errno)};
  return results_from_json(text);
}

Result<std::vector<Results>> load_inputs(const Options& options) {
  std::vector<Results> all;
  for (const std::string& name : options.inputs) {
    auto results = load_results(name);
    if (!results)
      return fail(Errc::io_error, "cannot read {}: {}", name, results.error().message());
    all.push_back(*std::move(results));
  }
  return all;
}

}  // namespace

int report_command(const Options& options) {
  const auto all = load_inputs(options);
  return all ? publish(options, *all) : complain(all.error());
}

int diff_command(const Options& options) {
  const auto both = load_inputs(options);
  const auto diff =
      both ? diff_results(both->at(0), both->at(1), options.tolerance_percent) : both.error();
  if (!diff) return complain(diff.error());
  for (std::size_t index = 0; index < 2; ++index) {
    const std::string where =
        std::visit([](const auto& record) { return record.where; }, (*both)[index]);
    const std::string stamp = stamp_text((*both)[index]);
    fmt::print("{} ran on {}{}.\n", printable(options.inputs[index]), printable(where),
               stamp.empty() ? "" : ", at " + printable(stamp));
  }
  fmt::print("\n{}\n{}\n", to_text(diff->table), change_legend);
  std::fflush(stdout);
  return complain_of(diff->regressions);
}

}  // namespace ulnet::selftest
