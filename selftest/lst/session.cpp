#include "selftest/lst/session.hpp"

#include <algorithm>
#include <cerrno>
#include <thread>

#include <ulnet/support/format.hpp>

#include "selftest/console/open_console.hpp"

namespace ulnet::selftest {
namespace {

std::vector<LstRequest> to_each(const NodeList& nodes, const lst::Body& body) {
  std::vector<LstRequest> requests;
  for (const ProcessId& node : nodes) requests.push_back({node, body});
  return requests;
}

template <class Item>
Result<Item*> find_named(std::vector<Item>& items, std::string_view kind, const std::string& name) {
  for (Item& item : items) {
    if (item.name == name) return &item;
  }
  return fail(Errc::not_found, "there is no {} \"{}\"", kind, name);
}

template <class Item>
Result<void> check_new_name(std::vector<Item>& items, std::string_view kind,
                            const std::string& name) {
  if (name.empty() || name.size() > lst::max_name_length) {
    return fail(Errc::invalid_argument, "a {}'s name has 1 to {} characters", kind,
                lst::max_name_length);
  }
  if (find_named(items, kind, name))
    return fail(Errc::exists, "the {} \"{}\" exists already", kind, name);
  if (items.size() < LstSession::max_names) return {};
  return fail(Errc::limit_reached, "a session has at most {} of them", LstSession::max_names);
}

std::size_t divide_up(std::size_t amount, std::size_t part) { return (amount + part - 1) / part; }

}  // namespace

NodeList BatchPlan::nodes(bool servers, std::size_t test) const {
  NodeList found;
  std::set<ProcessId> seen;
  for (std::size_t index = 0; index < tests.size(); ++index) {
    if (test != 0 && test != index + 1) continue;
    for (const ProcessId& node : servers ? tests[index].servers : tests[index].clients) {
      if (seen.insert(node).second) found.push_back(node);
    }
  }
  return found;
}

LstSession::LstSession(SessionTerms terms)
    : terms_(std::move(terms)), batches_{{std::string{default_batch_name}, 1}} {
  id_.stamp = Clock::now().time_since_epoch() / std::chrono::milliseconds{1};
}

std::string LstSession::id_text() const {
  return fmt::format("{}@{}", id_.stamp, console_ ? Nid::from_nid4(id_.nid4) : Nid::loopback());
}

Result<Group*> LstSession::group(const std::string& name) {
  return find_named(groups_, "group", name);
}

Result<BatchPlan*> LstSession::batch(const std::string& name) {
  return find_named(batches_, "batch", name);
}

NodeList LstSession::nodes() const {
  NodeList all;
  for (const auto& [node, known] : nodes_) all.push_back(node);
  return all;
}

NodeState LstSession::state(const ProcessId& node) const {
  const auto found = nodes_.find(node);
  return found == nodes_.end() ? NodeState::unknown : found->second.state;
}

Result<void> LstSession::reach(const NodeList& nodes) {
  for (const ProcessId& node : nodes) {
    if (node.nid.is_large())
      return fail(Errc::invalid_argument, "lst cannot name {}: it needs IPv4", node.nid);
  }
  if (nodes.empty()) return {};
  if (console_) return console_->reach(nodes);
  auto console = open_console(terms_.node, nodes, true);
  const auto id = console ? new_session_id(**console) : console.error();
  if (!id) return id.error();
  console_ = *std::move(console);
  id_.nid4 = id->nid4;
  return {};
}

// The console's own node takes part only if a group names it.
Result<void> LstSession::serve_if_named() {
  const NodeList all = nodes();
  const bool named =
      std::ranges::any_of(all, [&](const ProcessId& node) { return console_->is_own(node); });
  return named ? serve_as_test_node(*console_, all) : Result<void>{};
}

Result<void> LstSession::add_group(const std::string& name, const NodeList& nodes) {
  if (auto valid = check_new_name(groups_, "group", name); !valid) return valid;
  if (nodes_.size() + nodes.size() > max_nodes) {
    return fail(Errc::limit_reached, "a session has at most {} nodes", max_nodes);
  }
  if (auto reached = reach(nodes); !reached) return reached;
  groups_.push_back({name, nodes});
  return enlist(nodes);
}

Result<void> LstSession::enlist(const NodeList& nodes) {
  NodeList outside;
  for (const ProcessId& node : nodes) {
    if (nodes_[node].state != NodeState::active) outside.push_back(node);
  }
  if (auto serving = serve_if_named(); !serving) return serving;
  auto joined =
      command("create session",
              to_each(outside, lst::MakeSessionRequest{.session = id_,
                                                       .force = terms_.force ? 1U : 0U,
                                                       .name = lst::Name::from(terms_.name)}));
  // Only this tells a ulnet node from a kernel.
  std::erase_if(outside, [&](const ProcessId& node) { return state(node) != NodeState::active; });
  static_cast<void>(ping(outside, step_timeout));
  return joined;
}

Result<void> LstSession::remove_from_group(const std::string& name, const NodeList& nodes) {
  const auto found = group(name);
  if (!found) return found.error();
  for (const BatchPlan& batch : batches_) {
    for (const TestPlan& test : batch.tests) {
      if (test.from != name && test.to != name) continue;
      return fail(Errc::busy, "a test of the batch \"{}\" uses the group \"{}\"", batch.name, name);
    }
  }
  const std::set<ProcessId> leaving{nodes.begin(), nodes.end()};
  std::erase_if((*found)->nodes, [&](const ProcessId& node) { return leaving.contains(node); });
  std::erase_if(groups_, [](const Group& group) { return group.nodes.empty(); });
  return release_unused();
}

Result<void> LstSession::delete_group(const std::string& name) {
  const auto found = group(name);
  return found ? remove_from_group(name, NodeList{(*found)->nodes}) : found.error();
}

Result<void> LstSession::release_unused() {
  std::set<ProcessId> used;
  for (const Group& group : groups_) used.insert(group.nodes.begin(), group.nodes.end());
  NodeList leaving;
  for (const auto& [node, known] : nodes_) {
    if (!used.contains(node) && known.state == NodeState::active) leaving.push_back(node);
  }
  auto released =
      command("end session", to_each(leaving, lst::RemoveSessionRequest{.session = id_}));
  std::erase_if(nodes_, [&](const auto& entry) { return !used.contains(entry.first); });
  return released;
}

Result<void> LstSession::end() {
  groups_.clear();
  auto released = release_unused();
  console_.reset();
  return released;
}

Result<void> LstSession::add_batch(const std::string& name) {
  if (auto valid = check_new_name(batches_, "batch", name); !valid) return valid;
  batches_.push_back({name, batches_.size() + 1});
  return {};
}

Result<void> LstSession::require_active(const NodeList& nodes) const {
  for (const ProcessId& node : nodes) {
    if (state(node) == NodeState::active) continue;
    return fail(Errc::unreachable, "{} is {}, not Active", node, name_of(state(node)));
  }
  return {};
}

Result<void> LstSession::check_test(const TestPlan& test) const {
  if (test.servers_per_set > std::min(test.servers.size(), lst::max_destinations)) {
    return fail(Errc::invalid_argument,
                "--distribute gives each client {} servers; there can be {}", test.servers_per_set,
                std::min(test.servers.size(), lst::max_destinations));
  }
  if (auto valid = validate(test.workload, test.servers_per_set); !valid) return valid;
  for (const NodeList* nodes : {&test.servers, &test.clients}) {
    if (auto active = require_active(*nodes); !active) return active;
  }
  if (!test.workload.is_brw()) return {};
  const bool kernel_client =
      std::any_of(test.clients.begin(), test.clients.end(),
                  [&](const ProcessId& node) { return !nodes_.at(node).is_ulnet; });
  return lst::check_safe_for_kernel(test.workload.size, kernel_client ? test.workload.offset : 0);
}

Result<void> LstSession::add_test(BatchPlan& batch, TestPlan test) {
  const auto from = group(test.from);
  const auto to = group(test.to);
  if (!from || !to) return (from ? to : from).error();
  if (batch.running)
    return fail(Errc::busy, "the batch \"{}\" is running: stop it first", batch.name);
  test.clients = (*from)->nodes;
  test.servers = (*to)->nodes;
  if (auto valid = check_test(test); !valid) return valid;

  // By now discovery has found the other NIDs of each node.
  if (auto serving = serve_if_named(); !serving) return serving;

  lst::TestRequest request = test_request_for(test.workload, terms_.features);
  request.session = id_;
  request.batch_id = batch.id;
  lst::TestRequest for_server = request;
  for_server.offset = 0;
  for_server.loops = static_cast<std::int32_t>(
      divide_up(divide_up(test.clients.size(), test.clients_per_set),
                divide_up(test.servers.size(), test.servers_per_set)) *
      std::min(test.clients_per_set, test.clients.size()) * test.workload.concurrency);
  // A request that reaches a kernel before its server test would block the connection.
  if (auto added = command("add test", to_each(test.servers, for_server)); !added) return added;

  request.loops = test.loops;
  request.is_client = 1;
  request.destination_count = test.servers_per_set;
  std::vector<LstRequest> for_clients;
  for (const Assignment& each :
       distribute(test.clients, test.servers, test.clients_per_set, test.servers_per_set)) {
    for_clients.push_back({each.client, request, lst::encode_destinations(each.servers)});
  }
  batch.tests.push_back(std::move(test));  // Even if only some take it: `stop` must reach those.
  return command("add test", for_clients);
}

lst::BatchRequest LstSession::batch_request(const BatchPlan& batch,
                                            lst::BatchOperation operation) const {
  return {.session = id_, .batch_id = batch.id, .operation = operation};
}

Result<void> LstSession::run(BatchPlan& batch, std::uint32_t time_limit_s) {
  if (batch.tests.empty())
    return fail(Errc::not_found, "the batch \"{}\" has no tests", batch.name);
  for (const bool servers : {true, false}) {
    if (auto active = require_active(batch.nodes(servers)); !active) return active;
  }
  lst::BatchRequest request = batch_request(batch, lst::BatchOperation::run);
  request.argument = time_limit_s;
  batch.running = true;
  return command("run batch", to_each(batch.nodes(false), request));
}

Result<void> LstSession::stop(BatchPlan& batch, bool abort) {
  lst::BatchRequest request = batch_request(batch, lst::BatchOperation::stop);
  request.argument = abort ? 1 : 0;
  batch.running = false;
  return command("stop batch", to_each(batch.nodes(false), request));
}

Result<LstReplies> LstSession::ping(const NodeList& nodes, Duration timeout) {
  return ask_each(nodes, lst::DebugRequest{.session = id_}, timeout);
}

Result<LstReplies> LstSession::stat(const NodeList& nodes, Duration timeout) {
  return ask_each(nodes, lst::StatRequest{.session = id_}, timeout);
}

Result<LstReplies> LstSession::query(const BatchPlan& batch, std::size_t test, bool servers,
                                     Duration timeout) {
  // A node numbers only the tests that it has, each role apart, and the server's first.
  std::vector<LstRequest> requests;
  for (const ProcessId& node : batch.nodes(servers, test)) {
    lst::BatchRequest request = batch_request(batch, lst::BatchOperation::query);
    for (std::size_t index = 0; index < test; ++index) {
      const TestPlan& plan = batch.tests[index];
      request.test_index += std::count(plan.servers.begin(), plan.servers.end(), node);
      if (servers && index + 1 == test) break;
      request.test_index += std::count(plan.clients.begin(), plan.clients.end(), node);
    }
    requests.push_back({node, request});
  }
  return ask(requests, timeout);
}

Result<LstReplies> LstSession::ask_each(const NodeList& nodes, const lst::Body& body,
                                        Duration timeout) {
  NodeList strangers = nodes;
  std::erase_if(strangers, [&](const ProcessId& node) { return nodes_.contains(node); });
  if (auto reached = reach(strangers); !reached) return reached.error();
  return ask(to_each(nodes, body), timeout);
}

LstReplies LstSession::ask(std::span<const LstRequest> requests, Duration timeout) {
  if (requests.empty()) return {};
  LstReplies replies = ask_lst(*console_, requests, timeout, terms_.features);
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const auto found = nodes_.find(requests[index].node);
    if (found == nodes_.end()) continue;
    KnownNode& node = found->second;
    node.last_heard = Clock::now();
    if (!replies[index]) {
      node.state = NodeState::down;
      continue;
    }
    const lst::SessionId session = session_of(*replies[index]);
    node.state = session == id_      ? NodeState::active
                 : session.is_none() ? NodeState::unknown
                                     : NodeState::busy;
    if (const auto* debug = std::get_if<lst::DebugReply>(&replies[index]->body)) {
      node.is_ulnet = debug->mark == lst::ulnet_mark;
      node.keepalive = Duration{std::chrono::seconds{debug->timeout_s}} / 3;
    }
  }
  return replies;
}

Result<void> LstSession::command(std::string_view what, std::span<const LstRequest> requests) {
  const LstReplies replies = ask(requests, step_timeout);
  std::string failures;
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const auto& reply = replies[index];
    const int status = reply ? static_cast<int>(status_of(*reply)) : -1;
    const bool gone_already =
        status == ESRCH && std::holds_alternative<lst::RemoveSessionReply>(reply->body);
    if (status == 0 || gone_already) continue;
    failures +=
        fmt::format("{}{} failed on {}: {}", failures.empty() ? "" : "\n", what,
                    requests[index].node, reply ? errno_text(status) : reply.error().message());
  }
  if (failures.empty()) return {};
  return Error{Errc::io_error, failures};
}

void LstSession::idle_until(TimePoint deadline) {
  if (!console_) return std::this_thread::sleep_until(deadline);
  console_->pause(deadline, nullptr);
  NodeList due;
  const TimePoint now = Clock::now();
  for (const auto& [node, known] : nodes_) {
    const bool expires = known.state == NodeState::active && known.keepalive != Duration::zero();
    if (expires && now - known.last_heard > known.keepalive) due.push_back(node);
  }
  static_cast<void>(ping(due, std::chrono::seconds{10}));
}

}  // namespace ulnet::selftest
