#include <ulnet/support/format.hpp>

#include "selftest/analysis/survey.hpp"
#include "selftest/cli/commands.hpp"
#include "selftest/cli/output.hpp"
#include "selftest/cli/testbed.hpp"
#include "selftest/report/table.hpp"

namespace ulnet::selftest {
namespace {

Workload timed_workload(const Options& options, double default_seconds) {
  Workload workload = options.workload;
  workload.seconds = options.seconds.value_or(default_seconds);
  workload.warmup_seconds = options.warmup_seconds.value_or(std::min(workload.seconds / 10, 0.5));
  return workload;
}

// No node sends to itself.
Result<std::vector<Assignment>> assignments_of(const Testbed& nodes,
                                               std::pair<std::size_t, std::size_t> spread) {
  auto assignments = distribute(nodes.clients(), nodes.servers(), spread.first,
                                std::min(spread.second, nodes.servers().size()));
  for (Assignment& each : assignments) std::erase(each.servers, each.client);
  std::erase_if(assignments, [](const Assignment& each) { return each.servers.empty(); });
  if (assignments.empty())
    return fail(Errc::invalid_argument, "each client would be its own server");
  return assignments;
}

}  // namespace

int run_command(const Options& options) {
  Workload workload = timed_workload(options, 2);
  if (auto valid = validate(workload); !valid) return complain(valid.error());
  const auto spread = options.distribution.empty() ? std::pair{std::size_t{1}, max_servers}
                                                   : parse_distribution(options.distribution);
  if (!spread) return complain(spread.error());
  const auto testbed = Testbed::set_up(options, false);
  if (!testbed) return complain(testbed.error());
  const auto assignments = assignments_of(**testbed, *spread);
  if (!assignments) return complain(assignments.error());
  workload.timeout_seconds = to_seconds((*testbed)->cluster().timeout());

  ProgressBar bar;
  auto result =
      (*testbed)->cluster().run(workload, *assignments, [&](double fraction, std::uint64_t ops) {
        bar.show(number_text(static_cast<double>(ops)) + " operations", fraction);
      });
  bar.clear();
  if (!result) return complain(result.error());
  result->settings.cpus = options.cpus;
  const std::vector<std::string> casualties = (*testbed)->casualties();
  result->problems.insert(result->problems.begin(), casualties.begin(), casualties.end());
  result->errors = std::max<std::uint64_t>(result->errors, casualties.size());
  return present(options, *result);
}

int survey_command(const Options& options) {
  SurveyPlan plan;
  plan.sizes = options.sizes.empty() ? std::vector{4096U, 65536U, 1048576U} : options.sizes;
  plan.concurrencies = options.concurrencies.empty() ? std::vector{1U, 8U} : options.concurrencies;
  plan.parallel_pairs = options.parallel_pairs;
  plan.slow_share = options.slow_percent / 100;
  plan.workload = timed_workload(options, 1);
  plan.workload.test = Test::brw_write;
  for (const std::uint32_t size : plan.sizes) {
    for (const std::uint32_t concurrency : plan.concurrencies) {
      plan.workload.size = size;
      plan.workload.concurrency = concurrency;
      if (auto valid = validate(plan.workload); !valid) return complain(valid.error());
    }
  }
  const auto testbed = Testbed::set_up(options, true);
  if (!testbed) return complain(testbed.error());
  if (auto any = assignments_of(**testbed, {1, max_servers}); !any) return complain(any.error());
  plan.workload.timeout_seconds = to_seconds((*testbed)->cluster().timeout());
  plan.clients = (*testbed)->clients();
  plan.servers = (*testbed)->servers();

  ProgressBar bar;
  auto survey = run_survey((*testbed)->cluster(), plan,
                           [&](const std::string& step, double done) { bar.show(step, done); });
  bar.clear();
  if (!survey) return complain(survey.error());
  const std::vector<std::string> casualties = (*testbed)->casualties();
  survey->problems.insert(survey->problems.begin(), casualties.begin(), casualties.end());
  return present(options, *survey);
}

}  // namespace ulnet::selftest
