#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "selftest/lst/commands.hpp"
#include "selftest/report/table.hpp"

namespace ulnet::selftest::lst_command {
namespace {

std::string state_word(NodeState state) { return to_lower(name_of(state)); }

NodeList nodes_where(const LstSession& session, NodeList nodes, auto wanted) {
  std::erase_if(nodes, [&](const ProcessId& node) { return !wanted(session.state(node)); });
  return nodes;
}

Result<void> clean_group(Invocation& call, const Group& group) {
  const std::string word = to_lower(call.arguments.text("clean"));
  const auto matches = [&](NodeState state) {
    return word == state_word(state) || (word == "invalid" && state != NodeState::active);
  };
  const auto states = {NodeState::active, NodeState::busy, NodeState::down, NodeState::unknown};
  if (std::none_of(states.begin(), states.end(), matches)) {
    return fail(Errc::invalid_argument, "--clean takes active, busy, down, unknown or invalid");
  }
  return call.session.remove_from_group(std::string{group.name},
                                        nodes_where(call.session, group.nodes, matches));
}

Result<NodeList> nodes_to_ping(const Invocation& call) {
  const LstArguments& arguments = call.arguments;
  if (arguments.has("nodes")) return parse_lst_nodes(std::array{arguments.text("nodes")});
  if (arguments.has("group")) {
    const auto group = call.session.group(arguments.text("group"));
    if (!group) return group.error();
    return (*group)->nodes;
  }
  if (arguments.has("batch")) {
    const auto batch = call.session.batch(arguments.text("batch"));
    if (!batch) return batch.error();
    return (*batch)->nodes(arguments.has("server"));
  }
  if (arguments.has("session")) return call.session.nodes();
  return fail(Errc::invalid_argument, "say what to ping: --session, --group, --batch or --nodes");
}

}  // namespace

std::string state_counts(const LstSession& session, const NodeList& nodes) {
  std::array<std::size_t, 4> counts{};
  for (const ProcessId& node : nodes) ++counts[static_cast<std::size_t>(session.state(node))];
  return fmt::format("\t{}\t{}", fmt::join(counts, "\t"), nodes.size());
}

Result<void> add_group(Invocation& call) {
  const auto lists = std::span{call.arguments.words()}.subspan(1);
  const auto nodes = parse_lst_nodes(lists);
  if (!nodes) return nodes.error();
  if (auto added = call.session.add_group(call.arguments.words()[0], *nodes); !added) return added;
  for (const std::string& list : lists) call.print("{} are added to session\n", list);
  return {};
}

Result<void> del_group(Invocation& call) {
  auto deleted = call.session.delete_group(call.arguments.words()[0]);
  if (deleted) call.print("Group is deleted\n");
  return deleted;
}

Result<void> update_group(Invocation& call) {
  const std::string& name = call.arguments.words()[0];
  const auto group = call.session.group(name);
  if (!group) return group.error();
  if (call.arguments.has("refresh")) return call.session.enlist((*group)->nodes);
  if (call.arguments.has("clean")) return clean_group(call, **group);
  if (!call.arguments.has("remove"))
    return fail(Errc::invalid_argument, "give --refresh, --clean or --remove");
  const auto nodes = parse_lst_nodes(std::array{call.arguments.text("remove")});
  return nodes ? call.session.remove_from_group(name, *nodes) : nodes.error();
}

Result<void> list_group(Invocation& call) {
  const LstArguments& arguments = call.arguments;
  if (arguments.words().empty()) {
    std::size_t count = 0;
    for (const Group& group : call.session.groups()) call.print("{}) {}\n", ++count, group.name);
    call.print("Total {} groups\n", count);
    return {};
  }
  const auto wanted = [&](NodeState state) {
    return arguments.has("all") || arguments.has(state_word(state));
  };
  const bool by_node = wanted(NodeState::active) || wanted(NodeState::busy) ||
                       wanted(NodeState::down) || wanted(NodeState::unknown);
  if (!by_node) call.out += state_heading;
  for (const std::string& name : arguments.words()) {
    const auto group = call.session.group(name);
    if (!group) return group.error();
    if (!by_node) {
      call.print("{}\t{}\n", state_counts(call.session, (*group)->nodes), name);
      continue;
    }
    const NodeList nodes = nodes_where(call.session, (*group)->nodes, wanted);
    call.print("Group [ {} ]\n", name);
    for (const ProcessId& node : nodes)
      call.print("\t{}: {}\n", node, name_of(call.session.state(node)));
    call.print("Total {} nodes [ {} ]\n", nodes.size(), name);
  }
  return {};
}

Result<void> ping(Invocation& call) {
  const auto timeout = call.arguments.number("timeout", 5, 1, 3600);
  if (!timeout) return timeout.error();
  const auto nodes = nodes_to_ping(call);
  if (!nodes) return nodes.error();
  const auto replies = call.session.ping(*nodes, std::chrono::seconds{*timeout});
  if (!replies) return replies.error();
  for (std::size_t index = 0; index < nodes->size(); ++index) {
    const ProcessId& node = (*nodes)[index];
    const auto& reply = (*replies)[index];
    if (!reply || session_of(*reply).is_none()) {
      call.print("\t{}: {} [session: <NULL> id: <?>]\n", node, reply ? "Unknown" : "Down");
      continue;
    }
    const auto& debug = std::get<lst::DebugReply>(reply->body);
    call.print("\t{}: {} [session: {} id: {}]\n", node,
               call.session.state(node) == NodeState::active ? "Active" : "Busy",
               printable(debug.name.text()), Nid::from_nid4(debug.session.nid4));
  }
  return {};
}

}  // namespace ulnet::selftest::lst_command
