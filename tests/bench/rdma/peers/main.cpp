// Runs one library on the provider rig, under `with-rig mlx5:4`. For each load it has callgrind
// dump a count, whose title gives the load and what to divide by; see ../count_peers.
#include <fmt/format.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <stdexcept>

#include "meter.hpp"
#include "tests/rig/rig.hpp"

namespace rdma_peers {
namespace {

constexpr std::size_t call_bytes = 128;
constexpr std::size_t chained_bytes = 3976;  // The most that ulnet sends in one frame.
constexpr std::size_t bulk_bytes = 1 << 20;

constexpr const char* usage = R"(usage: with-rig mlx5:4 rdma-peer-bench LIBRARY CASE
       rdma-peer-bench --versions
  LIBRARY  ulnet, ulnet-dc, ulnet-inject, ulnet-rpc, ucx, ucx-tagged, libfabric or libfabric-tagged
  CASE     pair, peers or rails, to be counted by callgrind; or check, which moves every size
)";

// The hub has devices 0 and 2, and its peers share 1 and 3.
Layout lay_out(std::size_t peers, std::size_t rails, std::size_t max_bytes) {
  const auto devices = rig::Device::all("mlx5");
  if (devices.size() < 4) throw std::runtime_error{"this needs four mlx5 devices"};
  Layout layout{std::vector<Ports>(peers + 1), max_bytes};
  for (unsigned end = 0; end <= peers; ++end) {
    for (std::size_t rail = 0; rail < rails; ++rail) {
      const rig::Device& device = devices[2 * rail + (end == 0 ? 0 : 1)];
      layout.ends[end].push_back({device.name(), device.address(std::max(end, 1U))});
    }
  }
  return layout;
}

Ends open_ends(const std::string& library, const Layout& layout) {
  const bool tagged = library.ends_with("-tagged");
  if (library == "ulnet") return open_ulnet(layout, UlnetStyle::put);
  if (library == "ulnet-dc") return open_ulnet(layout, UlnetStyle::put_on_dc);
  if (library == "ulnet-inject") return open_ulnet(layout, UlnetStyle::inject);
  if (library == "ulnet-rpc") return open_ulnet(layout, UlnetStyle::rpc);
  if (library == "ucx" || library == "ucx-tagged") return open_ucx(layout, tagged);
  if (library == "libfabric" || library == "libfabric-tagged") return open_fabric(layout, tagged);
  throw std::runtime_error{fmt::format("there is no library '{}'", library)};
}

rig::Counters sum_counters(std::initializer_list<unsigned> indexes = {0, 1, 2, 3}) {
  rig::Counters sum;
  for (const unsigned index : indexes) {
    const rig::Counters each = rig::Device::all("mlx5")[index].counters();
    sum.sends += each.sends;
    sum.writes += each.writes;
    sum.reads += each.reads;
    sum.inline_bytes += each.inline_bytes;
    sum.gathered_bytes += each.gathered_bytes;
    sum.scattered_to_cqe += each.scattered_to_cqe;
  }
  return sum;
}

// The first run is not counted. It fills the pools and caches.
void count(Meter& meter, const char* load, void (Meter::*run)(std::size_t, std::size_t),
           std::size_t size_bytes, std::size_t rounds, std::size_t units) {
  (meter.*run)(size_bytes, rounds);
  const std::uint64_t sends = sum_counters().sends, on_second = sum_counters({2, 3}).sends;
  const std::string title = fmt::format("{} {}", load, units);
  CALLGRIND_START_INSTRUMENTATION;
  CALLGRIND_ZERO_STATS;
  (meter.*run)(size_bytes, rounds);
  CALLGRIND_DUMP_STATS_AT(title.c_str());
  CALLGRIND_STOP_INSTRUMENTATION;
  fmt::print("{}: {} units took {} sends, {} of them on the second rail\n", load, units,
             sum_counters().sends - sends, sum_counters({2, 3}).sends - on_second);
}

void count_pair(Meter& meter, const std::string& library) {
  count(meter, "call", &Meter::exchange, call_bytes, 1024, 1024);
  if (library == "ulnet-rpc") return;
  count(meter, "single", &Meter::exchange, small_bytes, 1024, 2048);
  count(meter, "burst", &Meter::stream, small_bytes, 64, 64 * burst);
  if (library == "ulnet-inject") return;  // It takes no payload that large.
  count(meter, "chained", &Meter::exchange, chained_bytes, 512, 1024);
  count(meter, "chained-burst", &Meter::stream, chained_bytes, 32, 32 * burst);
}

// Each size below 300 is on one side of some limit. The bursts take every ring round several times.
void check(Meter& meter) {
  for (std::size_t size = 1; size < bulk_bytes; size += size < 300 ? 1 : size / 3) {
    meter.exchange(size, 1);
  }
  meter.exchange(bulk_bytes, 1);
  for (const std::size_t size : {8, 200, 3976}) meter.stream(size, 100);
  const rig::Counters sum = sum_counters();
  fmt::print("checked: {} sends, {} writes, {} reads, {} bytes inline, {} gathered, {} scattered\n",
             sum.sends, sum.writes, sum.reads, sum.inline_bytes, sum.gathered_bytes,
             sum.scattered_to_cqe);
}

void run(const std::string& library, const std::string& which, Ends& ends) {
  constexpr std::size_t many = 64;
  if (which != "pair" && which != "peers" && which != "rails" && which != "check") {
    throw std::runtime_error{fmt::format("there is no case '{}'", which)};
  }
  ends = open_ends(library, lay_out(which == "peers" ? many : 1, which == "rails" ? 2 : 1,
                                    which == "check" ? bulk_bytes : 4096));
  Meter meter{ends};
  meter.warm_up();
  if (which == "check") return check(meter);
  meter.hold_time();
  if (which == "pair") count_pair(meter, library);
  if (which == "peers") count(meter, "peers", &Meter::exchange, small_bytes, 64, 64 * 2 * many);
  if (which == "rails") count(meter, "rails", &Meter::exchange, small_bytes, 1024, 2048);
}

}  // namespace
}  // namespace rdma_peers

int main(int argc, char** argv) {
  using namespace rdma_peers;
  if (argc == 2 && std::string{argv[1]} == "--versions") {
    fmt::print("{} {}\n", ucx_version(), fabric_version());
    return 0;
  }
  if (argc != 3) {
    fmt::print(stderr, "{}", usage);
    return 2;
  }
  Ends ends;
  try {
    run(argv[1], argv[2], ends);
    std::fflush(stdout);
    _exit(0);
  } catch (const std::exception& error) {
    fmt::print(stderr, "rdma-peer-bench: {}\n", error.what());
    _exit(1);
  }
}
