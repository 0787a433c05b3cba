#include "selftest/console/cluster.hpp"

#include <cerrno>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "selftest/console/trial.hpp"

namespace ulnet::selftest {

Cluster::~Cluster() {
  std::vector<LstRequest> requests;
  for (const auto& [node, member] : members_) {
    if (member.in_session)
      requests.push_back({node, lst::RemoveSessionRequest{.session = session_}});
  }
  ask_lst(console_, requests, timeout_);
}

void Cluster::enrol(std::span<const ProcessId> nodes, bool force) {
  std::vector<LstRequest> probes;
  std::vector<ControlRequest> questions;
  for (const ProcessId& node : nodes) {
    if (!members_.emplace(node, Member{}).second) continue;
    if (console_.is_own(node)) {
      questions.push_back({node, {control::Verb::describe}});
    } else {
      probes.push_back({node, lst::DebugRequest{}});
    }
  }

  std::vector<ProcessId> kernels;
  const auto replies = ask_lst(console_, probes, timeout_);
  for (std::size_t index = 0; index < probes.size(); ++index) {
    const ProcessId& node = probes[index].node;
    if (replies[index].code() == Errc::timed_out) {
      const bool is_routed = std::ranges::count(console_.nids(), node.nid.net(), &Nid::net) == 0;
      mark_failed(node, fmt::format("{}; it needs lnetd --selftest, or the lnet_selftest module{}",
                                    replies[index].error().message(),
                                    is_routed ? ", and a route back to the console's net" : ""));
    } else if (!replies[index]) {
      mark_failed(node, replies[index].error().message());
    } else if (std::get<lst::DebugReply>(replies[index]->body).mark == lst::ulnet_mark) {
      questions.push_back({node, {control::Verb::describe}});
    } else {
      members_[node].is_kernel = true;
      kernels.push_back(node);
    }
  }

  const auto answers = ask_control(console_, questions, timeout_);
  for (std::size_t index = 0; index < questions.size(); ++index) {
    const auto& answer = answers[index];
    auto info = answer ? control::decode<control::NodeInfo>(*answer) : answer.error();
    if (info) {
      members_[questions[index].node].info = *std::move(info);
    } else {
      mark_failed(questions[index].node, info.error().message());
    }
  }
  if (!kernels.empty()) join_session(kernels, force);
  introduce_members();
}

std::vector<ProcessId> Cluster::member_ids() const {
  std::vector<ProcessId> nodes;
  nodes.reserve(members_.size());
  for (const auto& [node, member] : members_) nodes.push_back(node);
  return nodes;
}

Result<void> Cluster::serve_members() { return serve_as_test_node(console_, member_ids()); }

// Launched agents serve only the nodes that their console names.
void Cluster::introduce_members() {
  if (console_.agent_keys.empty()) return;
  const auto nids = all_nids_of(console_, member_ids());
  if (!nids) return;  // The console's node is gone, which the next request shows.
  std::vector<std::string> lists(1);
  for (const std::string& nid : *nids) {
    if (lists.back().size() > control::max_request_bytes / 2) lists.emplace_back();
    lists.back() += nid + ' ';
  }
  for (const std::string& list : lists) {
    std::vector<ControlRequest> requests;
    for (const auto& [node, member] : members_) {
      if (member.failure.empty() && console_.agent_keys.contains(node)) {
        requests.push_back({node, {control::Verb::admit, 0, list}});
      }
    }
    const auto answers = ask_control(console_, requests, timeout_);
    for (std::size_t index = 0; index < requests.size(); ++index) {
      if (!answers[index]) mark_failed(requests[index].node, answers[index].error().message());
    }
  }
}

void Cluster::join_session(std::span<const ProcessId> kernels, bool force) {
  const auto session = session_.is_none() ? new_session_id(console_) : session_;
  std::vector<LstRequest> requests;
  for (const ProcessId& node : kernels) {
    if (!session) return mark_failed(node, session.error().message());
    session_ = *session;
    requests.push_back({node, lst::MakeSessionRequest{.session = session_,
                                                      .force = force ? 1U : 0U,
                                                      .name = lst::Name::from("lnet-selftest")}});
  }
  const auto replies = ask_lst(console_, requests, timeout_);
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    const auto& reply = replies[index];
    if (!reply) {
      mark_failed(kernels[index], reply.error().message());
    } else if (status_of(*reply) == EBUSY) {
      mark_failed(kernels[index],
                  fmt::format("it is in the session \"{}\" of {}; --force ends that",
                              std::get<lst::MakeSessionReply>(reply->body).name.text(),
                              Nid::from_nid4(session_of(*reply).nid4)));
    } else if (status_of(*reply) != 0) {
      mark_failed(kernels[index],
                  "it refused the session: " + errno_text(static_cast<int>(status_of(*reply))));
    } else {
      members_[kernels[index]].in_session = true;
    }
  }
}

