// Selection policies and fault rules.
#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/admin/handlers.hpp"
#include "lnet/admin/views.hpp"
#include "lnet/config/pattern.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::admin {
namespace {

using control::FaultRule;

// In the order of wire::MessageType, and of lnd::Health after `ok`.
constexpr std::string_view message_names = "ACK PUT GET REPLY";
constexpr std::string_view health_error_names =
    "local_interrupt local_dropped local_aborted local_no_route local_timeout local_error "
    "remote_dropped remote_error remote_timeout network_timeout";

using SelectorOptions = std::initializer_list<std::pair<std::string_view, control::Selector*>>;

Result<void> read_selectors(const Call& call, SelectorOptions options) {
  for (const auto& [name, selector] : options) {
    if (!call.has(name)) continue;
    auto parsed = config::parse_selector(call.text(name));
    if (!parsed) return parsed.error();
    *selector = std::move(*parsed);
  }
  return {};
}

// The places, in `names`, of the words that the option lists.
Result<std::vector<unsigned>> read_choices(const Call& call, std::string_view option,
                                           std::string_view names) {
  const auto known = config::split(names, " ");
  const std::string given = call.text(option);
  std::vector<unsigned> choices;
  for (const auto word : config::split(given, ", ")) {
    const auto found = std::find_if(known.begin(), known.end(), [&](std::string_view name) {
      return config::key_form(name) == config::key_form(word);
    });
    if (found == known.end()) {
      return fail(Errc::invalid_argument, "invalid value '{}' for --{}: expected one of: {}", word,
                  option, fmt::join(known, ", "));
    }
    choices.push_back(found - known.begin());
  }
  return choices;
}

FaultRule::Kind kind_of(const Call& call) {
  return call.command.name.starts_with("fault drop") ? FaultRule::Kind::drop
                                                     : FaultRule::Kind::delay;
}

Result<void> read_fault_masks(const Call& call, FaultRule& rule) {
  const auto messages = read_choices(call, "message", message_names);
  const auto errors =
      read_choices(call, "health_error", fmt::format("random {}", health_error_names));
  if (!messages || !errors) return messages ? errors.error() : messages.error();
  for (const auto type : *messages) rule.message_mask |= 1U << type;
  const bool any_error = std::count(errors->begin(), errors->end(), 0) != 0;
  for (unsigned error = 1; error < control::HealthCounts{}.size(); ++error) {
    if (any_error || std::count(errors->begin(), errors->end(), error) != 0) {
      rule.health_errors.push_back(static_cast<lnd::Health>(error));
    }
  }
  const std::string portals = call.text("portal");
  for (const auto word : config::split(portals, ", ")) {
    const auto portal = config::parse_integer("--portal", word, 0, 63);
    if (!portal) return portal.error();
    rule.portal_mask |= std::uint64_t{1} << *portal;
  }
  return {};
}

json::object fault_view(const control::FaultRuleState& state) {
  const FaultRule& rule = state.rule;
  const auto seconds = [](Duration time) { return time / std::chrono::seconds{1}; };
  json::object view{{"source", rule.source.text}, {"dest", rule.destination.text}};
  if (rule.local_nid) view["local_nid"] = rule.local_nid.text;
  view["portal_mask"] = rule.portal_mask;
  view["message_mask"] = rule.message_mask;
  view["rate"] = rule.rate;
  view["interval"] = seconds(rule.interval);
  if (rule.kind == FaultRule::Kind::delay) view["latency"] = seconds(rule.latency);
  if (rule.drop_all) view["drop_all"] = true;
  if (rule.random) view["random"] = true;
  if (!rule.health_errors.empty()) {
    auto& errors = view["health_error"].emplace_array();
    const auto names = config::split(health_error_names, " ");
    for (const auto error : rule.health_errors) {
      errors.emplace_back(names[static_cast<std::size_t>(error) - 1]);
    }
  }
  view["count"] = total(state.hits);
  const auto types = config::split(message_names, " ");
  for (std::size_t i = 0; i < types.size(); ++i) view[to_lower(types[i])] = state.hits[i];
  return view;
}

}  // namespace

