// Commands that ask other nodes, or ask for the way to them.
#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnet/admin/handlers.hpp"
#include "lnet/admin/path_checks.hpp"
#include "lnet/admin/service.hpp"
#include "lnet/config/pattern.hpp"

namespace ulnet::admin {
namespace {

constexpr std::size_t max_targets = 1024;
constexpr std::chrono::seconds longest_rail_wait{3};  // A dead rail must not hold up the answer.
constexpr std::int64_t max_timeout_seconds = 3600;

struct Target {
  std::string written;
  Result<ProcessId> id;
};

// A word that is no NID fails alone, and the others are still asked.
Result<std::vector<Target>> targets_of(const Call& call) {
  std::vector<Target> targets;
  for (const auto& word : call.request.arguments) {
    if (word.find_first_of("[, ") == word.npos) {
      targets.push_back({word, config::resolve_process_id(word)});
    } else if (const auto nids = config::expand_nids(word, max_targets); !nids) {
      targets.push_back({word, nids.error()});
    } else {
      for (const auto& nid : *nids) targets.push_back({to_string(nid), ProcessId{nid}});
    }
    if (targets.size() > max_targets) {
      return fail(Errc::too_large, "more than the limit of {} NIDs at once", max_targets);
    }
  }
  return targets;
}

struct Answer : PingReply {
  std::vector<RailState> rails{};
};

void add_answer(Call& call, const Answer& answer) {
  json::array nis;
  if (call.has("lctl")) call.reply.text += to_string(ProcessId{Nid::loopback(), answer.pid}) + '\n';
  for (const auto& ni : answer.interfaces) {
    auto& view = nis.emplace_back(json::object_kind).as_object();
    view["nid"] = to_string(ni.nid);
    for (const auto& rail : answer.rails) {
      if (rail.nid != ni.nid || rail.answer) continue;
      view["status"] = "down";
      call.reply.warnings.push_back(
          fmt::format("the rail of {} is down: {}", rail.nid, cause_of(rail.answer.error())));
    }
    if (call.has("lctl")) call.reply.text += to_string(ProcessId{ni.nid, answer.pid}) + '\n';
  }
  auto& list = call.reply.result[call.command.name];
  (list.is_array() ? list.as_array() : list.emplace_array())
      .push_back(json::object{{"primary nid", to_string(answer.primary_nid)},
                              {"Multi-Rail", answer.multi_rail},
                              {"peer_ni", std::move(nis)}});
}

// A router replaces a dead NID with a live one, so a routed answer says nothing of the rail that
// was asked. The peer's own word counts then, except that a router also calls an unused net down.
Answer with_reported_rails(const Call& call, Answer answer) {
  for (const auto& ni : answer.interfaces) {
    if (ni.up || answer.router) continue;
    const Error down = fail(Errc::network_down, "the peer reports its link down");
    const auto rail = std::ranges::find(answer.rails, ni.nid, &RailState::nid);
    if (rail == answer.rails.end()) {
      answer.rails.push_back({ni.nid, down});
    } else if (const auto hops = call.node.distance(ni.nid); rail->answer && hops && *hops > 1) {
      rail->answer = down;
    }
  }
  return answer;
}

// A peer is up if any of its rails answers.
Result<Answer> ping_any_rail(const Call& call, const ProcessId& target, Duration timeout) {
  const auto end = std::chrono::steady_clock::now() + timeout;
  const auto rails = ping_rails(call.node, target, std::min<Duration>(timeout, longest_rail_wait));
  for (const auto& rail : rails) {
    if (rail.answer) return with_reported_rails(call, {*rail.answer, rails});
  }
  const Duration left = end - std::chrono::steady_clock::now();
  if (left <= Duration{})
    return rails.empty() ? Error{Errc::timed_out, {}} : rails[0].answer.error();
  // The peer may only be slow, or a router may know another rail.
  const auto answer = call.control.probe({.target = target, .timeout = left, .any_rail = true});
  if (!answer) return answer.error();
  return with_reported_rails(call, {answer->reply});
}

Result<Answer> ping_one_rail(const Call& call, const ProcessId& target, const PingOptions& how) {
  const auto reply = call.node.ping(target, how);
  if (!reply) return reply.error();
  Answer answer = with_reported_rails(call, {*reply, {{target.nid, *reply}}});
  if (answer.rails[0].answer) return answer;
  return fail(Errc::network_down, "the peer reports that rail down, and has answered on another");
}

// All at once, so that the command ends within one timeout.
Result<void> ask_each(Call& call, const std::function<Result<Answer>(const ProcessId&)>& ask) {
  const auto targets = targets_of(call);
  if (!targets) return targets.error();
  const bool has_net = !call.node.nids().empty();
  const auto ask_one = [&](const Target& target) -> Result<Answer> {
    if (!target.id) return target.id.error();
    if (!has_net && target.id->nid != Nid::loopback()) return network_is_down();
    auto answer = ask(*target.id);
    if (answer) return answer;
    // Scripts look for the C library's words.
    const std::string words = errno_text(static_cast<int>(answer.code()));
    const std::string cause = cause_of(answer.error());
    if (cause == to_string(answer.code())) return Error{answer.code(), words};
    return fail(answer.code(), "{} ({})", words, cause);
  };
  std::vector<std::future<Result<Answer>>> answers;
  for (const auto& target : *targets) {
    answers.push_back(std::async(std::launch::async, ask_one, std::cref(target)));
  }
  for (std::size_t i = 0; i < answers.size(); ++i) {
    if (const auto answer = answers[i].get()) {
      add_answer(call, *answer);
    } else {
      call.add_failure(fail(answer.code(), "failed to {} {}: {}", call.command.name,
                            (*targets)[i].written, answer.error().message()));
    }
  }
  return {};
}

}  // namespace

Result<void> ping_nids(Call& call) {
  const auto seconds = call.number("timeout", 1, max_timeout_seconds, 1);
  const auto source = call.has("source") ? config::resolve_nid(call.text("source")) : Nid{};
  if (!seconds || !source) return seconds ? source.error() : seconds.error();
  const auto own = call.node.nids();
  if (!source->is_any() && std::count(own.begin(), own.end(), *source) == 0) {
    return fail(Errc::invalid_argument, "failed to ping: --source {} is no NID of this node",
                *source);
  }
  return ask_each(call, [&](const ProcessId& target) {
    const std::chrono::seconds timeout{*seconds};
    if (source->is_any()) return ping_any_rail(call, target, timeout);
    return ping_one_rail(call, target, {timeout, *source});
  });
}

Result<void> discover_nids(Call& call) {
  const auto seconds = call.number("timeout", 1, max_timeout_seconds, 10);
  if (!seconds) return seconds.error();
  return ask_each(call, [&](const ProcessId& target) -> Result<Answer> {
    const std::chrono::seconds timeout{*seconds};
    if (is_own(call.node, target.nid)) {
      auto answer = ping_one_rail(call, target, {timeout});
      if (answer && target.nid != Nid::loopback()) call.service.is_own_peer = true;
      return answer;
    }
    const auto peer = call.control.discover(target.nid, true, timeout);
    if (!peer) return peer.error();
    PingReply answer{peer->primary_nid, target.pid, peer->multi_rail, false, {}};
    for (const auto& ni : peer->nis) answer.interfaces.push_back({ni.nid, ni.up});
    return Answer{answer};
  });
}

Result<void> trace_nid(Call& call) {
  const auto nid = config::resolve_nid(call.request.arguments[0]);
  if (!nid) return nid.error();
  if (call.node.nids().empty()) return network_is_down();
  auto paths = call.control.trace(*nid);
  if (!paths || paths->empty()) {
    const Error error = paths ? Error{Errc::unreachable, {}} : paths.error();
    return fail(error.code, "no path to {}: {}", *nid, error.message());
  }
  std::stable_partition(paths->begin(), paths->end(), [](const auto& path) { return path.chosen; });
  std::map<Nid, std::string> devices;
  for (const auto& ni : call.control.interfaces()) devices[ni.nid] = ni.config.device;
  auto& list = call.reply.result["trace"].emplace_array();
  for (const auto& path : *paths) {
    json::object view{{"source", to_string(path.local_nid)},
                      {"interface", devices[path.local_nid]}};
    if (path.next_hop != path.destination) view["gateway"] = to_string(path.next_hop);
    view["destination"] = to_string(path.destination);
    view["chosen"] = path.chosen;
    view["why"] = path.why;
    list.push_back(std::move(view));
  }
  return {};
}

Result<void> which_nid(Call& call) {
  const auto nids = config::expand_nids(fmt::format("{}", fmt::join(call.request.arguments, " ")));
  if (!nids) return nids.error();
  const auto own = call.node.nids();
  if (own.empty()) return network_is_down();
  const auto routes = call.control.routes();
  constexpr int no_way = INT32_MAX;
  const auto distance = [&](const Nid& nid) {
    if (nid == Nid::loopback() || std::count(own.begin(), own.end(), nid) != 0) return 0;
    int least = no_way;
    for (const auto& local : own) least = local.net() == nid.net() ? 1 : least;
    for (const auto& route : routes) {
      if (route.net == nid.net()) least = std::min(least, 1 + std::max(route.hops, 1));
    }
    return least;
  };
  const Nid nearest =
      *std::min_element(nids->begin(), nids->end(),
                        [&](const Nid& a, const Nid& b) { return distance(a) < distance(b); });
  if (distance(nearest) == no_way) {
    return fail(Errc::unreachable, "none of these NIDs is on a local or a routed net");
  }
  call.reply.result["nid"] = to_string(nearest);
  call.reply.text = to_string(nearest) + '\n';
  return {};
}

}  // namespace ulnet::admin