Result<RunResult> Cluster::run(const Workload& workload, std::span<const Assignment> assignments,
                               const ProgressListener& on_progress) {
  if (auto fits = check_fit(workload, assignments); !fits) return fits.error();
  return Trial{*this, workload, assignments}.run(on_progress);
}

Result<void> Cluster::check_fit(const Workload& workload,
                                std::span<const Assignment> assignments) const {
  const auto refuse = [](const ProcessId& node, std::string_view why) {
    return fail(Errc::not_supported, "{} is a kernel node: {}", node.nid, why);
  };
  for (const auto& [client, servers, gateway] : assignments) {
    if (auto valid = validate(workload, servers.size()); !valid) return valid;
    const bool kernel_client = member(client).is_kernel;
    for (const ProcessId& server : servers) {
      if (!kernel_client && !member(server).is_kernel) continue;
      const ProcessId& kernel = kernel_client ? client : server;
      if (!workload.speaks_lst())
        return refuse(kernel, "its tests are ping, brw-read and brw-write");
      if (server.nid.is_large()) return refuse(kernel, "its selftest knows only IPv4 NIDs");
      const auto safe =
          lst::check_safe_for_kernel(workload.size, kernel_client ? workload.offset : 0);
      if (workload.is_brw() && !safe) return refuse(kernel, safe.error().message());
    }
    if (kernel_client && workload.rate != 0)
      return refuse(client, "it cannot send at a fixed rate");
    if (kernel_client && servers.size() > lst::max_destinations) {
      return refuse(client, fmt::format("it takes at most {} servers", lst::max_destinations));
    }
  }
  return {};
}

void Cluster::keep_session_alive() {
  if (Clock::now() - last_keepalive_ < std::chrono::seconds{8}) return;
  last_keepalive_ = Clock::now();
  std::vector<LstRequest> requests;
  for (const auto& [node, member] : members_) {
    if (member.in_session && member.failure.empty()) {
      requests.push_back({node, lst::DebugRequest{.session = session_}});
    }
  }
  const auto replies = ask_lst(console_, requests, timeout_);
  for (std::size_t index = 0; index < requests.size(); ++index) {
    if (!replies[index]) mark_failed(requests[index].node, replies[index].error().message());
  }
}

void Cluster::mark_failed(const ProcessId& node, const std::string& why) {
  if (members_[node].failure.empty()) members_[node].failure = why;
}

std::vector<Assignment> distribute(std::span<const ProcessId> clients,
                                   std::span<const ProcessId> servers, std::size_t clients_per_set,
                                   std::size_t servers_per_set) {
  std::vector<Assignment> assignments;
  for (const ProcessId& client : clients) {
    const std::size_t first = assignments.size() / clients_per_set * servers_per_set;
    Assignment& assignment = assignments.emplace_back(Assignment{client, {}});
    for (std::size_t step = 0; step < servers_per_set; ++step) {
      assignment.servers.push_back(servers[(first + step) % servers.size()]);
    }
  }
  return assignments;
}

Result<std::pair<std::size_t, std::size_t>> parse_distribution(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::size_t clients = parse_number<std::uint32_t>(text.substr(0, colon)).value_or(0);
  const std::size_t servers = parse_number<std::uint32_t>(text.substr(colon + 1)).value_or(0);
  if (colon != std::string_view::npos && clients != 0 && servers != 0)
    return std::pair{clients, servers};
  return fail(Errc::invalid_argument,
              "--distribute takes two numbers from 1, as in 2:1, not \"{}\"", text);
}

lst::TestRequest test_request_for(const Workload& workload, std::uint32_t features) {
  lst::TestRequest request{
      .service = lst::ServiceId::ping, .loops = -1, .concurrency = workload.concurrency};
  if (!workload.is_brw()) return request;
  const bool in_bytes = (features & lst::feature_bulk_bytes) != 0;
  request.service = lst::ServiceId::brw;
  request.direction = workload.direction();
  request.check = to_lst(workload.check);
  request.length =
      in_bytes ? workload.size : (workload.size + lst::page_bytes - 1) / lst::page_bytes;
  request.offset = in_bytes ? workload.offset : 0;
  return request;
}

}  // namespace ulnet::selftest
