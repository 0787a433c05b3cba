#include "selftest/node/station.hpp"

#include <algorithm>

#include <ulnet/control/control.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::selftest {
namespace {

relay::Answer answer_from(const Result<std::string>& reply) {
  return {static_cast<int>(reply.code()), reply ? *reply : reply.error().message()};
}

relay::Answer answer_from(const OwnedCall& call) {
  if (!call.is_lst()) return answer_from(call.control_reply());
  const auto message = call.lst_reply();
  if (!message) return answer_from(message.error());
  relay::Answer answer{.lst_message = std::vector<std::uint8_t>(lst::message_bytes)};
  lst::encode(*message, std::as_writable_bytes(std::span{answer.lst_message}));
  return answer;
}

}  // namespace

Station::Station(Node& node, const ServiceOptions& options)
    : options_(options), context_(node, 0) {}

Agent& Station::agent() {
  if (!agent_) {
    agent_ = std::make_unique<Agent>(context_.node, options_);
    agent_->context().gate = Gate{random_key()};
  }
  return *agent_;
}

Result<void> Station::open(Gate gate) {
  is_open_ = true;
  lease_timer_.disarm();
  agent().context().gate = std::move(gate);
  return agent().open();
}

void Station::stop() {
  stopped_ = true;
  for (Errand& errand : errands_) conclude(errand);
  errands_.clear();
  errand_timer_.disarm();
  lease_timer_.disarm();
  retired_agents_.add(std::move(agent_));
}

void Station::submit(const relay::Request& request, Done done) {
  if (stopped_) return done(fail(Errc::shut_down, "the console's node is stopping"));
  if (!(request.timeout_seconds >= 0 && request.timeout_seconds <= relay::max_timeout_seconds)) {
    return done(fail(Errc::invalid_argument, "a timeout must be from 0 to {} s",
                     relay::max_timeout_seconds));
  }
  const Duration timeout = from_seconds(request.timeout_seconds);
  const TimePoint now = context_.worker.now();
  lease_end_ = std::max(lease_end_, now + timeout + console_lease);
  if (!is_open_) context_.worker.arm(lease_timer_, lease_end_);

  relay::Reply reply{.answers = std::vector<relay::Answer>(request.questions.size())};
  if (auto served = serve(request.serve); !served) return done(served.error());
  if (auto found = look_up(request.look_up, reply); !found) return done(found.error());
  Errand& errand = errands_.emplace_back(
      Errand{std::move(reply), {}, 0, timeout, now + timeout, std::move(done)});
  for (std::size_t index = 0; index < request.questions.size(); ++index) {
    auto asked = ask(request.questions[index], errand.reply.answers[index]);
    if (!asked) errand.reply.answers[index] = answer_from(asked.error());
    const auto& call = errand.calls.emplace_back(asked ? *std::move(asked) : nullptr);
    if (!call || call->idle()) continue;
    ++errand.open_calls;
    // A call may not be destroyed from its own event.
    call->then([this, &errand] {
      if (--errand.open_calls == 0) context_.worker.arm(errand_timer_, context_.worker.now());
    });
  }
  if (errand.open_calls != 0) return context_.worker.arm(errand_timer_, now);
  conclude(errand);
  errands_.pop_back();
}

Result<void> Station::serve(std::span<const std::string> nids) {
  if (nids.empty()) return {};
  for (const std::string& text : nids) {
    const auto nid = Nid::parse(text);
    if (!nid) return nid.error();
    agent().context().gate.admit(*nid);
  }
  return agent().open();
}

Result<void> Station::look_up(std::span<const std::string> nids, relay::Reply& reply) const {
  if (nids.empty()) return {};
  const auto& tables = ulnet::control::Control::of(context_.node);
  const auto interfaces = tables.interfaces();
  for (const Nid& own : context_.node.nids()) {
    const auto found = std::ranges::find(interfaces, own, &ulnet::control::LocalNiState::nid);
    if (found != interfaces.end()) reply.interfaces.push_back({to_string(own), found->tunables});
  }
  reply.workers = context_.node.worker_count();
  for (const std::string& text : nids) {
    const auto nid = Nid::parse(text);
    if (!nid) return nid.error();
    relay::Peer& peer = reply.peers.emplace_back(
        relay::Peer{static_cast<bool>(context_.node.distance(*nid)), {text}});
    const auto known = tables.peer(*nid);
    if (!known) continue;
    for (const auto& ni : known->nis) {
      if (ni.nid != *nid) peer.nids.push_back(to_string(ni.nid));
    }
  }
  return {};
}

// A control request to this node needs no call, and is answered at once.
Result<std::unique_ptr<OwnedCall>> Station::ask(const relay::Question& question,
                                                relay::Answer& answer) {
  const auto node = ProcessId::parse(question.node);
  if (!node) return node.error();
  if (!question.lst_message.empty()) {
    const auto message = lst::decode(std::as_bytes(std::span{question.lst_message}));
    if (!message) return message.error();
    const auto bulk = std::as_bytes(std::span{question.lst_bulk});
    return std::make_unique<OwnedCall>(context_, *node, *message,
                                       std::vector<std::byte>{bulk.begin(), bulk.end()});
  }
  const control::Request request{control::Verb{question.verb}, question.id, question.argument};
  const bool is_own =
      node->pid == lustre_pid && std::ranges::count(context_.node.nids(), node->nid) != 0;
  if (!is_own || request.verb == control::Verb::router_usage) {
    return std::make_unique<OwnedCall>(context_, *node, request);
  }
  answer = answer_from(agent().control().serve(request));
  return nullptr;
}

void Station::conclude(Errand& errand) {
  const Error silence =
      stopped_ ? fail(Errc::shut_down, "the console's node is stopping")
               : fail(Errc::timed_out, "no answer for {:g} s", to_seconds(errand.timeout));
  for (std::size_t index = 0; index < errand.calls.size(); ++index) {
    auto& call = errand.calls[index];
    if (!call) continue;
    errand.reply.answers[index] = call->idle() ? answer_from(*call) : answer_from(silence);
    call->then({});
    if (!call->idle()) retired_calls_.add(std::move(call));
  }
  errand.done(std::move(errand.reply));
}

void Station::on_errand_timer() {
  TimePoint next = TimePoint::max();
  for (auto errand = errands_.begin(); errand != errands_.end();) {
    if (errand->open_calls != 0 && errand->deadline > context_.worker.now()) {
      next = std::min(next, errand++->deadline);
      continue;
    }
    conclude(*errand);
    errand = errands_.erase(errand);
  }
  if (!errands_.empty()) context_.worker.arm(errand_timer_, next);
}

}  // namespace ulnet::selftest
