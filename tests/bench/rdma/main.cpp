// rdma-native-bench: the CPU that the core and the RDMA driver spend on a message.
#include <fmt/core.h>
#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "loop.hpp"

namespace rdma_bench {
namespace {

constexpr const char* usage = R"(Usage: rdma-native-bench [OPTION]...
Measures the real core and RDMA driver over a verbs double that completes at once.

  --profile NAME      mlx5 (the default), rxe, three_sge, no_inline or no_windows
  --set NAME=VALUE    a tunable of both interfaces; extensions=0 behaves as towards a kernel
  --samples N         samples of each figure (31)
  --cold-mib N        the memory that cold payloads come from; keep it above the caches (256)
  --messages N        no tables: send N hot PUTs, for a profiler, with
    --size BYTES        1 to 3976 (8)
    --fragments N       1 to 32 (1)
)";

struct Options {
  verbs_double::Profile profile = verbs_double::Profile::mlx5();
  Tunables tunables;
  unsigned samples = 31;
  unsigned cold_mib = 256;
  unsigned messages = 0;
  Workload single{.delivers = true};
  bool help = false;
};

unsigned number(std::string_view text, unsigned most) {
  unsigned value = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), value);
  if (parsed.ptr != text.end() || value == 0 || value > most) {
    throw std::invalid_argument(fmt::format("'{}' is not a number from 1 to {}", text, most));
  }
  return value;
}

Options parse(int argc, char** argv) {
  constexpr option known[] = {
      {"profile", 1, nullptr, 'p'},   {"set", 1, nullptr, 't'},      {"samples", 1, nullptr, 'n'},
      {"cold-mib", 1, nullptr, 'c'},  {"messages", 1, nullptr, 'm'}, {"size", 1, nullptr, 's'},
      {"fragments", 1, nullptr, 'f'}, {"help", 0, nullptr, 'h'},     {}};
  Options options;
  for (int flag = 0; (flag = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
    const std::string value = optarg != nullptr ? optarg : "";
    const std::size_t equals = value.find('=');
    switch (flag) {
      case 'p':
        options.profile = verbs_double::Profile::named(value);
        break;
      case 't':
        if (equals == std::string::npos) throw std::invalid_argument("--set takes NAME=VALUE");
        options.tunables[value.substr(0, equals)] = value.substr(equals + 1);
        break;
      case 'n':
        options.samples = number(value, 10000);
        break;
      case 'c':
        options.cold_mib = number(value, 1024);
        break;
      case 'm':
        options.messages = number(value, 1000000000);
        break;
      case 's':
        options.single.size_bytes = number(value, 3976);
        break;
      case 'f':
        options.single.fragments = number(value, 32);
        break;
      case 'h':
        options.help = true;
        break;
      default:
        throw std::invalid_argument("see --help");
    }
  }
  if (optind != argc) throw std::invalid_argument(fmt::format("unexpected '{}'", argv[optind]));
  return options;
}

constexpr unsigned batches_per_sample = 40;

struct Spread {
  explicit Spread(std::vector<double> samples) {
    std::sort(samples.begin(), samples.end());
    lower = samples[samples.size() / 4];
    median = samples[samples.size() / 2];
    upper = samples[samples.size() * 3 / 4];
  }
  double lower, median, upper;
};

std::string nanoseconds(const std::vector<double>& samples) {
  if (samples.empty()) return "-";
  const Spread spread(samples);
  return fmt::format("{:.0f} ({:.0f}-{:.0f})", spread.median, spread.lower, spread.upper);
}

// Each sample is set against the copy's sample of the same round.
std::string against_copy(const std::vector<double>& samples, const std::vector<double>& of_copy) {
  if (samples.empty()) return "-";
  std::vector<double> changes;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    changes.push_back(100 * (samples[i] / of_copy.at(i) - 1));
  }
  const Spread spread(changes);
  if (spread.lower <= 0 && spread.upper >= 0) return "no difference";
  return fmt::format("{:+.0f}% ({:+.0f} to {:+.0f})", spread.median, spread.lower, spread.upper);
}

