#include "selftest/node/control_server.hpp"

#include <sstream>

#include <ulnet/control/control.hpp>
#include <ulnet/support/format.hpp>

#include "selftest/measure/platform.hpp"

namespace ulnet::selftest {

using control::Verb;

ControlServer::ControlServer(Context& context)
    : context_(context),
      inbox_(context, control::request_portal, control::max_request_bytes, *this),
      outbox_(context),
      retired_loads_(context.worker),
      retired_targets_(context.worker) {}

void ControlServer::stop() {
  inbox_.stop();
  outbox_.stop();
  end_leases(TimePoint::max());
}

bool ControlServer::idle() const {
  return inbox_.idle() && outbox_.idle() && retired_loads_.idle() && retired_targets_.idle();
}

void ControlServer::on_request(const Event& event, std::span<const std::byte> bytes) {
  const auto reply =
      serve_remote(event, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  const std::string text = reply ? *reply : reply.error().message();
  outbox_.reply(ReturnAddress::of(event), event.header_data, std::as_bytes(std::span{text}),
                static_cast<std::uint64_t>(reply.code()));
}

Result<std::string> ControlServer::serve_remote(const Event& event, std::string_view argument) {
  const auto verb = static_cast<Verb>(event.match_bits & 0xff);
  Gate& gate = context_.gate;
  if (control::takes_key(verb) ? !gate.take_key(argument)
                               : verb != Verb::describe && !gate.admits(event)) {
    return fail(Errc::permission_denied,
                "it serves only the console that launched it, or one on its own host; lnetd serves "
                "others with --selftest");
  }
  if (verb == Verb::admit && !gate.is_open()) gate.admit(event.initiator.nid);
  return serve({verb, event.match_bits >> 8, std::string{argument}});
}

Result<std::string> ControlServer::admit(const control::Request& request) {
  if (context_.gate.is_open()) return "";
  std::istringstream words{request.argument};
  for (std::string word; words >> word;) {
    const auto nid = Nid::parse(word);
    if (!nid) return nid.error();
    context_.gate.admit(*nid);
  }
  return "";
}

Result<std::string> ControlServer::serve(const control::Request& request) {
  switch (request.verb) {
    case Verb::describe:
      return control::encode(describe());
    case Verb::routes:
      return control::encode(routes());
    case Verb::admit:
      return admit(request);
    case Verb::prepare:
      return prepare(request);
    case Verb::start_meter:
    case Verb::start_load:
    case Verb::status:
    case Verb::stop_load:
    case Verb::finish:
      return serve_job(request);
    case Verb::open_target:
      return open_target(request);
    case Verb::tally:
    case Verb::close_target:
      return serve_target(request);
    case Verb::router_usage:
      break;
  }
  return fail(Errc::not_supported, "this node's selftest does not know request {}",
              static_cast<int>(request.verb));
}

control::NodeInfo ControlServer::describe() const {
  control::NodeInfo info{host_name(), describe_machine(), {}};
  const auto states = ulnet::control::Control::of(context_.node).interfaces();
  for (InterfaceStatistics& interface : context_.node.statistics().interfaces) {
    const NetType type = interface.nid.net().type;
    if (type == NetType::lo) continue;
    const std::string device =
        type == NetType::o2ib  ? describe_rdma_device(interface.properties["device"])
        : type == NetType::shm ? "shared memory"
        : type == NetType::ofi ? "libfabric " + interface.properties["provider"]
                               : "";
    const bool link_down = std::ranges::any_of(
        states, [&](const auto& state) { return state.nid == interface.nid && state.link_down; });
    info.interfaces.push_back(
        {to_string(interface.nid), device, std::move(interface.properties), link_down});
  }
  return info;
}

control::Routes ControlServer::routes() const {
  control::Routes all;
  const auto& tables = ulnet::control::Control::of(context_.node);
  for (const auto& route : tables.routes()) {
    all.routes.push_back({to_string(route.net), to_string(route.gateway),
                          to_string(context_.node.primary_nid(route.gateway)), route.up,
                          route.why_down});
    const auto router = tables.peer(route.gateway);
    if (!router) continue;
    for (const auto& ni : router->nis) {
      if (ni.nid.net() == route.net) all.routes.back().far_nids.push_back(to_string(ni.nid));
    }
  }
  return all;
}

Result<std::shared_ptr<const Detour>> ControlServer::make_detour(const control::JobPlan& plan) {
  if (plan.gateway.empty()) return nullptr;
  const auto client = Nid::parse(plan.client), gateway = Nid::parse(plan.gateway);
  if (!client || !gateway) return (client ? gateway : client).error();
  if (!context_.detour.expired())
    return fail(Errc::busy, "another survey is measuring its routers");
  auto detour = std::make_shared<const Detour>(Detour{*client, *gateway});
  context_.detour = detour;
  return detour;
}

Result<std::string> ControlServer::prepare(const control::Request& request) {
  if (jobs_.contains(request.id)) return fail(Errc::exists, "the job exists already");
  if (jobs_.size() == max_jobs) return fail(Errc::limit_reached, "the node has {} jobs", max_jobs);
  const auto plan = control::decode<control::JobPlan>(request.argument);
  if (!plan) return plan.error();
  const auto lease = grant_lease(plan->lease_seconds);
  if (!lease) return lease.error();

  std::vector<ProcessId> servers;
  for (const std::string& text : plan->servers) {
    const auto server = ProcessId::parse(text);
    if (!server) return server.error();
    servers.push_back(*server);
  }
  auto detour = make_detour(*plan);
  if (!detour) return detour.error();
  Job job{*lease, nullptr, nullptr, *std::move(detour)};
  if (!servers.empty()) {
    auto load = Load::make(context_, plan->workload, servers);
    if (!load) return load.error();
    job.load = *std::move(load);
  }
  jobs_.emplace(request.id, std::move(job));
  return "";
}

Result<std::string> ControlServer::serve_job(const control::Request& request) {
  const auto found = jobs_.find(request.id);
  if (found == jobs_.end()) {
    return fail(Errc::not_found, "the node has lost the job: it restarted, or the lease ran out");
  }
  Job& job = found->second;
  job.lease.renewed = context_.worker.now();
  if (request.verb == Verb::start_meter) job.meter = std::make_unique<Meter>(context_.node);
  if (request.verb == Verb::start_load && job.load) job.load->start();
  if (request.verb == Verb::stop_load && job.load) job.load->end_run();
  if (request.verb == Verb::status) {
    return control::encode(job.load ? job.load->status() : control::JobStatus{});
  }
  if (request.verb != Verb::finish) return "";

  control::JobReport report{job.meter ? job.meter->read() : Usage{}};
  if (job.load) report.load = job.load->report();
  retired_loads_.add(std::move(job.load));
  jobs_.erase(found);
  return control::encode(report);
}

Result<std::string> ControlServer::open_target(const control::Request& request) {
  if (targets_.contains(request.id)) return fail(Errc::exists, "the target exists already");
  const auto plan = control::decode<control::TargetPlan>(request.argument);
  if (!plan) return plan.error();
  if (auto valid = validate(plan->workload); !valid) return valid.error();
  const auto lease = grant_lease(plan->lease_seconds);
  if (!lease) return lease.error();

  const std::uint64_t size_bytes = plan->workload.buffer_count(1) * plan->workload.size;
  std::uint64_t total_bytes = size_bytes;
  for (const auto& [id, open] : targets_) total_bytes += open.size_bytes;
  if (targets_.size() == max_targets || total_bytes > max_buffer_bytes) {
    return fail(Errc::limit_reached, "a server keeps at most {} GiB of buffers for {} clients",
                max_buffer_bytes >> 30, max_targets);
  }
  auto target = std::make_unique<Target>(context_, checker_, plan->workload);
  if (auto opened = target->open(request.id); !opened) {
    retired_targets_.add(std::move(target));
    return opened.error();
  }
  targets_.emplace(request.id, OpenTarget{*lease, std::move(target), size_bytes});
  return "";
}

Result<std::string> ControlServer::serve_target(const control::Request& request) {
  const auto found = targets_.find(request.id);
  if (found == targets_.end()) {
    return fail(Errc::not_found,
                "the server has lost its buffers: it restarted, or the lease ran out");
  }
  if (request.verb == Verb::tally) return control::encode(found->second.target->tally());
  retired_targets_.add(std::move(found->second.target));
  targets_.erase(found);
  return "";
}

Result<ControlServer::Lease> ControlServer::grant_lease(double seconds) {
  if (!(seconds > 0 && seconds <= 2 * max_seconds)) {
    return fail(Errc::invalid_argument, "a lease must be up to {} s, not {}", 2 * max_seconds,
                seconds);
  }
  const TimePoint now = context_.worker.now();
  if (!lease_timer_.is_armed()) context_.worker.arm(lease_timer_, now + std::chrono::seconds{1});
  return Lease{from_seconds(seconds), now};
}

void ControlServer::end_leases(TimePoint now) {
  const auto has_ended = [&](const Lease& lease) { return lease.renewed + lease.length <= now; };
  for (auto& [id, job] : jobs_) {
    if (has_ended(job.lease)) retired_loads_.add(std::move(job.load));
  }
  std::erase_if(jobs_, [&](const auto& entry) { return has_ended(entry.second.lease); });

  for (auto& [id, open] : targets_) {
    const std::uint64_t received = open.target->tally().received;
    if (std::exchange(open.received_seen, received) != received)
      open.lease.renewed = context_.worker.now();
    if (has_ended(open.lease)) retired_targets_.add(std::move(open.target));
  }
  std::erase_if(targets_, [](const auto& entry) { return !entry.second.target; });

  if (jobs_.empty() && targets_.empty()) return lease_timer_.disarm();
  context_.worker.arm(lease_timer_, now + std::chrono::seconds{1});
}

}  // namespace ulnet::selftest
