// Requests of the admin protocol, well formed or not, carried out on a node.
#include "lnet/admin/service.hpp"
#include "lnet/config/apply.hpp"
#include "tests/fuzz/harness/message_fabric.hpp"
#include "tests/fuzz/targets/config_samples.hpp"

namespace ulnet::fuzz {
namespace {

std::string choose_word(Script& script, std::string_view kind) {
  if (script.one_in(24)) return text_of(script.bytes(script.below(12)));
  const auto is = [&](std::string_view word) { return kind.find(word) != kind.npos; };
  const auto one_of = [&](std::initializer_list<const char*> words) {
    return std::string{script.pick(words)};
  };
  if (is("NET")) return one_of({"tcp", "tcp1", "tcp2", "o2ib", "lo", "tcp[2-3]"});
  if (is("PATTERN")) return one_of({"*", "tcp", "*@tcp1", "10.0.0.[2-4]@tcp", "10.0.0.0/24@tcp"});
  if (is("NID") || is("LIST")) {
    return one_of({"10.0.0.2@tcp", "10.0.0.2@tcp", "10.0.0.3", "10.0.1.2@tcp1", "10.0.0.1@tcp",
                   "10.0.1.1@tcp1", "10.0.0.[2-4]@tcp", "fd00::2@tcp", "7@gni", "0@lo", "*"});
  }
  if (is("NAME,")) return one_of({"eth0", "eth1", "eth0,eth1", "lo", "ib0"});
  if (is("NAME")) return one_of({"nis", "peers", "routes", "routers", "buffers", "stats"});
  if (is("RULES")) return one_of({"tcp2 10.0.1.*", "tcp(eth1) *.*.*.*; tcp3 10.0.0.1"});
  if (is("KEY=")) return one_of({"credits=9", "nagle=1,tos=3", "peer_credits=0", "x"});
  if (is("TYPE")) return one_of({"PUT,GET", "ACK", "drop", "delay"});
  if (is("ERROR")) return one_of({"local_timeout", "remote_dropped,random"});
  if (is("KEY")) {
    return one_of({"routing", "discovery", "retry_count", "transaction_timeout", "tiny_buffers",
                   "health_sensitivity", "max_interfaces", "numa_range", "response_tracking"});
  }
  return one_of({"1", "1", "2", "0", "4", "50", "-1", "1000", "4294967296", "9223372036854775807"});
}

admin::Request choose_request(Script& script) {
  const admin::Command& command = admin::commands()[script.below(admin::commands().size())];
  admin::Request request{std::string{command.name}};
  for (const admin::Option& option : command.options) {
    if (!option.required && !script.one_in(std::min<std::size_t>(command.options.size() + 1, 4))) {
      continue;
    }
    const bool is_flag = option.kind == admin::Option::Kind::flag;
    request.options[std::string{option.name}] =
        is_flag ? "" : choose_word(script, option.value_name);
  }
  if (command.name == "set") request.arguments = {choose_word(script, "KEY")};
  if (command.name == "import") {
    Bytes text = bytes_of(config_samples[script.below(std::size(config_samples))]);
    script.spoil(text, 4);
    request.files = {{"lnet.conf", text_of(text)}};
  } else if (!command.arguments.empty()) {
    request.arguments.push_back(
        choose_word(script, command.name == "set" ? "" : command.arguments));
  }
  return request;
}

// These would wait on a clock that only the fuzzer moves.
bool blocks(const admin::Request& request) {
  const admin::Command* command = admin::find_command(request.command);
  return command != nullptr && (command->effect == admin::Command::Effect::sends ||
                                command->name == "top" || request.options.contains("exec"));
}

void carry_out(admin::Service& service, const admin::Request& request, admin::Access access) {
  const config::State before = service.state(true);
  const admin::Reply reply = service.execute(request, access);
  if (!reply.failures.empty() || access == admin::Access::look) {
    const auto changes = describe_changes(before, service.state(true), service.environment());
    require(changes.empty(), "'{}' failed or only looked, yet: {}", request.command,
            fmt::join(changes, "; "));
  }
  const auto received = admin::decode_reply(encode(reply));
  require(received && received->result == reply.result && received->text == reply.text &&
              received->failures.size() == reply.failures.size(),
          "the reply to '{}' changes on a round trip", request.command);
  admin::to_yaml(reply.failures.empty() ? reply.result : failures_as_tree(reply.failures));
}

void fuzz_admin(std::span<const std::byte> input) {
  Script script{input};
  Stage<MessageFabric> stage{script};
  sim::Host& host = stage.add({.nids = {Nid{{NetType::tcp, 0}, 0x0a000001}}});
  admin::Service service{host.node(), {}};

  for (unsigned count = 0; count < 24 && !script.ended(); ++count) {
    stage.world.run_for(1ms);
    Bytes bytes = bytes_of(encode(choose_request(script)));
    script.spoil(bytes);
    static_cast<void>(admin::decode_reply(text_of(bytes)));
    const auto request = admin::decode_request(text_of(bytes));
    if (!request || blocks(*request)) continue;
    carry_out(service, *request, script.one_in(8) ? admin::Access::look : admin::Access::change);
  }

  // Whatever the commands have built can be saved, and reads back as the same.
  const auto saved =
      service.execute({"export", {{"backup", ""}, {"ulnet", ""}}}, admin::Access::look);
  const std::string text = saved.text.empty() ? admin::to_yaml(saved.result) : saved.text;
  const auto report = service.import_files({{"backup.yaml", text}}, {ImportMode::replace, true});
  require(report.errors.empty(), "a backup is refused: {}\n{}",
          report ? "" : report.errors[0].error.message(), text);
  require(report.changes.empty(), "a backup differs: {}\n{}", fmt::join(report.changes, "; "),
          text);
}

}  // namespace

Target admin_target() { return {fuzz_admin}; }

}  // namespace ulnet::fuzz
