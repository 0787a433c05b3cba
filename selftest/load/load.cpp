#include "selftest/load/load.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::selftest {
namespace {

constexpr std::size_t checkpoints_per_run = 10;
constexpr Duration watchdog_period = std::chrono::milliseconds{250};

// With round figures for a load's histogram, a flow's calls, and a unit's messages in the node.
std::uint64_t footprint_bytes(const Workload& workload, std::uint64_t servers) {
  const std::uint64_t unit_bytes = 2048 + sizeof(Fragment) * workload.fragments;
  return (64 << 10) + servers * (8192 + workload.concurrency * unit_bytes) +
         workload.buffer_count(servers) * Buffer::footprint_bytes(workload);
}

void burn_cpu(Duration duration) {
  const TimePoint end = Clock::now() + duration;
  while (Clock::now() < end) continue;
}

}  // namespace

Load::Load(Context& context, const Workload& workload, const LstTerms& terms)
    : context_(context),
      workload_(workload),
      terms_(terms),
      timed_(workload.test != Test::put_noack) {
  checkpoints_.reserve(checkpoints_per_run);
}

Result<std::unique_ptr<Load>> Load::make(Context& context, const Workload& workload,
                                         std::span<const ProcessId> servers,
                                         const LstTerms& terms) {
  if (auto valid = validate(workload, servers.size()); !valid) return valid.error();
  auto charge = context.memory.charge(footprint_bytes(workload, servers.size()));
  if (!charge) return charge.error();
  std::unique_ptr<Load> load{new Load{context, workload, terms}};
  load->charge_ = *std::move(charge);
  if (auto made = load->make_units(servers); !made) return made.error();

  load->begin_phase(Phase::opening);
  if (!workload.speaks_lst()) {
    const double pause =
        workload.rate == 0 ? 0 : static_cast<double>(servers.size()) / workload.rate;
    const std::string plan =
        control::encode(control::TargetPlan{120 + pause + 4 * workload.timeout_seconds, workload});
    for (Flow& flow : load->flows_) {
      load->ask(flow, control::Verb::open_target, plan, &Load::on_target_opened);
    }
  }
  load->advance();
  return load;
}

Result<void> Load::make_units(std::span<const ProcessId> servers) {
  auto buffers = Buffer::make(context_.node, workload_, workload_.buffer_count(servers.size()));
  if (!buffers) return buffers.error();
  buffers_ = *std::move(buffers);
  const std::size_t room = workload_.speaks_lst() ? Unit::message_room_bytes : 0;
  if (room != 0) {
    auto messages = context_.node.allocate(servers.size() * workload_.concurrency * room);
    if (!messages) return messages.error();
    messages_ = *std::move(messages);
  }
  for (const ProcessId& server : servers) {
    flows_.push_back({server, workload_.speaks_lst() ? 0 : context_.fresh_id()});
  }
  // Servers alternate, so that a fixed rate is spread over them evenly.
  for (std::size_t index = 0; index < servers.size() * workload_.concurrency; ++index) {
    const Flow& flow = flows_[index % flows_.size()];
    const std::size_t target_buffer = index / flows_.size() % workload_.buffer_count(1);
    units_.push_back(
        Unit::make({context_, *this, workload_, checker_, buffers_[index % buffers_.size()],
                    flow.server, control::data_match_bits(flow.target_id, target_buffer),
                    messages_.bytes().subspan(index * room, room), terms_.features}));
    units_.back()->flow = index % flows_.size();
  }
  return {};
}

void Load::start() {
  if (stopped_ || (phase_ != Phase::ready && phase_ != Phase::done)) return;
  if (phase_ == Phase::done) {
    for (Flow& flow : flows_) flow.failed = false;
  }
  checkpoints_.clear();
  cpu_at_start_ns_ = process_cpu_ns();
  begin_phase(Phase::running);
  advance();
}

void Load::end_run(bool abort) {
  issuing_ = false;
  pace_timer_.disarm();
  checkpoint_timer_.disarm();
  if (abort) {
    aborted_ = true;
    for (const auto& unit : units_) {
      if (unit->in_flight) unit->abort();
    }
  }
  advance();
}

void Load::stop() {
  if (std::exchange(stopped_, true)) return;
  end_run(true);
  for (Flow& flow : flows_) {
    for (const auto& call : flow.calls) call->abort(Errc::cancelled);
    // A target that we cannot reach closes when its lease ends.
    if (flow.target_id != 0 && !flow.failed) ask(flow, control::Verb::close_target, {}, nullptr);
    flow.progress_time = context_.worker.now();
  }
  context_.worker.arm(watchdog_, context_.worker.now() + watchdog_period);
}

bool Load::idle() const { return in_flight_ == 0 && !asking(); }

