#include "selftest/cli/commands.hpp"
#include "selftest/cli/output.hpp"
#include "selftest/cli/testbed.hpp"
#include "selftest/report/table.hpp"

namespace ulnet::selftest {

int run_command(const Options& options) {
  Workload workload = options.workload;
  workload.seconds = options.seconds.value_or(2);
  workload.warmup_seconds = options.warmup_seconds.value_or(std::min(workload.seconds / 10, 0.5));
  if (auto valid = validate(workload); !valid) return complain(valid.error());
  const auto testbed = Testbed::set_up(options);
  if (!testbed) return complain(testbed.error());
  Testbed& nodes = **testbed;

  ProgressBar bar;
  auto result = nodes.cluster().run(
      workload, distribute(nodes.clients(), nodes.servers(), 1, nodes.servers().size()),
      [&](double fraction, std::uint64_t ops) {
        bar.show(number_text(static_cast<double>(ops)) + " operations", fraction);
      });
  bar.clear();
  if (!result) return complain(result.error());
  result->settings.cpus = options.cpus;
  if (result->errors != 0) {
    for (std::string& line : nodes.obituaries()) result->problems.push_back(std::move(line));
  }
  return present(options, *result, result->problems);
}

}  // namespace ulnet::selftest
