#include "selftest/cli/lst_client.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <sstream>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "selftest/cli/output.hpp"
#include "selftest/lst/channel.hpp"
#include "selftest/lst/commands.hpp"
#include "selftest/lst/daemon.hpp"
#include "selftest/measure/platform.hpp"
#include "selftest/system/signals.hpp"

namespace ulnet::selftest {
namespace {

std::string environment(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Error console_is_frozen() {
  return fail(Errc::timed_out,
              "the session's console, a process of lnet-selftest, has not answered for {} s; is it "
              "stopped or frozen?",
              channel_patience.count());
}

// Returns the command's exit status.
Result<int> hand_over(std::string_view key, const std::vector<std::string>& line,
                      bool quietly = false) {
  const auto socket = connect_to_console(environment("ULNET_CONSOLE_NAME"));
  if (socket.code() == Errc::connection_refused) return fail(Errc::not_found, "no session exists");
  if (!socket) return socket.code() == Errc::timed_out ? console_is_frozen() : socket.error();
  std::string request = std::string{key} + '\0';
  for (const std::string& word : line) request += word + '\0';
  if (request.size() > max_packet_bytes) {
    return fail(Errc::invalid_argument, "the command is longer than {} bytes: use NID ranges",
                max_packet_bytes);
  }
  send_packet(*socket, request);
  while (true) {
    const auto packet = receive_packet(*socket);
    if (packet.code() == Errc::timed_out) return console_is_frozen();
    if (!packet) return fail(Errc::connection_lost, "the session has ended");
    const auto kind = static_cast<PacketKind>(packet->front());
    if (kind == PacketKind::exit_status)
      return parse_number<int>(packet->substr(1)).value_or(exit_failure);
    if (quietly) continue;
    std::FILE* const stream = kind == PacketKind::out ? stdout : stderr;
    std::fwrite(packet->data() + 1, 1, packet->size() - 1, stream);
    std::fflush(stream);
  }
}

Result<SessionTerms> terms_of(std::int64_t key, const LstArguments& arguments) {
  SessionTerms terms{.key = key, .force = arguments.has("force")};
  terms.name = arguments.words().empty() ? host_name().substr(0, lst::max_name_length)
                                         : arguments.words()[0];
  if (terms.name.size() > lst::max_name_length) {
    return fail(Errc::invalid_argument, "a session's name has at most {} characters",
                lst::max_name_length);
  }
  const auto timeout = arguments.number("timeout", 300, 1);
  if (!timeout) return timeout.error();
  terms.timeout_s = *timeout;

  if (const std::string text = to_lower(environment("LST_FEATURES")); !text.empty()) {
    const auto features =
        parse_number<std::uint32_t>(text.substr(text.starts_with("0x") ? 2 : 0), 16);
    if (!features || (*features & ~lst::known_features) != 0) {
      return fail(Errc::invalid_argument, "LST_FEATURES must be 0 or 1, not \"{}\"", text);
    }
    terms.features = *features;
  }
  std::istringstream flags{environment("ULNET_CONSOLE_FLAGS")};
  const auto node = parse_node_flags({std::istream_iterator<std::string>{flags}, {}});
  if (!node) return fail(Errc::invalid_argument, "ULNET_CONSOLE_FLAGS: {}", node.error().message());
  terms.node = *node;
  return terms;
}

void close_from(int first_fd) {
#if __GLIBC_PREREQ(2, 34)
  ::closefrom(first_fd);
#else
  for (long fd = ::sysconf(_SC_OPEN_MAX) - 1; fd >= first_fd; --fd) ::close(static_cast<int>(fd));
#endif
}

// The console must hold none of the script's descriptors: a pipe would never see its end.
[[noreturn]] void become_console(UniqueFd listener, SessionTerms terms) {
  constexpr int listener_fd = 3;
  ::setsid();
  ::dup2(listener.release(), listener_fd);
  close_from(listener_fd + 1);
  const int nowhere = ::open("/dev/null", O_RDWR);
  for (int fd = 0; fd < listener_fd; ++fd) ::dup2(nowhere, fd);
  if (::chdir("/") != 0) std::exit(exit_failure);
  catch_stop_signals();
  run_console(UniqueFd{listener_fd}, std::move(terms));
  std::exit(exit_success);
}

Result<void> start_console(std::int64_t key, const LstArguments& arguments) {
  auto terms = terms_of(key, arguments);
  if (!terms) return terms.error();
  if (terms->force && hand_over(force_key, {"end_session"}, true).code() == Errc::timed_out) {
    return console_is_frozen();
  }
  auto listener = listen_as_console(environment("ULNET_CONSOLE_NAME"));
  if (listener.code() == Errc::address_in_use) {
    return fail(Errc::exists, "a session exists already: end it, or use --force");
  }
  if (!listener) return listener.error();
  const pid_t pid = ::fork();
  if (pid < 0) return fail_errno(errno, "cannot start the console");
  if (pid == 0) become_console(*std::move(listener), *std::move(terms));
  return {};
}

}  // namespace

bool is_lst_command(const std::vector<std::string>& line) {
  const LstCommand* const command = line.empty() ? nullptr : find_lst_command(line[0]);
  if (command == nullptr || command->name != "run") return command != nullptr;
  const auto arguments = command->parse(line);
  return arguments && (!arguments->words().empty() || !environment("LST_SESSION").empty());
}

int run_as_lst(const std::vector<std::string>& line) {
  if (!line.empty() && find_lst_command(line[0]) != nullptr) return run_lst_command(line);
  const bool wants_help =
      !line.empty() && (line[0] == "help" || line[0] == "--help" || line[0] == "--list-commands");
  std::FILE* const stream = wants_help ? stdout : stderr;
  if (!wants_help && !line.empty()) fmt::print(stream, "lst: there is no command '{}'\n", line[0]);
  fmt::print(stream,
             "The commands of ulnet's lst, which need LST_SESSION (see lnet-selftest(1)):\n");
  for (const LstCommand& command : lst_commands())
    fmt::print(stream, "  lst {}\n", command.usage());
  return wants_help ? exit_success : exit_usage;
}

int run_lst_command(const std::vector<std::string>& line) {
  const LstCommand& command = *find_lst_command(line[0]);
  if (std::find(line.begin(), line.end(), "--help") != line.end()) {
    fmt::print("Usage: lnet-selftest {}\n", command.usage());
    return exit_success;
  }
  const auto arguments = command.parse(line);
  if (!arguments) {
    fmt::print(stderr, "lnet-selftest {}: {}\n", command.name, arguments.error().message());
    return exit_usage;
  }
  const std::int64_t key = parse_number<std::int64_t>(environment("LST_SESSION")).value_or(0);
  if (key == 0 && command.name != "show_session") {
    return complain(fail(Errc::not_found,
                         "set LST_SESSION to a number other than 0, as in: export LST_SESSION=$$"));
  }
  if (command.name == "new_session") {
    if (auto started = start_console(key, *arguments); !started) return complain(started.error());
  }
  const auto status = hand_over(std::to_string(key), line);
  return status ? *status : complain(status.error());
}

}  // namespace ulnet::selftest