void Load::begin_phase(Phase phase) {
  phase_ = phase;
  const TimePoint now = context_.worker.now();
  for (Flow& flow : flows_) flow.progress_time = now;
  context_.worker.arm(watchdog_, now + watchdog_period);
  if (phase != Phase::warming && phase != Phase::running) return;

  started_ = now;
  issuing_ = true;
  aborted_ = false;
  issued_ = 0;
  waiting_ = {};
  if (phase == Phase::warming) {
    context_.worker.arm(checkpoint_timer_, now + from_seconds(workload_.warmup_seconds));
  } else if (workload_.seconds > 0) {
    context_.worker.arm(checkpoint_timer_,
                        now + from_seconds(workload_.seconds / checkpoints_per_run));
  }
  for (std::size_t index = 0; index < units_.size(); ++index) {
    Unit& unit = *units_[index];
    if (flows_[unit.flow].failed) continue;
    unit.loops_left = terms_.loops;
    // Whatever the rate, a warm-up connects to every server.
    if (workload_.rate == 0 || (phase == Phase::warming && index < flows_.size())) {
      issue(unit, Clock::now());
    } else {
      waiting_.push_back(unit);
    }
  }
  if (workload_.rate != 0) issue_due(now);
}

void Load::issue(Unit& unit, TimePoint due) {
  if (workload_.work_ns != 0) [[unlikely]] {
    burn_cpu(Duration{workload_.work_ns});
  }
  Flow& flow = flows_[unit.flow];
  unit.due = due;
  if (const Errc code = unit.start(); code != Errc::ok) [[unlikely]] {
    return record_error(flow, to_string(code));
  }
  unit.in_flight = true;
  ++flow.in_flight;
  ++in_flight_;
}

// Latency counts from when an operation was due, so a stall is charged to all that it held up.
void Load::issue_due(TimePoint now) {
  while (issuing_ && !waiting_.empty()) {
    const TimePoint due = started_ + from_seconds(static_cast<double>(issued_) / workload_.rate);
    if (due > now) return context_.worker.arm(pace_timer_, due);
    if (phase_ == Phase::running && workload_.seconds > 0 &&
        due >= started_ + from_seconds(workload_.seconds)) {
      return;
    }
    Unit& unit = *waiting_.pop_front();
    if (flows_[unit.flow].failed) continue;
    ++issued_;
    issue(unit, due);
  }
}

void Load::on_operation_done(Unit& unit, Errc status, std::string_view bad_data) {
  Flow& flow = flows_[unit.flow];
  unit.in_flight = false;
  --flow.in_flight;
  --in_flight_;
  const TimePoint now = timed_ || workload_.rate != 0 ? Clock::now() : TimePoint{};

  bool again = issuing_ && --unit.loops_left != 0 && !flow.failed;
  if (status != Errc::ok) [[unlikely]] {
    again = false;
    if (!aborted_) record_error(flow, to_string(status));
    flow.failed = flow.failed || (flow.in_flight == 0 && !aborted_);
  } else if (++flow.sent, !bad_data.empty()) [[unlikely]] {
    again = again && !terms_.stop_on_bad_data;
    record_error(flow, fmt::format("bad data: {}", bad_data));
  } else if (phase_ == Phase::running) {
    ++flow.report.ops;
    if (timed_) {
      const std::uint64_t latency_ns = Duration{now - unit.due}.count();
      latency_.add(latency_ns);
      latency_sum_ns_ += latency_ns;
    }
  }

  if (again && workload_.rate == 0) {
    issue(unit, now);
  } else if (again) {
    waiting_.push_back(unit);
    issue_due(now);
  }
  if (in_flight_ == 0) advance();
}

void Load::on_checkpoint(TimePoint now) {
  if (phase_ != Phase::running) return end_run();
  checkpoints_.push_back({static_cast<std::uint64_t>(Duration{now - started_}.count()),
                          status().ops, process_cpu_ns() - cpu_at_start_ns_, latency_sum_ns_});
  if (checkpoints_.size() == checkpoints_per_run) return end_run();
  const double share = static_cast<double>(checkpoints_.size() + 1) / checkpoints_per_run;
  context_.worker.arm(checkpoint_timer_, started_ + from_seconds(workload_.seconds * share));
}

// Operations have no deadlines: with many in flight, one may rightly wait long behind the others.
void Load::on_watchdog(TimePoint now) {
  const Duration patience =
      stopped_ ? std::chrono::seconds{1} : from_seconds(workload_.timeout_seconds);
  for (Flow& flow : flows_) {
    const std::uint64_t progress = flow.sent + flow.tallied;
    const bool waits = flow.in_flight != 0 || (!flow.calls.empty() && !flow.calls.back()->idle());
    if (std::exchange(flow.progress_seen, progress) != progress || !waits) {
      flow.progress_time = now;
    } else if (now - flow.progress_time > patience) {
      give_up(flow, fmt::format("no answer for {} s", workload_.timeout_seconds));
    }
  }
  advance();
  if (issuing_ || !idle()) context_.worker.arm(watchdog_, now + watchdog_period);
}

