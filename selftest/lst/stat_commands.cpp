#include <algorithm>
#include <numeric>

#include <ulnet/support/format.hpp>

#include "selftest/lst/commands.hpp"

namespace ulnet::selftest::lst_command {
namespace {

// A group, or NIDs that stand for one.
struct Watched {
  std::string name;
  NodeList nodes;
  LstReplies last{};
};

Result<std::vector<Watched>> watched_by(const Invocation& call) {
  std::vector<Watched> all;
  for (const std::string& name : call.arguments.words()) {
    const auto group = call.session.group(name);
    if (!group && name.find('@') == std::string::npos) return group.error();
    const auto nodes = group ? (*group)->nodes : parse_lst_nodes({&name, 1});
    if (!nodes) return nodes.error();
    all.push_back({name, *nodes});
  }
  return all;
}

const lst::StatReply* counters_in(const Result<lst::Message>& reply) {
  return reply && status_of(*reply) == 0 ? &std::get<lst::StatReply>(reply->body) : nullptr;
}

// With none of a set of flags, all of them hold.
bool is_chosen(const LstArguments& arguments, const char* flag,
               std::initializer_list<const char*> set) {
  return arguments.has(flag) || std::none_of(set.begin(), set.end(),
                                             [&](const char* each) { return arguments.has(each); });
}

void print_stat_line(Invocation& call, char letter, const std::vector<double>& values,
                     bool is_rate) {
  const double mean =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  const bool decimal = call.arguments.has("mbs");
  call.print("[{}] ", letter);
  for (const auto& [flag, label, value] :
       {std::tuple{"avg", "Avg", mean}, {"min", "Min", *least}, {"max", "Max", *most}}) {
    if (!is_chosen(call.arguments, flag, {"avg", "min", "max"})) continue;
    if (is_rate) {
      call.print("{}: {:<8.0f} RPC/s{}", label, value, std::string_view{flag} == "max" ? "" : " ");
    } else {
      call.print("{}: {:<8.2f} {}", label, value / (decimal ? 1e6 : 1 << 20),
                 decimal ? "MB/s  " : "MiB/s ");
    }
  }
  call.print("\n");
}

void print_stat(Invocation& call, const Watched& watched, const LstReplies& now) {
  struct Directions {
    std::vector<double> received, sent;
  } messages, bytes;
  std::size_t failed = 0;
  for (std::size_t index = 0; index < now.size(); ++index) {
    const lst::StatReply* const before = counters_in(watched.last[index]);
    const lst::StatReply* const after = counters_in(now[index]);
    if (before == nullptr || after == nullptr) {
      ++failed;
      continue;
    }
    // The differences wrap as the counters do.
    const double seconds = std::max(after->running_ms - before->running_ms, 1U) / 1000.0;
    const auto rate = [&](auto counter) {
      return static_cast<double>(after->lnet.*counter - before->lnet.*counter) / seconds;
    };
    messages.received.push_back(rate(&lst::LnetCounters::recv_count));
    messages.sent.push_back(rate(&lst::LnetCounters::send_count));
    bytes.received.push_back(rate(&lst::LnetCounters::recv_length));
    bytes.sent.push_back(rate(&lst::LnetCounters::send_length));
  }
  if (failed != 0) call.print("Failed to stat on {} nodes\n", failed);
  if (failed == now.size() || call.arguments.has("rpc")) return;

  for (const bool is_rate : {true, false}) {
    if (!is_chosen(call.arguments, is_rate ? "rate" : "bw", {"rate", "bw"})) continue;
    const Directions& values = is_rate ? messages : bytes;
    call.print("[LNet {} of {}]\n", is_rate ? "Rates" : "Bandwidth", watched.name);
    // lst has these two flags crossed, and scripts grew up with that.
    if (is_chosen(call.arguments, "write", {"read", "write"}))
      print_stat_line(call, 'R', values.received, is_rate);
    if (is_chosen(call.arguments, "read", {"read", "write"}))
      print_stat_line(call, 'W', values.sent, is_rate);
  }
}

struct StatStep {
  std::vector<Watched> groups;
  Duration timeout, delay;
  std::int64_t samples_left;  // Negative: for ever.

  Result<void> operator()(Invocation& call) {
    for (Watched& group : groups) {
      auto replies = call.session.stat(group.nodes, timeout);
      if (!replies) return replies.error();
      if (!group.last.empty()) print_stat(call, group, *replies);
      group.last = *std::move(replies);
    }
    if (samples_left-- != 0) call.then(delay, *this);
    return {};
  }
};

}  // namespace

Result<void> stat(Invocation& call) {
  const auto timeout = call.arguments.number("timeout", 5, 1, 3600);
  const auto delay = call.arguments.number("delay", 5, 1);
  const auto count = call.arguments.number("count", -1, -1);
  for (const auto& number : {timeout, delay, count}) {
    if (!number) return number.error();
  }
  auto groups = watched_by(call);
  if (!groups) return groups.error();
  return StatStep{*std::move(groups), std::chrono::seconds{*timeout}, std::chrono::seconds{*delay},
                  *count}(call);
}

// It succeeds even if it counts errors: scripts read the count.
Result<void> show_error(Invocation& call) {
  const auto groups = watched_by(call);
  if (!groups) return groups.error();
  const bool with_rpcs = !call.arguments.has("session");
  for (const Watched& group : *groups) {
    const auto replies = call.session.stat(group.nodes, std::chrono::seconds{10});
    if (!replies) return replies.error();
    std::size_t bad_nodes = 0;
    for (std::size_t index = 0; index < group.nodes.size(); ++index) {
      const lst::StatReply* const stat = counters_in((*replies)[index]);
      if (stat != nullptr && stat->brw_errors == 0 && stat->ping_errors == 0 &&
          (!with_rpcs || stat->rpc.errors == 0)) {
        continue;
      }
      ++bad_nodes;
      if (stat == nullptr) {
        call.err += fmt::format("{} failure, can't show error on {}\n",
                                (*replies)[index] ? "Framework" : "RPC", group.nodes[index]);
        continue;
      }
      call.err += fmt::format("{}: [Session {} brw errors, {} ping errors]", group.nodes[index],
                              stat->brw_errors, stat->ping_errors);
      call.err += with_rpcs ? fmt::format(" [RPC: {} errors, {} dropped, {} expired]\n",
                                          stat->rpc.errors, stat->rpc.dropped, stat->rpc.expired)
                            : "\n";
    }
    call.print("{0}:\nTotal {1} error nodes in {0}\n", group.name, bad_nodes);
  }
  return {};
}

}  // namespace ulnet::selftest::lst_command
