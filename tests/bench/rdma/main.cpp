// rdma-native-bench: the CPU that the core, the RDMA driver and a real provider spend on a message.
#include <fmt/format.h>
#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "loop.hpp"

namespace rdma_bench {
namespace {

constexpr const char* usage = R"(Usage: with-rig MODEL rdma-native-bench [OPTION]...
Measures the CPU of the core, the RDMA driver and the model's real provider. There is no card.

  --set NAME=VALUE    a tunable of both interfaces; extensions=0 behaves as towards a kernel
  --samples N         samples of each figure (31)
  --cold-mib N        the memory that cold payloads come from; keep it above the caches (256)
  --summary           only a few shapes, as rows for tests/bench/rdma/paths
  --count N           no tables: send N PUTs for each of those rows, for callgrind
)";

struct Options {
  Tunables tunables;
  unsigned samples = 31;
  unsigned cold_mib = 256;
  unsigned counted_messages = 0;
  bool summary = false;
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
  constexpr option known[] = {{"set", 1, nullptr, 't'},
                              {"samples", 1, nullptr, 'n'},
                              {"cold-mib", 1, nullptr, 'c'},
                              {"summary", 0, nullptr, 's'},
                              {"count", 1, nullptr, 'm'},
                              {"help", 0, nullptr, 'h'},
                              {}};
  Options options;
  for (int flag = 0; (flag = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
    const std::string value = optarg != nullptr ? optarg : "";
    const std::size_t equals = value.find('=');
    switch (flag) {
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
        options.counted_messages = number(value, 1000000000);
        break;
      case 's':
        options.summary = true;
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
  if (spread.lower <= 0 && spread.upper >= 0) {
    constexpr double negligible_percent = 5;
    const bool narrow = -spread.lower <= negligible_percent && spread.upper <= negligible_percent;
    return narrow ? "no difference" : "inconclusive";
  }
  return fmt::format("{:+.0f}% ({:+.0f} to {:+.0f})", spread.median, spread.lower, spread.upper);
}

std::vector<std::string> paths_for(Loop& loop, const Workload& workload) {
  std::vector<std::string> paths;
  for (const char* path : {"copy", "chain", "inline"}) {
    loop.set_path(path);
    if (loop.takes_path(workload, path)) paths.emplace_back(path);
  }
  return paths;
}

// The sender's nanoseconds by each path that can carry the workload, taken in turns.
std::map<std::string, std::vector<double>> sample_paths(Loop& loop, const Workload& workload,
                                                        unsigned samples) {
  std::vector<std::string> paths = paths_for(loop, workload);
  std::map<std::string, std::vector<double>> costs;
  for (unsigned sample = 0; sample < samples; ++sample) {
    for (const std::string& path : paths) {
      loop.set_path(path);
      loop.run(workload, 4);
      costs[path].push_back(loop.run(workload, batches_per_sample).send);
    }
    std::rotate(paths.begin(), paths.begin() + 1, paths.end());
  }
  return costs;
}

void print_path_row(Loop& loop, const Workload& workload, unsigned samples) {
  auto costs = sample_paths(loop, workload, samples);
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
  std::vector<double> sending;
  std::vector<double> delivering;
  for (unsigned sample = 0; sample < samples; ++sample) {
    const Cost cost = loop.run(workload, 4 * batches_per_sample);
    sending.push_back(cost.send);
    delivering.push_back(cost.deliver);
  }
  fmt::print("\nAn 8-byte PUT\n  send     {} ns\n  deliver  {} ns\n", nanoseconds(sending),
             nanoseconds(delivering));
}

constexpr Workload summary_workloads[] = {{8, 1}, {200, 4}, {1024, 4}, {3976, 4}};

// For each message: by the driver into a frame, and by the provider into its ring.
std::size_t payload_bytes_copied(Loop& loop, const Workload& workload) {
  const std::uint64_t by_driver = loop.sender_count("payload_bytes_copied");
  const std::uint64_t in_ring = loop.sender_device().counters().inline_bytes;
  loop.run(workload, 1);
  const std::size_t with_header =
      (loop.sender_device().counters().inline_bytes - in_ring) / Loop::batch;
  return (loop.sender_count("payload_bytes_copied") - by_driver) / Loop::batch +
         std::min(with_header, workload.size_bytes);
}

// A row for each shape and path: bytes, fragments, the path, bytes copied, and the nanoseconds with
// the payload in the cache and out of it.
void print_summary(Loop& loop, unsigned samples) {
  for (Workload workload : summary_workloads) {
    const auto hot = sample_paths(loop, workload, samples);
    workload.cold = true;
    const auto cold = sample_paths(loop, workload, samples);
    for (const std::string& path : paths_for(loop, workload)) {
      loop.set_path(path);
      const std::size_t copied = payload_bytes_copied(loop, workload);
      fmt::print("{}\t{}\t{}\t{}\t{}\t{}\n", workload.size_bytes, workload.fragments, path, copied,
                 nanoseconds(hot.at(path)), nanoseconds(cold.at(path)));
    }
  }
}

// Callgrind finds these two by name.
[[gnu::noinline]] void row_begins() { asm volatile("# begins"); }
[[gnu::noinline]] void row_ends() { asm volatile("# ends"); }

void count_summary(Loop& loop, unsigned messages) {
  for (const Workload& workload : summary_workloads) {
    for (const std::string& path : paths_for(loop, workload)) {
      loop.set_path(path);
      loop.run(workload, 4);
      row_begins();
      loop.run(workload, (messages + Loop::batch - 1) / Loop::batch);
      row_ends();
    }
  }
}

void print_tables(Loop& loop, unsigned samples) {
  fmt::print(
      "The core and the RDMA driver on the real provider for {}, {} PUTs in a turn.\n"
      "CPU only: no card, no PCIe. Medians of {} interleaved samples, quartiles in brackets.\n",
      loop.sender_device().model(), Loop::batch, samples);
  print_small_put(loop, samples);
  for (const bool cold : {false, true}) print_paths(loop, cold, samples);
}

void run(const Options& options) {
  const bool counts = options.counted_messages != 0;
  Loop loop(options.tunables, counts ? 0 : std::size_t{options.cold_mib} << 20);
  if (counts) {
    count_summary(loop, options.counted_messages);
  } else if (options.summary) {
    print_summary(loop, options.samples);
  } else {
    print_tables(loop, options.samples);
  }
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
    } else {
      run(options);
    }
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "rdma-native-bench: {}\n", error.what());
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}
