#include "selftest/lst/commands.hpp"

#include <sstream>

#include <ulnet/support/format.hpp>

namespace ulnet::selftest {
namespace {

Result<void> announce_session(Invocation& call) {
  const SessionTerms& terms = call.session.terms();
  call.print("SESSION: {} FEATURES: {:x} TIMEOUT: {} FORCE: {}\n", terms.name, terms.features,
             terms.timeout_s, terms.force ? "Yes" : "No");
  return {};
}

Result<void> show_session(Invocation& call) {
  const SessionTerms& terms = call.session.terms();
  call.print("{} ID: {}, KEY: {} FEATURES: {:x} NODES: {}\n", terms.name, call.session.id_text(),
             terms.key, terms.features, call.session.nodes().size());
  return {};
}

// A node that does not answer ends its part by its own timeout, so the session ends either way.
Result<void> close_session(Invocation& call) {
  if (const auto ended = call.session.end(); !ended) call.err += ended.error().message() + '\n';
  call.print("session is ended\n");
  return {};
}

constexpr std::size_t many_words = 1 << 16;

// clang-format off
constexpr LstCommand lst_command_table[] = {
    {"new_session", "timeout=t force:f", "[NAME]", 0, 1, announce_session},
    {"show_session", "", "", 0, 0, show_session},
    {"end_session", "", "", 0, 0, close_session},
    {"add_group", "", "NAME NIDS...", 2, many_words, lst_command::add_group},
    {"del_group", "", "NAME", 1, 1, lst_command::del_group},
    {"update_group", "refresh:f clean=c remove=r", "NAME", 1, 1, lst_command::update_group},
    {"list_group", "active:a busy:b down:d unknown:u all:l", "[NAME]...", 0, many_words, lst_command::list_group},
    {"ping", "session:s server:v batch=b group=g nodes=n timeout=t", "", 0, 0, lst_command::ping},
    {"add_batch", "", "NAME", 1, 1, lst_command::add_batch},
    {"add_test", "batch=b concurrency=c distribute=d from=f to=t loop=l", "ping | brw [read|write] [size=N] [off=N] [check=simple|full]", 1, 16, lst_command::add_test},
    {"run", "timeout=t", "[BATCH]", 0, 1, lst_command::run},
    {"stop", "force:f", "[BATCH]", 0, 1, lst_command::stop},
    {"list_batch", "test=t invalid:i active:a all:l server:s", "[BATCH]", 0, 1, lst_command::list_batch},
    {"query", "timeout=o delay=d loop=c test=t server:s active:a idle:i error:e all:l", "[BATCH]", 0, 1, lst_command::query},
    {"stat", "timeout=t delay=d count=o lnet:l rpc:c bw:b rate:a read:r write:w avg:g min:n max:x mbs:m", "GROUP|NIDS...", 1, many_words, lst_command::stat},
    {"show_error", "session:s", "GROUP|NIDS...", 1, many_words, lst_command::show_error}};
// clang-format on

}  // namespace

std::string LstCommand::usage() const {
  std::string text = std::string{name};
  std::istringstream declarations{std::string{flags}};
  for (std::string flag; declarations >> flag;) {
    text += fmt::format(" [--{}{}]", flag.substr(0, flag.size() - 2),
                        flag[flag.size() - 2] == '=' ? " X" : "");
  }
  return words.empty() ? text : fmt::format("{} {}", text, words);
}

Result<LstArguments> LstCommand::parse(const std::vector<std::string>& line) const {
  auto arguments = LstArguments::parse(flags, line);
  if (!arguments)
    return fail(Errc::invalid_argument, "{}\nusage: lnet-selftest {}", arguments.error().message(),
                usage());
  const std::size_t count = arguments->words().size();
  if (count < min_words || count > max_words)
    return fail(Errc::invalid_argument, "usage: lnet-selftest {}", usage());
  return arguments;
}

std::span<const LstCommand> lst_commands() { return lst_command_table; }

const LstCommand* find_lst_command(std::string_view name) {
  for (const LstCommand& command : lst_commands()) {
    if (command.name == name) return &command;
  }
  return nullptr;
}

}  // namespace ulnet::selftest
