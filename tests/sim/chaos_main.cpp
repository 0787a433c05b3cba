#include <unistd.h>

#include <csignal>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "tests/sim/chaos.hpp"
#include "tests/sim/stories.hpp"

namespace ulnet::sim {
namespace {

constexpr unsigned seconds_per_seed = 120;

struct Story {
  std::string_view name;
  Report (*play)(Run&);
};

// Each seed plays the first, and one of the others.
constexpr std::array<Story, 12> stories{{{"chaos", play_chaos},
                                         {"cut-rail", play_cut_rail},
                                         {"narrow-rail", play_narrow_rail},
                                         {"far-side", play_far_side},
                                         {"late-server", play_late_server},
                                         {"deadlines", play_deadlines},
                                         {"slow-rail", play_slow_rail},
                                         {"long-queue", play_long_queue},
                                         {"incast", play_incast},
                                         {"burst", play_burst},
                                         {"addresses", play_addresses},
                                         {"duplicates", play_duplicates}}};

struct Options {
  std::uint64_t first = 1, count = 0;
  const Story* only = nullptr;
  bool replay = false, keep_going = false;
};

std::optional<Options> parse_options(std::span<char*> words) {
  Options options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view flag = words[i];
    if (flag == "--keep-going") {
      options.keep_going = true;
      continue;
    }
    if (++i == words.size()) return std::nullopt;
    const auto number = parse_number<std::uint64_t>(words[i]);
    if (flag == "--story") {
      options.only = std::ranges::find(stories, std::string_view{words[i]}, &Story::name);
      if (options.only == stories.end()) return std::nullopt;
    } else if (number && flag == "--seeds") {
      options.count = *number;
    } else if (number && flag == "--first") {
      options.first = *number;
    } else if (number && flag == "--replay") {
      options = {*number, 1, options.only, true};
    } else {
      return std::nullopt;
    }
  }
  return options.count != 0 ? std::optional{options} : std::nullopt;
}

void print_usage(const char* program) {
  fmt::print(stderr,
             "usage: {0} --seeds COUNT [--first SEED] [--story NAME] [--keep-going]\n"
             "       {0} --replay SEED [--story NAME]\nstories:",
             program);
  for (const Story& story : stories) fmt::print(stderr, " {}", story.name);
  fmt::print(stderr, "\n");
}

// Made ready before each seed, since a signal handler cannot format.
std::string replay_advice;

void on_crash(int signal) {
  if (::write(STDERR_FILENO, replay_advice.data(), replay_advice.size()) < 0) signal = SIGABRT;
  ::_exit(128 + signal);
}

class Campaign {
 public:
  Campaign(const char* program, const Options& options, const MakeFabric& make_fabric)
      : program_(program), options_(options), make_fabric_(make_fabric) {}

  bool run() {
    for (std::uint64_t i = 0; i < options_.count && goes_on(); ++i) {
      const std::uint64_t seed = options_.first + i;
      play(options_.only != nullptr ? *options_.only : stories.front(), seed);
      if (options_.only == nullptr && goes_on())
        play(stories[1 + seed % (stories.size() - 1)], seed);
    }
    replay_advice.clear();
    for (const auto& [name, failures] : failures_) {
      fmt::print(stderr, "{} of {} seeds failed {}\n  violation: {}\n  {}", failures.count,
                 counts_[fmt::format("story: {}", failures.story)], name, failures.first,
                 failures.advice);
    }
    if (!failures_.empty() || !has_coverage()) return false;
    for (const auto& [name, count] : counts_) fmt::print("{:>10}  {}\n", count, name);
    fmt::print("{} seeds, no violation\n", options_.count);
    return true;
  }

 private:
  struct Failures {
    std::string_view story;
    std::string first, advice;
    std::uint64_t count = 0;
  };

  bool goes_on() const { return options_.keep_going || failures_.empty(); }

  Report play_once(const Story& story, std::uint64_t seed, bool verbose) {
    Run run{seed, make_fabric_, verbose};
    return story.play(run);
  }

  void play(const Story& story, std::uint64_t seed) {
    replay_advice = fmt::format("seed {0} failed; see it with: {1} --replay {0} --story {2}\n",
                                seed, program_, story.name);
    ::alarm(seconds_per_seed);
    ++counts_[fmt::format("story: {}", story.name)];
    try {
      const Report report = play_once(story, seed, options_.replay);
      if (seed % 50 == 1 && play_once(story, seed, false).fingerprint != report.fingerprint) {
        throw Violation{"replay", "the same seed gave another run"};
      }
      for (const auto& [name, count] : report.counts) counts_[name] += count;
    } catch (const Violation& violation) {
      const auto name = fmt::format("the check '{}' in {}", violation.check, story.name);
      ++failures_.try_emplace(name, Failures{story.name, violation.what(), replay_advice})
            .first->second.count;
    }
  }

  // A run in which a kind of fault or outcome never came about would prove less than it seems to.
  bool has_coverage() {
    constexpr std::uint64_t seeds_for_coverage = 50;
    if (options_.only != nullptr || options_.count < seeds_for_coverage) return true;
    for (const char* name :
         {"fault: restart", "fault: silent cable", "fault: interface removed", "fault: slow cable",
          "fault: narrow cable", "fault: address moved", "fault: addresses swapped",
          "fault: addresses clash", "copies made by kernel routers", "resends", "forwarded",
          "result: success", "result: timed out", "result: cancelled"}) {
      if (counts_[name] != 0) continue;
      fmt::print(stderr, "violation: no seed had any '{}'\n", name);
      return false;
    }
    return true;
  }

  const char* const program_;
  const Options options_;
  const MakeFabric& make_fabric_;
  std::map<std::string, std::uint64_t> counts_;
  std::map<std::string, Failures> failures_;
};

}  // namespace

int chaos_main(int argc, char** argv, const MakeFabric& make_fabric) {
  const auto options = parse_options({argv + 1, argv + argc});
  if (!options) {
    print_usage(argv[0]);
    return 2;
  }
  for (const int signal : {SIGSEGV, SIGABRT, SIGBUS, SIGALRM}) std::signal(signal, on_crash);
  return Campaign{argv[0], *options, make_fabric}.run() ? 0 : 1;
}

}  // namespace ulnet::sim
