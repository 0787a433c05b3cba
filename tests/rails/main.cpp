// One node of the Multi-Rail and routing tests.
#include <getopt.h>

#include <future>
#include <iostream>
#include <optional>
#include <sstream>

#include <ulnet/control/control.hpp>
#include <ulnet/support/format.hpp>

#include "tests/rails/load.hpp"

namespace ulnet::rails {
namespace {

constexpr const char* usage = R"(Usage: rails-node --ni NID... [OPTION]...
Runs a node until its input ends. Without --to it serves the load of others.

  --ni NID             add an interface, with default settings
  --route NET,GATEWAY  add a route
  --routing            forward messages
  --to NID             keep checked PUTs and GETs in flight to this server
  --sizes BYTES,...    their sizes; give the server the same (default 64,2048,65536)
  --window N           how many at once (default 32)
  --timeout SECONDS    their deadline (default: the node's)
  --workers N          (default 1)

Each line of input is answered by one line of NAME=NUMBER, for the time since the last:
  ok, failed, errno/N  results
  from/NID, to/NID     bytes moved, by the path of the attempt that succeeded
  hop/NID              ACKs that came from this neighbour
  slowest_ms           the longest operation, resends included
  longest_gap_ms       the longest time between two successes
  behind               operations that were in flight throughout
  COUNTER, NID/COUNTER the node's and the drivers' counters that grew
Wrong data ends the node with status 1.
)";

struct Options {
  std::vector<Nid> nids;
  std::vector<control::RouteConfig> routes;
  bool routing = false;
  unsigned workers = 1;
  Workload workload;
};

[[noreturn]] void wrong_usage() {
  std::cerr << usage;
  std::_Exit(2);
}

template <class T>
T value_of(Result<T> result) {
  require(result);
  return *std::move(result);
}

std::vector<std::string> split_at_commas(const char* text) {
  std::vector<std::string> parts;
  std::istringstream stream{text};
  for (std::string part; std::getline(stream, part, ',');) parts.push_back(part);
  if (parts.empty()) wrong_usage();
  return parts;
}

std::size_t count_up_to(std::size_t limit, const std::string& text) {
  char* end = nullptr;
  const std::size_t count = std::strtoul(text.c_str(), &end, 10);
  if (*end != '\0' || count == 0 || count > limit) {
    give_up(fmt::format("'{}' is not a number from 1 to {}", text, limit));
  }
  return count;
}

Options parse_options(int argc, char** argv) {
  constexpr option known[] = {{"ni", 1, nullptr, 'n'},      {"route", 1, nullptr, 'r'},
                              {"routing", 0, nullptr, 'f'}, {"to", 1, nullptr, 't'},
                              {"sizes", 1, nullptr, 's'},   {"window", 1, nullptr, 'w'},
                              {"timeout", 1, nullptr, 'd'}, {"workers", 1, nullptr, 'k'},
                              {"help", 0, nullptr, 'h'},    {}};
  Options options;
  Workload& workload = options.workload;
  for (int flag = 0; (flag = getopt_long(argc, argv, "", known, nullptr)) != -1;) {
    switch (flag) {
      case 'n':
        options.nids.push_back(value_of(Nid::parse(optarg)));
        break;
      case 'r': {
        const auto parts = split_at_commas(optarg);
        options.routes.push_back(
            {value_of(Net::parse(parts.front())), value_of(Nid::parse(parts.back()))});
        break;
      }
      case 'f':
        options.routing = true;
        break;
      case 't':
        workload.target = value_of(ProcessId::parse(optarg));
        break;
      case 's':
        workload.sizes.clear();
        for (const auto& size : split_at_commas(optarg)) {
          workload.sizes.push_back(count_up_to(max_message_bytes, size));
        }
        break;
      case 'w':
        workload.window = count_up_to(65536, optarg);
        break;
      case 'd':
        workload.timeout = std::chrono::seconds{count_up_to(86400, optarg)};
        break;
      case 'k':
        options.workers = count_up_to(64, optarg);
        break;
      case 'h':
        std::cout << usage << std::flush;
        std::_Exit(0);
      default:
        wrong_usage();
    }
  }
  if (optind != argc || options.nids.empty()) wrong_usage();
  return options;
}

std::unique_ptr<Node> make_node(const Options& options) {
  NodeOptions node_options{.drivers = {tcp_driver()}, .workers = options.workers};
  if (std::any_of(options.nids.begin(), options.nids.end(),
                  [](const Nid& nid) { return nid.net().type == NetType::o2ib; })) {
    node_options.drivers.push_back(value_of(rdma_driver()));
  }
  node_options.log = [](LogLevel, std::string_view text) {
    // The clock of the script's own lines.
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    fmt::print(stderr, "{:.6f} {}\n", now.count(), text);
  };
  return value_of(Node::create(std::move(node_options)));
}

void join_networks(Node& node, const Options& options) {
  auto& control = control::Control::of(node);
  auto settings = control.settings();
  settings.routing = options.routing ? 1 : 0;
  require(control.set_settings(settings));
  for (const Nid& nid : options.nids) require(node.add_interface({.nid = nid}));
  for (const auto& route : options.routes) require(control.add_route(route));
}

void run_on(Worker& worker, const std::function<void()>& task) {
  std::promise<void> done;
  worker.post([&] {
    task();
    done.set_value();
  });
  done.get_future().wait();
}

Counters all_counters(Node& node) {
  Statistics statistics = node.statistics();
  for (const auto& interface : statistics.interfaces) {
    for (const auto& [name, value] : interface.counters) {
      statistics.counters[fmt::format("{}/{}", interface.nid, name)] = value;
    }
  }
  for (const auto& peer : control::Control::of(node).peers()) {
    for (const auto& ni : peer.nis) {
      statistics.counters[fmt::format("hop/{}", ni.nid)] =
          ni.received[static_cast<std::size_t>(wire::MessageType::ack)];
    }
  }
  return statistics.counters;
}

void answer_each_line(Node& node, std::optional<Client>& client) {
  Counters before;
  for (std::string line; std::getline(std::cin, line);) {
    Counters figures;
    if (client) run_on(node.worker(), [&] { figures = client->take_figures(); });
    for (const auto& [name, value] : all_counters(node)) {
      const std::uint64_t earlier = std::exchange(before[name], value);
      if (value > earlier) figures[name] = value - earlier;
    }
    for (const auto& [name, value] : figures) std::cout << name << '=' << value << ' ';
    std::cout << std::endl;
  }
}

void run(const Options& options) {
  const Workload& workload = options.workload;
  std::optional<Server> server;
  std::optional<Client> client;
  const bool serves = workload.target.nid.is_any();
  std::vector<std::byte> memory(serves ? Server::memory_bytes(workload.largest_bytes())
                                       : Client::memory_bytes(workload));
  const auto node = make_node(options);
  const auto registration = value_of(node->register_memory(memory.data(), memory.size()));
  Worker& worker = node->worker();
  require(node->set_lazy(put_portal, true));
  if (serves) run_on(worker, [&] { server.emplace(worker, memory, workload.largest_bytes()); });
  join_networks(*node, options);
  if (!serves) run_on(worker, [&] { client.emplace(worker, memory, workload); });
  answer_each_line(*node, client);
  // A registration may not end under traffic, and the load has no end.
  std::_Exit(0);
}

}  // namespace
}  // namespace ulnet::rails

int main(int argc, char** argv) { ulnet::rails::run(ulnet::rails::parse_options(argc, argv)); }
