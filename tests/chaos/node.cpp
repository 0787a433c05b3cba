#include "tests/chaos/node.hpp"

#include <dirent.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>

#include <ulnet/admin.hpp>
#include <ulnet/control/control.hpp>

#include "tests/chaos/traffic.hpp"

namespace ulnet::chaos {
namespace {

constexpr std::chrono::milliseconds tick_period{20};
constexpr std::chrono::seconds longest_timeout{2};
constexpr std::chrono::milliseconds usage_period{500};

std::uint64_t count_entries(const char* path) {
  DIR* folder = ::opendir(path);
  if (folder == nullptr) give_up(std::string{"cannot list "} + path);
  std::uint64_t count = 0;
  while (const dirent* entry = ::readdir(folder)) count += entry->d_name[0] != '.' ? 1 : 0;
  ::closedir(folder);
  return count;
}

std::uint64_t router_buffer_bytes(Node& node) {
  std::uint64_t total = 0;
  for (const auto& pool : control::Control::of(node).router_pools()) {
    total += pool.buffer_bytes * (pool.credits.max - pool.credits.min);
  }
  return total;
}

void publish_usage(Node& node, NodeRecord& record) {
  std::uint64_t mapped_pages = 0, resident_pages = 0;
  std::ifstream{"/proc/self/statm"} >> mapped_pages >> resident_pages;
  const auto heap = ::mallinfo2();
  record.heap_bytes = heap.uordblks + heap.hblkhd;
  record.resident_bytes = resident_pages * ::getpagesize();
  record.descriptors = count_entries("/proc/self/fd");
  record.threads = count_entries("/proc/self/task");
  record.router_buffer_bytes = router_buffer_bytes(node);
}

std::unique_ptr<Node> make_node(const NodeSettings& settings, const ConfigFile& config) {
  NodeOptions options{.drivers = {tcp_driver()},
                      .workers = settings.workers,
                      .wait = WaitMode::sleep,
                      .log = [](LogLevel, std::string_view text) { log_line(text); }};
  if (config.text.find("net type: o2ib") != std::string::npos) {
    options.drivers.push_back(value_of(rdma_driver()));
  }
  return value_of(Node::create(std::move(options)));
}

void run_on(Worker& worker, const std::function<void()>& task) {
  std::promise<void> done;
  worker.post([&] {
    task();
    done.set_value();
  });
  done.get_future().wait();
}

struct Station {
  Station(const Site& site, unsigned index, Random& seeds)
      : worker(site.node.worker(index)),
        target(site, worker, seeds()),
        initiator(site, index, seeds()) {}

  Worker& worker;
  Target target;
  Initiator initiator;
};

// The signal stays blocked, and is taken here.
class Termination {
 public:
  Termination() {
    ::sigemptyset(&signals_);
    ::sigaddset(&signals_, SIGTERM);
    ::pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }
  bool comes_within(Duration wait) const {
    const timespec span{wait.count() / std::nano::den, wait.count() % std::nano::den};
    return ::sigtimedwait(&signals_, nullptr, &span) == SIGTERM;
  }

 private:
  sigset_t signals_{};
};

}  // namespace

void run_node(Board& board, const NodeSettings& settings) {
  const Termination termination;
  NodeRecord& record = board.nodes.at(settings.index);
  record.killed_in_flight = record.started - record.released;
  Random seeds{settings.seed * 1000003 + ++record.lives * max_nodes + settings.index};
  const auto config = value_of(ConfigFile::read(settings.config_path));
  const auto node = make_node(settings, config);
  const Site site{board,
                  settings.index,
                  *node,
                  longest_timeout * settings.slowness,
                  tick_period * settings.slowness * settings.workers,
                  settings.plants_bugs};
  value_of(node->set_lazy(put_portal, true));
  std::deque<Station> stations;
  for (unsigned index = 0; record.has_traffic && index < settings.workers; ++index) {
    stations.emplace_back(site, index, seeds);
  }
  std::optional<BulkServer> server;
  if (record.has_traffic) server.emplace(site, seeds());
  Admin admin{*node};
  const ImportReport imported = admin.import_config({config});
  if (!imported) give_up(imported.errors.front().error.message());
  value_of(admin.listen(settings.admin_path));
  publish_usage(*node, record);
  record.pid = ::getpid();

  std::vector<std::vector<char>> leaked;
  TimePoint next_usage;
  const Duration pause = stations.empty() ? usage_period : tick_period;
  for (std::size_t tick = 0; !termination.comes_within(pause * settings.slowness); ++tick) {
    if (!stations.empty()) {
      Station& station = stations[tick % stations.size()];
      run_on(station.worker, [&] { station.initiator.tick(); });
    }
    if (settings.plants_bugs && ::dup(STDERR_FILENO) >= 0) leaked.emplace_back(1 << 20);
    if (std::chrono::steady_clock::now() < next_usage) continue;
    next_usage = std::chrono::steady_clock::now() + usage_period * settings.slowness;
    publish_usage(*node, record);
  }
  for (Station& station : stations) run_on(station.worker, [&] { station.initiator.tick(); });
  node->stop();
  if (server) server->audit();
  for (Station& station : stations) {
    station.target.audit();
    station.initiator.audit();
  }
}

}  // namespace ulnet::chaos