// Moves on to the next phase if this one has nothing left to do.
void Load::advance() {
  if (stopped_ || !idle() || (issuing_ && !waiting_.empty())) return;
  issuing_ = false;
  pace_timer_.disarm();
  checkpoint_timer_.disarm();
  const bool server_counts = workload_.test == Test::put_noack ||
                             (workload_.test == Test::put && workload_.check != DataCheck::none);
  if (phase_ == Phase::opening && workload_.warmup_seconds > 0) {
    begin_phase(Phase::warming);
    return advance();
  }
  if (phase_ == Phase::running && server_counts) {
    begin_phase(Phase::tallying);
    for (Flow& flow : flows_) {
      if (!flow.failed) ask(flow, control::Verb::tally, {}, &Load::on_tally);
    }
    return advance();
  }
  if (phase_ == Phase::opening || phase_ == Phase::warming) phase_ = Phase::ready;
  if (phase_ == Phase::running || phase_ == Phase::tallying) {
    elapsed_ = Clock::now() - started_;
    phase_ = Phase::done;
  }
}

void Load::record_error(Flow& flow, std::string_view text, std::uint64_t count) {
  flow.report.errors += count;
  if (flow.report.error.empty()) flow.report.error = text;
}

// Each operation or call that this aborts counts its own error.
void Load::give_up(Flow& flow, std::string_view why) {
  flow.failed = true;
  record_error(flow, why, 0);
  for (const auto& call : flow.calls) call->abort(Errc::timed_out);
  for (std::size_t index = &flow - flows_.data(); index < units_.size(); index += flows_.size()) {
    if (units_[index]->in_flight) units_[index]->abort();
  }
}

void Load::ask(Flow& flow, control::Verb verb, std::string argument, ReplyHandler on_reply) {
  // The newest call may be the one whose reply brought us here.
  if (flow.calls.size() > 1 && flow.calls.front()->idle()) flow.calls.erase(flow.calls.begin());
  OwnedCall& call = *flow.calls.emplace_back(std::make_unique<OwnedCall>(
      context_, flow.server, control::Request{verb, flow.target_id, std::move(argument)}));
  if (on_reply == nullptr) return;
  if (call.idle()) return (this->*on_reply)(flow, call.control_reply());
  call.then([this, &flow, &call, on_reply] {
    if (stopped_) return;
    (this->*on_reply)(flow, call.control_reply());
    advance();
  });
}

void Load::on_target_opened(Flow& flow, const Result<std::string>& reply) {
  if (reply) return;
  flow.failed = true;
  record_error(flow, reply.error().message());
}

// A PUT without an ACK counts once the receiving application has it.
void Load::on_tally(Flow& flow, const Result<std::string>& reply) {
  const auto tally = reply ? control::decode<control::Tally>(*reply) : reply.error();
  if (tally) flow.tallied = tally->received;
  if (tally && flow.tallied < flow.sent && !flow.failed) {
    return ask(flow, control::Verb::tally, {}, &Load::on_tally);
  }
  const std::uint64_t missing = flow.sent - std::min(flow.tallied, flow.sent);
  const std::uint64_t corrupt = tally ? tally->corrupt : 0;
  flow.report.ops -= std::min(flow.report.ops, missing + corrupt);
  if (!tally) record_error(flow, tally.error().message());
  if (tally && missing != 0) record_error(flow, "messages were lost", missing);
  if (corrupt != 0) record_error(flow, "bad data: " + tally->first_corruption, corrupt);
}

bool Load::asking() const {
  return std::any_of(flows_.begin(), flows_.end(), [](const Flow& flow) {
    return std::any_of(flow.calls.begin(), flow.calls.end(),
                       [](const auto& call) { return !call->idle(); });
  });
}

control::JobStatus Load::status() const {
  using control::LoadState;
  control::JobStatus status{phase_ < Phase::ready    ? LoadState::preparing
                            : phase_ == Phase::ready ? LoadState::ready
                            : phase_ == Phase::done  ? LoadState::done
                                                     : LoadState::running};
  for (const Flow& flow : flows_) {
    status.ops += flow.report.ops;
    status.errors += flow.report.errors;
  }
  return status;
}

control::LoadReport Load::report() const {
  const bool running = phase_ == Phase::running || phase_ == Phase::tallying;
  control::LoadReport report{.elapsed_ns = static_cast<std::uint64_t>(
                                 (running ? Clock::now() - started_ : elapsed_).count()),
                             .latency = latency_.buckets(),
                             .checkpoints = checkpoints_};
  for (const Flow& flow : flows_) {
    control::FlowReport& added = report.flows.emplace_back(flow.report);
    // Without a tally, nothing is known to have arrived.
    if (workload_.test == Test::put_noack && flow.tallied == 0) added.ops = 0;
    if (!added.error.empty()) added.errors = std::max<std::uint64_t>(added.errors, 1);
  }
  return report;
}

}  // namespace ulnet::selftest
