#include "selftest/console/summary.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "selftest/console/local_node.hpp"
#include "selftest/measure/platform.hpp"
#include "selftest/system/addresses.hpp"

namespace ulnet::selftest {
namespace {

double per(double amount, double base) { return base > 0 ? amount / base : 0; }

// What some nodes spent on one role. A node with both roles is split between them by operations.
class CostSum {
 public:
  void add(const Usage& usage, double ops, double share = 1) {
    const auto part = [&](std::uint64_t total) { return static_cast<double>(total) * share; };
    ops_ += ops;
    user_ += part(usage.user_ns);
    system_ += part(usage.system_ns);
    idle_poll_ += part(usage.idle_poll_ns);
    machine_ += part(usage.machine_ns);
    softirq_ += part(usage.machine_softirq_ns);
    cores_ += per(part(usage.user_ns + usage.system_ns), static_cast<double>(usage.wall_ns));
    cycles_ += part(usage.cycles.value_or(0));
    instructions_ += part(usage.instructions.value_or(0));
    counted_ = counted_ && usage.cycles && usage.instructions;
    user_only_ = user_only_ || usage.counted_user_only;
  }

  std::optional<CpuCost> cost(std::uint32_t bytes_per_op) const {
    if (ops_ == 0) return std::nullopt;
    CpuCost cost{.ns_per_op = (user_ + system_) / ops_,
                 .user_ns_per_op = user_ / ops_,
                 .system_ns_per_op = system_ / ops_,
                 .idle_poll_ns_per_op = idle_poll_ / ops_,
                 .working_ns_per_op = (user_ + system_ - idle_poll_) / ops_,
                 .cores = cores_,
                 .counted_user_only = user_only_,
                 .machine_ns_per_op = machine_ / ops_,
                 .machine_softirq_ns_per_op = softirq_ / ops_};
    if (counted_) {
      cost.cycles_per_op = cycles_ / ops_;
      cost.instructions_per_op = instructions_ / ops_;
    }
    if (bytes_per_op != 0) {
      const double gibibytes = ops_ * bytes_per_op / (1 << 30);
      cost.seconds_per_gib = (user_ + system_) / 1e9 / gibibytes;
      cost.machine_seconds_per_gib = machine_ / 1e9 / gibibytes;
    }
    return cost;
  }

