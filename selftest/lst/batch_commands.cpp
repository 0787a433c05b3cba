#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "selftest/lst/commands.hpp"

namespace ulnet::selftest {
namespace {

std::optional<std::uint32_t> parse_lst_size(std::string_view text) {
  const unsigned shift = text.ends_with('k') ? 10 : text.ends_with('m') ? 20 : 0;
  const auto number =
      parse_decimal_or_hex<std::uint32_t>(text.substr(0, text.size() - (shift != 0 ? 1 : 0)));
  if (!number || *number > max_message_bytes >> shift) return std::nullopt;
  return *number << shift;
}

bool apply_brw_word(const std::string& word, Workload& workload) {
  const std::size_t equals = word.find('=');
  const std::string key = word.substr(0, equals);
  if (equals == std::string::npos) {
    const bool reads = key == "read" || key == "r";
    workload.test = reads ? Test::brw_read : Test::brw_write;
    return reads || key == "write" || key == "w";
  }
  const std::string value = word.substr(equals + 1);
  if (key == "check" || key == "c") {
    workload.check = from_name<DataCheck>(value).value_or(DataCheck::none);
    return from_name<DataCheck>(value).has_value();
  }
  const auto bytes = parse_lst_size(value);
  if (bytes && (key == "size" || key == "s")) {
    workload.size = *bytes;
    return true;
  }
  workload.offset = bytes.value_or(0) % lst::page_bytes;
  return bytes && key == "off" && *bytes % 8 == 0;
}

Result<std::size_t> test_number(const Invocation& call, const BatchPlan& batch) {
  const auto test =
      call.arguments.number("test", 0, 0, static_cast<std::int32_t>(batch.tests.size()));
  if (!test) return test.error();
  return *test;
}

// Where the replies to a query leave a node.
enum class Activity : std::uint8_t { running, idle, failed, silent };

Activity activity_in(const Result<lst::Message>& reply) {
  if (!reply) return Activity::silent;
  if (status_of(*reply) != 0) return Activity::failed;
  return std::get<lst::BatchReply>(reply->body).active != 0 ? Activity::running : Activity::idle;
}

std::size_t count_of(const LstReplies& replies, Activity activity) {
  return std::count_if(replies.begin(), replies.end(),
                       [&](const auto& reply) { return activity_in(reply) == activity; });
}

Result<void> await_stop(Invocation& call) {
  const auto batch = call.named_batch();
  const auto replies = call.session.query(**batch, 0, false, LstSession::step_timeout);
  if (!replies) return replies.error();
  if (const std::size_t running = count_of(*replies, Activity::running); running != 0) {
    call.print("{} batch in stopping\n", running);
    call.then(std::chrono::seconds{1}, await_stop);
    return {};
  }
  if (const std::size_t unsure = replies->size() - count_of(*replies, Activity::idle);
      unsure != 0) {
    return fail(Errc::io_error, "{} nodes do not say that they have stopped", unsure);
  }
  call.print("Batch is stopped\n");
  return {};
}

void print_activities(Invocation& call, const NodeList& nodes, const LstReplies& replies) {
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const Activity activity = activity_in(replies[index]);
    const auto [flag, word] = activity == Activity::running ? std::pair{"active", "Running"}
                              : activity == Activity::idle  ? std::pair{"idle", "Idle"}
                                                            : std::pair{"error", "Error"};
    if (!call.arguments.has("all") && !call.arguments.has(flag)) continue;
    call.print("{} [{}]: {}\n", nodes[index], name_of(call.session.state(nodes[index])), word);
  }
}

void print_activity_summary(Invocation& call, const LstReplies& replies) {
  const std::size_t running = count_of(replies, Activity::running),
                    idle = count_of(replies, Activity::idle);
  if (const std::size_t silent = count_of(replies, Activity::silent); silent != 0) {
    call.print("{} of {} nodes are unknown, ", silent, replies.size());
  }
  if (idle == replies.size() || running == replies.size())
    return call.print("is {}\n", running == 0 ? "stopped" : "running");
  call.print("stopped: {} , running: {}, failed: {}\n", idle, running,
             count_of(replies, Activity::failed));
}

struct QueryStep {
  std::size_t test;
  Duration timeout, delay;
  std::int32_t loops_left;

  Result<void> operator()(Invocation& call) const {
    const BatchPlan& batch = **call.named_batch();
    const LstArguments& arguments = call.arguments;
    const auto replies = call.session.query(batch, test, arguments.has("server"), timeout);
    if (!replies) return replies.error();
    if (arguments.has("all") || arguments.has("active") || arguments.has("idle") ||
        arguments.has("error")) {
      print_activities(call, batch.nodes(arguments.has("server"), test), *replies);
    } else {
      call.print("{} [{}] ", batch.name, test);
      print_activity_summary(call, *replies);
    }
    if (loops_left > 1) call.then(delay, QueryStep{test, timeout, delay, loops_left - 1});
    return {};
  }
};

}  // namespace

