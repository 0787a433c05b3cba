#include "selftest/analysis/techniques.hpp"

#include <ulnet/support/format.hpp>

#include "selftest/analysis/perftest.hpp"
#include "selftest/analysis/thresholds.hpp"

namespace ulnet::selftest {
namespace {

Workload puts_of(std::uint32_t size, std::uint32_t concurrency,
                 MemoryKind memory = MemoryKind::pool) {
  return {.test = Test::put, .size = size, .concurrency = concurrency, .memory = memory};
}

Variant setting(const std::string& key, const std::string& value, const std::string& proof = {}) {
  return {key + "=" + value, {{key, value}}, proof};
}

std::vector<Technique> rdma_techniques() {
  const Workload tiny = puts_of(8, 1), burst = puts_of(8, 32), bulk = puts_of(16384, 1);
  const Workload unregistered = puts_of(262144, 1, MemoryKind::unregistered);
  // clang-format off
  return {
      {"inline", setting("send_path", "copy"), setting("send_path", "inline", "sends_inline"), tiny, "sends_inline"},
      {"chain", setting("send_path", "copy"), setting("send_path", "chain", "sends_chain"), puts_of(3976, 8), "payload_bytes_copied"},
      {"memory_windows", setting("sink_key", "transfer"), setting("sink_key", "window", "sink_windows"), bulk, "sink_registrations"},
      {"remote_invalidation", setting("remote_invalidation", "0"), setting("remote_invalidation", "auto", "invalidations_remote"), bulk, "invalidations_local"},
      {"plain_key", setting("sink_key", "window"), setting("sink_key", "plain", "sink_plain_keys"), bulk, "work_requests"},
      {"compact_frames", setting("compact_frames", "0"), setting("compact_frames", "auto", "compact_frames_sent"), tiny, "compact_frames_sent"},
      {"scatter_to_cqe", setting("scatter_to_cqe", "0"), setting("scatter_to_cqe", "auto", "scatter_eligible_receives"), tiny, "scatter_eligible_receives"},
      {"selective_signalling", setting("signal_interval", "1"), setting("signal_interval", "64"), burst, "signalled_sends", true},
      {"doorbell_batching", setting("doorbell_batch", "1"), setting("doorbell_batch", "64"), burst, "doorbells", true},
      {"repost_batching", setting("repost_batch", "1"), setting("repost_batch", "8"), burst, "receive_posts", true},
      {"poll_batching", setting("poll_batch", "1"), setting("poll_batch", "32"), burst, "completion_polls", true},
      {"shared_receive_queue", setting("shared_receive_queue", "0"), setting("shared_receive_queue", "1"), burst, "receive_posts", true},
      {"thread_domains", setting("thread_domains", "0"), setting("thread_domains", "auto"), burst, "", true},
      {"extended_verbs", setting("extended_verbs", "0"), setting("extended_verbs", "auto"), burst, "", true},
      {"several_connections", setting("conns_per_peer", "1"), setting("conns_per_peer", "4"), puts_of(65536, 8), "", true},
      {"registered_memory", setting("memory", "unregistered"), setting("memory", "registered"), puts_of(65536, 1), "payload_bytes_copied"},
      {"transfer_registration", setting("register_threshold", "2097152"), setting("register_threshold", "0", "source_registrations"), unregistered, "payload_bytes_copied"},
      {"dmabuf", {}, {}}};
  // clang-format on
}

std::vector<Technique> tcp_techniques() {
  return {{"io_uring", setting("engine", "epoll"), setting("engine", "uring"), puts_of(8, 1)},
          {"batching", setting("peer_credits", "1"), setting("peer_credits", "256"), puts_of(8, 64),
           "", true},
          {"adaptive_polling", setting("wait", "sleep"), setting("wait", "auto"), puts_of(8, 1), "",
           true}};
}

std::vector<Technique> shm_techniques() {
  return {{"one_copy", setting("one_copy", "0"), setting("one_copy", "1", "one_copy_bytes"),
           puts_of(1 << 20, 1), "payload_bytes_copied"},
          {"adaptive_polling", setting("wait", "sleep"), setting("wait", "auto"), puts_of(8, 1), "",
           true}};
}

std::string unavailability(const std::map<std::string, std::string>& properties,
                           const std::string& name) {
  const auto found = properties.find(name);
  return found != properties.end() && found->second.starts_with("unavailable") ? found->second : "";
}

Contest unmeasured(const Technique& technique, std::string why) {
  return {.technique = technique.name,
          .workload = technique.workload,
          .variants = {{technique.on.name, std::move(why)}}};
}

}  // namespace

std::vector<Technique> techniques_of(NetType net) {
  if (net == NetType::shm) return shm_techniques();
  return net == NetType::o2ib ? rdma_techniques() : tcp_techniques();
}

Result<void> measure_techniques(const ContestRules& rules, const std::vector<Technique>& techniques,
                                double seconds_each, Comparison& results,
                                const StepListener& on_step) {
  std::map<std::string, std::string> properties;
  {
    Arena plain{rules, {{"default"}}};
    if (auto run = plain.run_alone(0, {.seconds = 0.01}); !run) return run.error();
    properties = plain.properties(0);
    results.where = plain.where();
  }
  for (const Technique& technique : techniques) {
    on_step(technique.name, static_cast<double>(&technique - techniques.data()) /
                                static_cast<double>(techniques.size()));
    std::string obstacle = unavailability(properties, technique.name);
    if (obstacle.empty() && technique.on.name.empty()) {
      obstacle = "available; not measured, since that takes a device that exports its memory";
    }
    if (!obstacle.empty()) {
      results.contests.push_back(unmeasured(technique, obstacle));
      continue;
    }

    ContestRules own_rules = rules;
    own_rules.paced = rules.paced && !technique.needs_bursts;
    Arena arena{own_rules, {technique.off, technique.on}};
    // A device may refuse a technique only once it is asked for it.
    if (obstacle = unavailability(arena.properties(1), technique.name); !obstacle.empty()) {
      results.contests.push_back(unmeasured(technique, obstacle));
      continue;
    }
    Workload workload = technique.workload;
    workload.seconds = seconds_each;
    auto contest = arena.hold(workload);
    if (!contest) return fail(contest.code(), "{}: {}", technique.name, contest.error().message());
    contest->technique = technique.name;
    contest->counter = technique.counter;
    results.contests.push_back(*std::move(contest));
  }
  return {};
}

Result<void> examine_device(const ContestRules& rules, double seconds, Comparison& results,
                            const StepListener& on_step) {
  const std::vector<Technique> techniques = techniques_of(rules.node.net.type);
  const double share = rules.node.is_rdma() ? 0.55 : 1;
  auto measured = measure_techniques(
      rules, techniques, seconds * share / static_cast<double>(techniques.size()), results,
      [&](const std::string& step, double fraction) { on_step(step, fraction * share); });
  if (!measured || !rules.node.is_rdma()) return measured;

  on_step("thresholds", share);
  if (auto found = find_thresholds(rules, seconds * 0.4, results); !found) return found;
  on_step("limits", 0.95);
  return measure_limits(rules, seconds * 0.05, results);
}

}  // namespace ulnet::selftest