Result<void> udsp_add(Call& call) {
  config::PolicyRequest request;
  auto& policy = request.policy;
  auto read = read_selectors(
      call, {{"src", &policy.source}, {"dst", &policy.destination}, {"rte", &policy.gateway}});
  if (!read) return read;
  const auto priority = call.number("priority", 0, config::max_priority, 0);
  const auto index = call.number("idx", -1, INT32_MAX, -1);
  if (!priority || !index) return priority ? index.error() : priority.error();
  policy.priority = *priority;
  if (*index >= 0) request.index = *index;
  for (const auto& present : call.control.policies()) {
    if (config::same_patterns(present, policy) && present.priority == policy.priority) {
      return fail(Errc::exists, "that rule exists already");
    }
  }
  call.add_report(
      call.service.change([&](config::Reading& reading) { reading.add_policy(request); }));
  return {};
}

Result<void> udsp_del(Call& call) {
  const auto index = call.number("idx", -1, INT32_MAX, -1);
  if (!index) return index.error();
  if (*index == -1) return call.control.set_policies({});
  auto policies = call.control.policies();
  if (*index >= std::ssize(policies)) return fail(Errc::not_found, "there is no rule {}", *index);
  policies.erase(policies.begin() + *index);
  return call.control.set_policies(std::move(policies));
}

Result<void> udsp_show(Call& call) {
  const auto index = call.number("idx", -1, INT32_MAX, -1);
  if (!index) return index.error();
  const auto policies = call.control.policies();
  auto& list = call.reply.result["udsp"].emplace_array();
  for (std::int64_t i = 0; i < std::ssize(policies); ++i) {
    if (*index == -1 || *index == i) list.push_back(policy_view(policies[i], i));
  }
  return {};
}

Result<void> fault_add(Call& call) {
  FaultRule rule{kind_of(call)};
  auto read = read_selectors(
      call,
      {{"source", &rule.source}, {"dest", &rule.destination}, {"local_nid", &rule.local_nid}});
  if (read) read = read_fault_masks(call, rule);
  if (!read) return read;
  rule.drop_all = call.has("drop_all");
  rule.random = call.has("random");
  const auto rate = call.number("rate", 1, UINT32_MAX, call.has("interval") ? 0 : 1);
  const auto interval = call.number("interval", 1, INT32_MAX, 0);
  const auto latency = call.number("latency", 1, INT32_MAX, 0);
  for (const auto* number : {&rate, &interval, &latency}) {
    if (!*number) return number->error();
  }
  rule.rate = *rate;
  rule.interval = std::chrono::seconds{*interval};
  rule.latency = std::chrono::seconds{*latency};
  return call.control.add_fault_rule(std::move(rule));
}

Result<void> fault_del(Call& call) {
  control::Selector source, destination;
  auto read = read_selectors(call, {{"source", &source}, {"dest", &destination}});
  if (!read) return read;
  const auto removed = call.control.remove_fault_rules([&](const FaultRule& rule) {
    return rule.kind == kind_of(call) && (!source || source.text == rule.source.text) &&
           (!destination || destination.text == rule.destination.text);
  });
  if (removed > 0 || call.has("all")) return {};
  return fail(Errc::not_found, "no rule has that source and destination");
}

Result<void> fault_show(Call& call) {
  auto& list =
      call.reply.result[kind_of(call) == FaultRule::Kind::drop ? "drop" : "delay"].emplace_array();
  for (const auto& state : call.control.fault_rules()) {
    if (state.rule.kind == kind_of(call)) list.push_back(fault_view(state));
  }
  return {};
}

Result<void> fault_reset(Call& call) {
  call.control.reset_fault_counts(kind_of(call));
  return {};
}

}  // namespace ulnet::admin