void print_path_row(Loop& loop, const Workload& workload, unsigned samples) {
  std::vector<std::string> paths;
  for (const char* path : {"copy", "chain", "inline"}) {
    loop.set_path(path);
    if (loop.takes_path(workload, path)) paths.emplace_back(path);
  }
  std::map<std::string, std::vector<double>> costs;
  for (unsigned sample = 0; sample < samples; ++sample) {
    for (const std::string& path : paths) {
      loop.set_path(path);
      loop.run(workload, 4);
      costs[path].push_back(loop.run(workload, batches_per_sample).send);
    }
    std::rotate(paths.begin(), paths.begin() + 1, paths.end());
  }
  fmt::print("{:>5} {:>5}  {:<16} {:<16} {:<14} {:<20} {}\n", workload.size_bytes,
             workload.fragments, nanoseconds(costs["copy"]), nanoseconds(costs["chain"]),
             nanoseconds(costs["inline"]), against_copy(costs["chain"], costs["copy"]),
             against_copy(costs["inline"], costs["copy"]));
}

void print_paths(Loop& loop, bool cold, unsigned samples) {
  constexpr std::pair<std::size_t, std::size_t> shapes[] = {
      {8, 1},    {64, 1},   {200, 1},  {200, 4},  {512, 1},  {512, 4},  {1024, 1},
      {1024, 4}, {2048, 1}, {2048, 4}, {3976, 1}, {3976, 2}, {3976, 4}, {3976, 15}};
  fmt::print("\nSender, ns per PUT, payload {}\n", cold ? "not in cache" : "in cache");
  fmt::print("{:>5} {:>5}  {:<16} {:<16} {:<14} {:<20} {}\n", "bytes", "frags", "copy", "chain",
             "inline", "chain against copy", "inline against copy");
  for (const auto& shape : shapes) {
    print_path_row(loop, {.size_bytes = shape.first, .fragments = shape.second, .cold = cold},
                   samples);
  }
}

void print_small_put(Loop& loop, unsigned samples) {
  const Workload workload{.size_bytes = 8, .delivers = true};
  loop.run(workload, batches_per_sample);
  const auto before = loop.sender_device();
  std::vector<double> sending;
  std::vector<double> delivering;
  for (unsigned sample = 0; sample < samples; ++sample) {
    const Cost cost = loop.run(workload, 4 * batches_per_sample);
    sending.push_back(cost.send);
    delivering.push_back(cost.deliver);
  }
  const auto used = loop.sender_device() - before;
  const auto sends_per = [&](std::uint64_t count) {
    return static_cast<double>(used.sends) / static_cast<double>(count);
  };
  fmt::print("\nAn 8-byte PUT\n  send     {} ns\n  deliver  {} ns\n", nanoseconds(sending),
             nanoseconds(delivering));
  fmt::print("  one send in {:.1f} is signalled, and one in {:.1f} rings the doorbell\n",
             sends_per(used.signalled), sends_per(used.doorbells));
}

// The instruction counts start here.
[[gnu::noinline]] void warm_up_is_over() { asm volatile(""); }

void send_messages(const Options& options) {
  Loop loop(options.profile, options.tunables, 0);
  const auto path = options.tunables.find("send_path");
  if (path != options.tunables.end() && path->second != "auto" &&
      !loop.takes_path(options.single, path->second)) {
    throw std::runtime_error(fmt::format("the {} path cannot carry this payload", path->second));
  }
  loop.run(options.single, batches_per_sample);
  warm_up_is_over();
  const unsigned batches = (options.messages + Loop::batch - 1) / Loop::batch;
  const Cost cost = loop.run(options.single, batches);
  loop.verify();
  fmt::print("{} PUTs: {:.0f} ns to send, {:.0f} ns to deliver\n", batches * Loop::batch, cost.send,
             cost.deliver);
}

void print_tables(const Options& options) {
  Loop loop(options.profile, options.tunables, std::size_t{options.cold_mib} << 20);
  fmt::print(
      "The real core and RDMA driver over the verbs double ({}), {} PUTs in a turn.\n"
      "CPU only: no device, no PCIe. Medians of {} interleaved samples, quartiles in brackets.\n",
      options.profile.name, Loop::batch, options.samples);
  print_small_put(loop, options.samples);
  for (const bool cold : {false, true}) print_paths(loop, cold, options.samples);
  loop.verify();
}

}  // namespace
}  // namespace rdma_bench

int main(int argc, char** argv) {
  using namespace rdma_bench;
  try {
    const Options options = parse(argc, argv);
    if (options.help) {
      fmt::print("{}", usage);
    } else if (options.messages != 0) {
      send_messages(options);
    } else {
      print_tables(options);
    }
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "rdma-native-bench: {}\n", error.what());
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}