 private:
  double ops_ = 0, user_ = 0, system_ = 0, idle_poll_ = 0, machine_ = 0, softirq_ = 0;
  double cores_ = 0, cycles_ = 0, instructions_ = 0;
  bool counted_ = true, user_only_ = false;
};

const control::InterfaceInfo* interface_of(const Participant& node) {
  const auto& interfaces = node.member->info.interfaces;
  const auto found = std::find_if(interfaces.begin(), interfaces.end(), [&](const auto& interface) {
    return interface.nid == to_string(node.id.nid);
  });
  return found == interfaces.end() ? nullptr : &*found;
}

// "Soft-RoCE rxe0, one host; emulated guest (QEMU TCG), 2 CPUs"
std::string where_of(const NodeSettings& console, std::span<const Participant> nodes) {
  std::set<std::string> media, machines;
  bool one_host = true;
  for (const Participant& node : nodes) {
    const control::InterfaceInfo* const interface = interface_of(node);
    if (node.member->is_kernel) machines.insert("kernel LNet");
    if (interface == nullptr) continue;
    Counters counters = node.report ? node.report->usage.counters : Counters{};
    const bool has_left_tcp = counters["shm_messages_sent"] > counters["frames_sent"];
    media.insert(!interface->device.empty() ? interface->device
                 : has_left_tcp             ? "shared memory"
                                            : "TCP");
    machines.insert(node.member->info.machine);
    one_host = one_host && node.member->info.host == host_name();
  }
  if (media.empty())
    media.insert(console.is_rdma() ? "RDMA" : console.is_shm() ? "shared memory" : "TCP");
  const bool loopback = std::any_of(
      nodes.begin(), nodes.end(), [](const Participant& node) { return is_loopback(node.id.nid); });
  one_host = one_host && loopback && !machines.contains("kernel LNet");
  return fmt::format(
      "{}{}; {}", fmt::join(media, ", "), one_host ? " within one host" : "",
      machines.empty() ? describe_machine() : fmt::to_string(fmt::join(machines, "; ")));
}

RunSettings settings_of(const Workload& workload, const NodeSettings& console,
                        std::span<const Participant> nodes) {
  RunSettings settings{workload};
  settings.size = workload.data_bytes();
  std::set<std::string> nets;
  for (const Participant& node : nodes) nets.insert(to_string(node.id.nid.net()));
  settings.net = fmt::to_string(fmt::join(nets, ","));
  settings.wait = wait_name(console.wait);
  settings.workers = console.workers;
  settings.options = console.tunables;
  if (console.is_rdma()) {
    const auto path = console.tunables.find("send_path");
    settings.send_path = path == console.tunables.end() ? "auto" : path->second;
  }
  for (const Participant& node : nodes) {
    if (node.was_client) settings.from.push_back(to_string(node.id.nid));
    if (node.clients != 0) settings.to.push_back(to_string(node.id.nid));
    const control::InterfaceInfo* const interface = interface_of(node);
    if (!settings.engine && interface != nullptr && interface->properties.contains("engine")) {
      settings.engine = interface->properties.at("engine");
    }
  }
  return settings;
}

// A kernel client counts the requests that it sent, to all its servers together.
control::LoadReport kernel_load_of(const Participant& node) {
  const lst::StatReply& first = *node.first_stat;
  const lst::StatReply& last = *node.last_stat;
  const std::uint32_t errors =
      last.brw_errors - first.brw_errors + last.ping_errors - first.ping_errors;
  const std::uint32_t sent = last.rpc.sent - first.rpc.sent;
  control::LoadReport load{static_cast<std::uint64_t>(node.kernel_elapsed.count())};
  for (std::size_t index = 0; index < node.servers.size(); ++index) {
    const std::uint64_t ops = (sent - std::min(sent, errors) + index) / node.servers.size();
    load.flows.push_back({ops});
  }
  load.flows[0].errors = errors;
  if (errors != 0)
    load.flows[0].error = "the kernel client counted failed RPCs, to this server or another";
  return load;
}

std::optional<control::LoadReport> load_of(const Participant& node) {
  if (node.report) return node.report->load;
  if (node.first_stat && node.last_stat) return kernel_load_of(node);
  return std::nullopt;
}

std::vector<Slice> slices_of(std::span<const Participant> nodes) {
  struct Totals {
    double ops_per_s = 0, ops = 0, cpu_ns = 0, latency_ns = 0;
  };
  std::optional<std::vector<Totals>> totals;
  for (const Participant& node : nodes) {
    if (!node.report || !node.report->load) continue;
    const auto& checkpoints = node.report->load->checkpoints;
    if (!totals || totals->size() > checkpoints.size()) {
      totals = totals.value_or(std::vector<Totals>{});
      totals->resize(checkpoints.size());
    }
    for (std::size_t index = 0; index < totals->size(); ++index) {
      const auto step = [&](std::uint64_t control::Checkpoint::*total) {
        return static_cast<double>(checkpoints[index].*total -
                                   (index == 0 ? 0 : checkpoints[index - 1].*total));
      };
      Totals& sum = (*totals)[index];
      sum.ops_per_s +=
          per(step(&control::Checkpoint::ops), step(&control::Checkpoint::elapsed_ns) / 1e9);
      sum.ops += step(&control::Checkpoint::ops);
      sum.cpu_ns += step(&control::Checkpoint::cpu_ns);
      sum.latency_ns += step(&control::Checkpoint::latency_ns);
    }
  }
  std::vector<Slice> slices;
  for (const Totals& sum : totals.value_or(std::vector<Totals>{})) {
    slices.push_back({sum.ops_per_s, per(sum.cpu_ns, sum.ops), per(sum.latency_ns, sum.ops) / 1e3});
  }
  return slices;
}

std::optional<Latency> latency_of(const Histogram& histogram) {
  if (histogram.count() == 0) return std::nullopt;
  const auto at = [&](double fraction) {
    return static_cast<double>(histogram.quantile_ns(fraction)) / 1e3;
  };
  return Latency{histogram.mean_ns() / 1e3, at(0), at(0.5), at(0.9), at(0.99), at(0.999), at(1)};
}

struct Traffic {
  double as_client = 0, as_server = 0, ops_per_s = 0;
};

std::map<ProcessId, Traffic> add_flows(RunResult& result, std::span<const Participant> nodes) {
  std::map<ProcessId, Traffic> traffic;
  Histogram latency;
  for (const Participant& node : nodes) {
    const auto load = load_of(node);
    if (!load) continue;
    const double seconds = static_cast<double>(load->elapsed_ns) / 1e9;
    result.elapsed_s = std::max(result.elapsed_s, seconds);
    latency.merge(load->latency);
    for (std::size_t index = 0; index < load->flows.size(); ++index) {
      const control::FlowReport& flow = load->flows[index];
      const auto ops = static_cast<double>(flow.ops);
      const double ops_per_s = per(ops, seconds);
      const FlowResult& added = result.flows.emplace_back(
          FlowResult{to_string(node.id.nid), to_string(node.servers[index].nid), flow.ops,
                     flow.errors, ops_per_s, ops_per_s * result.settings.size, flow.error});
      if (flow.errors != 0) {
        result.problems.push_back(fmt::format("{} to {}: {}", added.from, added.to, flow.error));
      }
      result.ops += flow.ops;
      result.errors += flow.errors;
      result.ops_per_s += ops_per_s;
      traffic[node.id].as_client += ops;
      traffic[node.id].ops_per_s += ops_per_s;
      traffic[node.servers[index]].as_server += ops;
      traffic[node.servers[index]].ops_per_s += ops_per_s;
    }
  }
  result.bytes_per_s = result.ops_per_s * result.settings.size;
  result.latency_us = latency_of(latency);
  result.latency_histogram_ns = latency.buckets();
  return traffic;
}

// Sends count where the data leaves; a key is invalidated at whichever end has the sink.
void add_driver_counts(RunResult& result, bool is_rdma, std::span<const Participant> nodes) {
  for (const Participant& node : nodes) {
    if (!node.report) continue;
    Counters counters = node.report->usage.counters;
    if (result.settings.server_sends_data() ? node.clients != 0 : node.was_client) {
      result.payload_bytes_copied =
          result.payload_bytes_copied.value_or(0) + counters["payload_bytes_copied"];
      for (const std::string path : {"inline", "chain", "copy", "rdma"}) {
        if (is_rdma)
          (result.sends ? *result.sends : result.sends.emplace())[path] +=
              counters["sends_" + path];
      }
    }
    if (!is_rdma) continue;
    if (!result.invalidations) result.invalidations.emplace();
    for (const std::string side : {"local", "remote"}) {
      (*result.invalidations)[side] += counters["invalidations_" + side];
    }
  }
}

}  // namespace

RunResult summarise(const Workload& workload, const NodeSettings& console,
                    std::span<const Participant> nodes) {
  RunResult result{.settings = settings_of(workload, console, nodes),
                   .where = where_of(console, nodes)};
  for (const Participant& node : nodes) {
    if (node.member->failure.empty()) continue;
    result.problems.push_back(
        fmt::format("{} failed: {}", to_string(node.id.nid), node.member->failure));
    ++result.errors;
  }
  std::map<ProcessId, Traffic> traffic = add_flows(result, nodes);
  const bool any_rdma = std::ranges::any_of(
      nodes, [](const Participant& node) { return node.id.nid.net().type == NetType::o2ib; });
  add_driver_counts(result, any_rdma, nodes);
  result.slices = slices_of(nodes);

  CostSum clients, servers;
  for (const Participant& node : nodes) {
    const Traffic& own = traffic[node.id];
    const double ops = own.as_client + own.as_server;
    NodeResult& added =
        result.nodes.emplace_back(NodeResult{.nid = to_string(node.id.nid),
                                             .role = !node.was_client    ? "server"
                                                     : node.clients == 0 ? "client"
                                                                         : "both",
                                             .kernel = node.member->is_kernel,
                                             .host = node.member->info.host,
                                             .failure = node.member->failure,
                                             .ops = static_cast<std::uint64_t>(ops),
                                             .ops_per_s = own.ops_per_s,
                                             .bytes_per_s = own.ops_per_s * result.settings.size});
    if (const auto* interface = interface_of(node)) added.properties = interface->properties;
    if (!node.report) continue;
    const Usage& usage = node.report->usage;
    added.counters = usage.counters;
    CostSum alone;
    alone.add(usage, ops);
    added.cpu = alone.cost(result.settings.size);
    clients.add(usage, own.as_client, per(own.as_client, ops));
    servers.add(usage, own.as_server, per(own.as_server, ops));
  }
  result.cpu = {clients.cost(result.settings.size), servers.cost(result.settings.size)};
  if (result.cpu.client) result.cpu_ns_per_op.client = result.cpu.client->ns_per_op;
  if (result.cpu.server) result.cpu_ns_per_op.server = result.cpu.server->ns_per_op;
  return result;
}

}  // namespace ulnet::selftest
