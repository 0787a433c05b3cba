#include <unistd.h>

#include <csignal>

#include "lnet/base/format.hpp"
#include "lnet/base/text.hpp"
#include "tests/sim/chaos.hpp"

namespace ulnet::sim {
namespace {

constexpr unsigned seconds_per_seed = 120;

// Made ready before each seed, since a signal handler cannot format.
std::string replay_advice;

void on_crash(int signal) {
  if (::write(STDERR_FILENO, replay_advice.data(), replay_advice.size()) < 0) signal = SIGABRT;
  ::_exit(128 + signal);
}

// A run in which a kind of fault or outcome never came about would prove less than it seems to.
void require_coverage(const std::map<std::string, std::uint64_t>& counts) {
  for (const char* name :
       {"fault: restart", "fault: silent cable", "fault: interface removed", "resends", "forwarded",
        "result: success", "result: timed out", "result: cancelled"}) {
    if (!counts.contains(name) || counts.at(name) == 0) {
      throw Violation{fmt::format("no seed had any '{}'", name)};
    }
  }
}

}  // namespace

int chaos_main(int argc, char** argv, const MakeFabric& make_fabric) {
  const bool replay = argc == 3 && std::string_view{argv[1]} == "--replay";
  const bool many = argc == 3 && std::string_view{argv[1]} == "--seeds";
  const auto number = replay || many ? parse_number<std::uint64_t>(argv[2]) : std::nullopt;
  if (!number) {
    fmt::print(stderr, "usage: {} --seeds COUNT | --replay SEED\n", argv[0]);
    return 2;
  }
  for (const int signal : {SIGSEGV, SIGABRT, SIGBUS, SIGALRM}) std::signal(signal, on_crash);
  std::map<std::string, std::uint64_t> counts;
  try {
    for (std::uint64_t seed = replay ? *number : 1; seed <= *number; ++seed) {
      replay_advice =
          fmt::format("seed {0} failed; see it with: {1} --replay {0}\n", seed, argv[0]);
      ::alarm(seconds_per_seed);
      const ChaosReport report = run_chaos(seed, make_fabric, replay);
      if (seed % 50 == 1 && run_chaos(seed, make_fabric, false).fingerprint != report.fingerprint) {
        throw Violation{"the same seed gave another run"};
      }
      for (const auto& [name, count] : report.counts) counts[name] += count;
    }
    replay_advice.clear();
    if (many && *number >= 20) require_coverage(counts);
  } catch (const Violation& violation) {
    fmt::print(stderr, "violation: {}\n{}", violation.what(), replay_advice);
    return 1;
  }
  for (const auto& [name, count] : counts) fmt::print("{:>10}  {}\n", count, name);
  fmt::print("{} seeds, no violation\n", replay ? 1 : *number);
  return 0;
}

}  // namespace ulnet::sim
