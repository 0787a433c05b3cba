#include "selftest/analysis/perftest.hpp"

#include <algorithm>
#include <cstdlib>
#include <random>
#include <thread>

#include <ulnet/support/format.hpp>

#include "selftest/system/addresses.hpp"

namespace ulnet::selftest {
namespace {

// With --output, the figure is a line of its own. All else explains a failure.
Result<double> figure_printed_by(Child& client) {
  const TimePoint deadline = Clock::now() + std::chrono::seconds{60};
  std::string last_words = "no output";
  while (const auto line = client.read_line(deadline)) {
    char* end = nullptr;
    const double figure = std::strtod(line->c_str(), &end);
    if (figure > 0 && *end == '\0') return figure;
    if (!line->empty()) last_words = *line;
  }
  return fail(Errc::io_error, "it failed: {}", last_words);
}

Result<double> run_perftest(std::vector<std::string> command, const Nid& server) {
  command.insert(command.end(), {"--rdma_cm", "--CPU-freq",
                                 fmt::format("--port={}", 15000 + std::random_device{}() % 17000)});
  const auto listener = Child::spawn(command, Child::Stderr::capture);
  if (listener.code() == Errc::not_found)
    return fail(Errc::not_found, "install perftest to see it");
  if (!listener) return listener.error();

  // The listener does not say when it is ready.
  command.push_back(address_text(server));
  for (int attempt = 1;; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds{500 * attempt});
    const auto client = Child::spawn(command, Child::Stderr::capture);
    auto figure = client ? figure_printed_by(**client) : client.error();
    if (figure || attempt == 3 || (*listener)->fate()) return figure;
  }
}

void add_limit(Comparison& results, Limit limit, const Result<double>& theirs) {
  if (theirs) limit.theirs = *theirs;
  if (!theirs) limit.note = theirs.error().message();
  results.limits.push_back(std::move(limit));
}

}  // namespace

Result<void> measure_limits(const ContestRules& rules, double seconds, Comparison& results) {
  ContestRules polling = rules;
  polling.node.wait = WaitMode::adaptive;
  Arena arena{polling, {{"default"}}};
  const auto small = arena.run_alone(0, {.size = 8, .seconds = seconds / 2});
  if (!small) return small.error();
  const auto bulk = arena.run_alone(0, {.size = 1 << 20, .concurrency = 4, .seconds = seconds / 2});
  if (!bulk) return bulk.error();

  // As many operations as we did, so that it takes about as long.
  const auto iterations = [](const RunResult& run) {
    return fmt::format("--iters={}", std::clamp<std::uint64_t>(run.ops, 8, 100'000));
  };
  add_limit(
      results,
      {"8 bytes, one way", "us", "ib_send_lat", small->latency_us.value_or(Latency{}).mean / 2},
      run_perftest({"ib_send_lat", "--size=8", iterations(*small), "--output=latency"},
                   arena.server_nid(0)));
  add_limit(results, {"1 MiB transfers", "MiB/s", "ib_write_bw", bulk->bytes_per_s / (1 << 20)},
            run_perftest({"ib_write_bw", "--size=1048576", iterations(*bulk), "--output=bandwidth"},
                         arena.server_nid(0)));
  return {};
}

}  // namespace ulnet::selftest