Result<Workload> parse_lst_test(std::span<const std::string> words) {
  const std::string name = to_lower(words[0]);
  if (name == "ping") return Workload{.test = Test::ping};
  if (name != "brw")
    return fail(Errc::invalid_argument, "\"{}\" is not a test: use ping or brw", words[0]);
  Workload workload{.test = Test::brw_read, .size = 4096};
  for (const std::string& word : words.subspan(1)) {
    if (apply_brw_word(to_lower(word), workload)) continue;
    return fail(Errc::invalid_argument,
                "brw cannot take \"{}\": it has read, write, size=N up to 1m, off=N in steps of 8, "
                "and check=simple or full",
                word);
  }
  return workload;
}

namespace lst_command {

Result<void> add_batch(Invocation& call) {
  return call.session.add_batch(call.arguments.words()[0]);
}

Result<void> add_test(Invocation& call) {
  const LstArguments& arguments = call.arguments;
  if (!arguments.has("from") || !arguments.has("to"))
    return fail(Errc::invalid_argument, "give --from and --to");
  const auto workload = parse_lst_test(arguments.words());
  if (!workload) return workload.error();
  const auto concurrency = arguments.number("concurrency", 1, 1, lst::max_concurrency);
  if (!concurrency) return concurrency.error();
  const auto loops = arguments.number("loop", -1, -1, std::numeric_limits<std::int32_t>::max());
  if (!loops) return loops.error();
  if (*loops == 0) return fail(Errc::invalid_argument, "--loop cannot be 0; -1 is for ever");
  const auto spread = parse_distribution(arguments.text("distribute", "1:1"));
  if (!spread) return spread.error();
  const auto batch = call.session.batch(arguments.text("batch", default_batch_name));
  if (!batch) return batch.error();

  TestPlan test{arguments.text("from"), arguments.text("to"), *workload, *loops,
                spread->first,          spread->second};
  test.workload.concurrency = *concurrency;
  auto added = call.session.add_test(**batch, test);
  if (added) call.print("Test was added successfully\n");
  return added;
}

Result<void> run(Invocation& call) {
  const auto batch = call.named_batch();
  if (!batch) return batch.error();
  const auto time_limit = call.arguments.number("timeout", 0, 0);
  if (!time_limit) return time_limit.error();
  auto started = call.session.run(**batch, *time_limit);
  if (started) call.print("{} is running now\n", (*batch)->name);
  return started;
}

Result<void> stop(Invocation& call) {
  const auto batch = call.named_batch();
  if (!batch) return batch.error();
  auto stopped = call.session.stop(**batch, call.arguments.has("force"));
  return stopped ? await_stop(call) : stopped;
}

Result<void> list_batch(Invocation& call) {
  const LstArguments& arguments = call.arguments;
  if (arguments.words().empty()) {
    std::size_t count = 0;
    for (const BatchPlan& batch : call.session.batches())
      call.print("{}) {}\n", ++count, batch.name);
    call.print("Total {} batches\n", count);
    return {};
  }
  const auto found = call.named_batch();
  const auto test = found ? test_number(call, **found) : found.error();
  if (!test) return test.error();
  const BatchPlan& batch = **found;

  if (arguments.has("all") || arguments.has("active") || arguments.has("invalid")) {
    std::size_t count = 0;
    for (const ProcessId& node : batch.nodes(arguments.has("server"), *test)) {
      const NodeState state = call.session.state(node);
      if (!arguments.has("all") &&
          !arguments.has(state == NodeState::active ? "active" : "invalid"))
        continue;
      call.print("\t{}: {}\n", node, name_of(state));
      ++count;
    }
    call.print("Total {} nodes\n", count);
    return {};
  }
  constexpr int idle_state = 176, running_state = 177;
  if (*test == 0) {
    call.print("Batch: {} Tests: {} State: {}\n", batch.name, batch.tests.size(),
               batch.running ? running_state : idle_state);
  } else {
    const TestPlan& plan = batch.tests[*test - 1];
    call.print("\tTest {}({}) (loop: {}, concurrency: {})\n", *test,
               plan.workload.is_brw() ? "brw" : "ping", plan.loops, plan.workload.concurrency);
  }
  call.print("{}client{}\nserver{}\n", state_heading,
             state_counts(call.session, batch.nodes(false, *test)),
             state_counts(call.session, batch.nodes(true, *test)));
  return {};
}

Result<void> query(Invocation& call) {
  const auto batch = call.named_batch();
  const auto test = batch ? test_number(call, **batch) : batch.error();
  if (!test) return test.error();
  const auto timeout = call.arguments.number("timeout", 5, 1, 3600);
  const auto delay = call.arguments.number("delay", 5, 1);
  const auto loops = call.arguments.number("loop", 1, 1);
  for (const auto& number : {timeout, delay, loops}) {
    if (!number) return number.error();
  }
  if ((*batch)->tests.empty()) {
    call.print("Batch or test is empty\n");
    return {};
  }
  return QueryStep{*test, std::chrono::seconds{*timeout}, std::chrono::seconds{*delay},
                   *loops}(call);
}

}  // namespace lst_command
}  // namespace ulnet::selftest
