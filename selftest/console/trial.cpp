#include "selftest/console/trial.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

#include "selftest/system/signals.hpp"

namespace ulnet::selftest {
namespace {

using control::LoadState;

bool any_node(const Participant& /*node*/) { return true; }
bool is_client(const Participant& node) { return !node.servers.empty(); }
bool is_busy_client(const Participant& node) {
  return is_client(node) && node.status.state != LoadState::done;
}

}  // namespace

Trial::Trial(Cluster& cluster, const Workload& workload, std::span<const Assignment> assignments)
    : cluster_(cluster),
      console_(cluster.console_),
      workload_(workload),
      job_id_(++cluster.last_job_id_),
      batch_id_(++cluster.last_batch_id_) {
  std::map<ProcessId, std::size_t> places;
  const auto participant = [&](const ProcessId& id) -> Participant& {
    const auto [place, is_new] = places.emplace(id, nodes_.size());
    if (is_new) nodes_.push_back({id, &cluster.member(id)});
    return nodes_[place->second];
  };
  for (const Assignment& assignment : assignments) {
    participant(assignment.client).servers = assignment.servers;
  }
  for (const Assignment& assignment : assignments) {
    for (const ProcessId& server : assignment.servers) {
      ++participant(server).clients;
      if (!assignment.gateway.is_any()) participant(server).detour = assignment;
    }
  }
}

RunResult Trial::run(const ProgressListener& on_progress) {
  cluster_.keep_session_alive();
  // A request that reaches a kernel before its server test would block the connection.
  add_kernel_tests(false);
  drop_failed_servers();
  add_kernel_tests(true);
  prepare_jobs();
  if (!stop_requested()) {
    start();
    watch(on_progress);
    drain();
  }
  collect();
  RunResult result = summarise(workload_, console_.settings(), nodes_);
  result.interrupted = stop_requested();
  return result;
}

void Trial::drop_failed_servers() {
  for (Participant& node : nodes_) {
    node.was_client = is_client(node);
    std::erase_if(node.servers, [&](const ProcessId& server) {
      return !cluster_.member(server).failure.empty();
    });
  }
}

void Trial::add_kernel_tests(bool to_clients) {
  tell_kernels(
      [&](const Participant& node) { return to_clients ? is_client(node) : node.clients != 0; },
      [&](const Participant& node) {
        lst::TestRequest test = test_request_for(workload_, lst::known_features);
        test.session = cluster_.session_;
        test.batch_id = batch_id_;
        if (!to_clients) {
          test.loops = static_cast<std::int32_t>(node.clients * workload_.concurrency);
          test.offset = 0;
          return LstRequest{node.id, test};
        }
        test.is_client = 1;
        test.destination_count = node.servers.size();
        return LstRequest{node.id, test, lst::encode_destinations(node.servers)};
      });
}

void Trial::prepare_jobs() {
  // Polls renew a client's lease, so its load soon ends if we die. A server's job is only a meter,
  // and is left in peace.
  const double slack = 10 + 2 * to_seconds(cluster_.timeout_);
  tell(any_node, control::Verb::prepare, {}, [&](const Participant& node) {
    const double whole_trial = workload_.seconds + workload_.warmup_seconds + 10 * slack;
    control::JobPlan plan{is_client(node) ? slack : whole_trial, workload_};
    for (const ProcessId& server : node.servers) plan.servers.push_back(to_string(server));
    if (node.detour) {
      plan.client = to_string(node.detour->client.nid);
      plan.gateway = to_string(node.detour->gateway);
    }
    return control::encode(plan);
  });
  for (Participant& node : nodes_) {
    if (is_client(node) && !node.member->is_kernel) node.status.state = LoadState::preparing;
  }
  wait_while(LoadState::preparing, from_seconds(workload_.warmup_seconds + 5 * slack));
}

void Trial::start() {
  sample_kernel_clients(
      [](Participant& node, const lst::StatReply& stat) { node.first_stat = stat; });
  // Our own meter starts last and stops first, so that it sees none of these requests.
  tell([&](const Participant& node) { return !console_.is_own(node.id); },
       control::Verb::start_meter);
  tell([&](const Participant& node) { return console_.is_own(node.id); },
       control::Verb::start_meter);
  started_ = Clock::now();
  tell_kernels(is_client, [&](const Participant& node) {
    return batch_request(node, lst::BatchOperation::run);
  });
  tell(is_client, control::Verb::start_load);
  for (Participant& node : nodes_) {
    if (is_client(node)) node.status.state = LoadState::running;
  }
}

void Trial::watch(const ProgressListener& on_progress) {
  const TimePoint end = Clock::now() + from_seconds(workload_.seconds);
  while (true) {
    console_.pause(std::min(end, Clock::now() + std::chrono::milliseconds{500}), stop_requested);
    if (stop_requested() || Clock::now() >= end) return;
    poll_status();
    cluster_.keep_session_alive();
    std::uint64_t ops = 0;
    bool running = false;
    for (const Participant& node : nodes_) {
      ops += node.status.ops;
      running = running || (alive(node) && is_busy_client(node));
    }
    if (!running) return;
    if (on_progress) on_progress(to_seconds(Clock::now() - started_) / workload_.seconds, ops);
  }
}

void Trial::drain() {
  tell_kernels(is_client, [&](const Participant& node) {
    return batch_request(node, lst::BatchOperation::stop);
  });
  if (stop_requested()) tell(is_busy_client, control::Verb::stop_load);
  wait_while(LoadState::running, std::chrono::seconds{70} + 4 * cluster_.timeout_);
}

void Trial::collect() {
  const auto keep_report = [](Participant& node, const std::string& answer) -> Result<void> {
    auto report = control::decode<control::JobReport>(answer);
    if (!report) return report.error();
    if (report->load && report->load->flows.size() != node.servers.size()) {
      return fail(Errc::protocol_error, "a report about other servers");
    }
    node.report = *std::move(report);
    return {};
  };
  tell([&](const Participant& node) { return console_.is_own(node.id); }, control::Verb::finish,
       keep_report);
  tell([&](const Participant& node) { return !console_.is_own(node.id); }, control::Verb::finish,
       keep_report);
  sample_kernel_clients(
      [](Participant& node, const lst::StatReply& stat) { node.last_stat = stat; });
  tell_kernels([](const Participant& node) { return !is_client(node); },
               [&](const Participant& node) {
                 return LstRequest{node.id, lst::StatRequest{.session = cluster_.session_}};
               });
}

void Trial::poll_status() {
  tell(is_busy_client, control::Verb::status,
       [](Participant& node, const std::string& answer) -> Result<void> {
         const auto status = control::decode<control::JobStatus>(answer);
         if (!status) return status.error();
         node.status = *status;
         return {};
       });
  tell_kernels(
      [](const Participant& node) { return node.status.state == LoadState::running; },
      [&](const Participant& node) { return batch_request(node, lst::BatchOperation::query); },
      [&](Participant& node, const lst::Body& reply) {
        node.kernel_elapsed = Clock::now() - started_;
        if (std::get<lst::BatchReply>(reply).active == 0) node.status.state = LoadState::done;
      });
}

void Trial::wait_while(LoadState state, Duration patience) {
  const auto lags = [&](const Participant& node) {
    return alive(node) && node.status.state == state;
  };
  const TimePoint began = Clock::now();
  while (poll_status(), std::any_of(nodes_.begin(), nodes_.end(), lags)) {
    const Duration waited = Clock::now() - began;
    if (waited > patience || (state == LoadState::preparing && stop_requested())) break;
    const Duration pause = std::clamp<Duration>(waited / 4, std::chrono::milliseconds{1},
                                                std::chrono::milliseconds{200});
    console_.pause(Clock::now() + pause, nullptr);
    cluster_.keep_session_alive();
  }
  for (const Participant& node : nodes_) {
    if (!lags(node) || stop_requested()) continue;
    cluster_.mark_failed(
        node.id, fmt::format("still {} after {:g} s", name_of(state), to_seconds(patience)));
  }
}

void Trial::sample_kernel_clients(
    const std::function<void(Participant&, const lst::StatReply&)>& use) {
  tell_kernels(
      is_client,
      [&](const Participant& node) {
        return LstRequest{node.id, lst::StatRequest{.session = cluster_.session_}};
      },
      [&](Participant& node, const lst::Body& reply) {
        use(node, std::get<lst::StatReply>(reply));
      });
}

LstRequest Trial::batch_request(const Participant& node, lst::BatchOperation operation) const {
  return {node.id,
          lst::BatchRequest{
              .session = cluster_.session_, .batch_id = batch_id_, .operation = operation}};
}

void Trial::tell(const Filter& filter, control::Verb verb,
                 const std::function<Result<void>(Participant&, const std::string&)>& on_answer,
                 const std::function<std::string(const Participant&)>& argument) {
  std::vector<Participant*> asked;
  std::vector<ControlRequest> requests;
  for (Participant& node : nodes_) {
    if (node.member->is_kernel || !alive(node) || !filter(node)) continue;
    asked.push_back(&node);
    requests.push_back({node.id, {verb, job_id_, argument ? argument(node) : ""}});
  }
  const auto answers = ask_control(console_, requests, cluster_.timeout_);
  for (std::size_t index = 0; index < asked.size(); ++index) {
    Result<void> outcome = answers[index].error();
    if (outcome && on_answer) outcome = on_answer(*asked[index], *answers[index]);
    if (!outcome) cluster_.mark_failed(asked[index]->id, outcome.error().message());
  }
}

void Trial::tell_kernels(const Filter& filter,
                         const std::function<LstRequest(const Participant&)>& make,
                         const std::function<void(Participant&, const lst::Body&)>& on_reply) {
  std::vector<Participant*> asked;
  std::vector<LstRequest> requests;
  for (Participant& node : nodes_) {
    if (!node.member->is_kernel || !alive(node) || !filter(node)) continue;
    asked.push_back(&node);
    requests.push_back(make(node));
  }
  // A kernel allocates a test's buffers before it answers, which takes a while.
  const auto replies =
      ask_lst(console_, requests, std::max<Duration>(cluster_.timeout_, std::chrono::seconds{15}));
  for (std::size_t index = 0; index < asked.size(); ++index) {
    const auto& reply = replies[index];
    if (!reply) {
      cluster_.mark_failed(asked[index]->id, reply.error().message());
    } else if (const int status = static_cast<int>(status_of(*reply)); status != 0) {
      cluster_.mark_failed(asked[index]->id, "it refused a request: " + errno_text(status));
    } else if (on_reply) {
      on_reply(*asked[index], reply->body);
    }
  }
}

}  // namespace ulnet::selftest
