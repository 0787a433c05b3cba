// ulnetctl manages a node through its admin socket, with lnetctl's commands.
#include <unistd.h>

#include <boost/tokenizer.hpp>
#include <iostream>

#include <ulnet/support/format.hpp>

#include "lnet/config/file_text.hpp"
#include "lnet/config/words.hpp"
#include "utils/ulnetctl/client.hpp"

namespace ulnet::ctl {
namespace {

cli::ExitStatus usage_error(const Error& error) {
  fmt::print(stderr, "ulnetctl: {}\nTry 'ulnetctl help'.\n", error.message());
  return cli::wrong_usage;
}

cli::ExitStatus run_invocation(const Result<Invocation>& invocation) {
  if (!invocation) return usage_error(invocation.error());
  if (invocation->help.empty() && !invocation->request.command.empty()) {
    return run_request(invocation->request, invocation->context);
  }
  fmt::print("{}", invocation->help);
  return cli::success;
}

std::vector<std::string> words_of_line(const std::string& line) {
  const boost::escaped_list_separator<char> quoting{"", " \t\n", "\"'"};
  std::vector<std::string> words;
  for (const auto& word : boost::tokenizer<boost::escaped_list_separator<char>>{line, quoting}) {
    if (word.starts_with('#')) break;
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

// Goes on after a failure, as lnetctl does, and ends with the worst status.
cli::ExitStatus run_script(Context context) {
  const bool interactive = ::isatty(STDIN_FILENO) != 0;
  auto status = cli::success;
  std::size_t line_number = 0;
  for (std::string line;;) {
    if (interactive) std::cout << "ulnetctl > " << std::flush;
    if (!std::getline(std::cin, line)) return status;
    const auto text = config::text_of({"stdin", line}, ++line_number);
    if (!text) {
      status = usage_error(text.error());
      continue;
    }
    const auto words = words_of_line(*text);
    if (words.empty()) continue;
    if (config::is_one_of(words[0], "exit quit")) return status;
    const auto invocation = parse_command_line(words, context);
    if (invocation && invocation->request.command == "network")
      context.net = invocation->context.net;
    status = std::max(status, run_invocation(invocation));
  }
}

int run(Program program, const std::vector<std::string>& words) {
  if (!words.empty() && words[0] == "--complete") {
    for (const auto& word : completions({words.begin() + 1, words.end()})) fmt::print("{}\n", word);
    return cli::success;
  }
  const auto invocation = parse_command_line(words, {{}, false, program});
  const bool scripted =
      invocation && invocation->help.empty() && invocation->request.command.empty();
  return scripted ? run_script(invocation->context) : run_invocation(invocation);
}

}  // namespace
}  // namespace ulnet::ctl

int main(int argc, char** argv) {
  return ulnet::ctl::run(ulnet::ctl::program_named(argv[0]), {argv + 1, argv + argc});
}
