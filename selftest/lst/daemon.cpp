#include "selftest/lst/daemon.hpp"

#include <boost/algorithm/string/split.hpp>
#include <list>

#include <ulnet/support/format.hpp>

#include "selftest/lst/channel.hpp"
#include "selftest/lst/commands.hpp"
#include "selftest/lst/reception.hpp"
#include "selftest/system/exit_status.hpp"
#include "selftest/system/signals.hpp"

namespace ulnet::selftest {
namespace {

class ConsoleDaemon {
 public:
  ConsoleDaemon(UniqueFd listener, SessionTerms terms)
      : reception_(std::move(listener)), session_(std::move(terms)) {}

  void run() {
    const std::chrono::seconds timeout{session_.terms().timeout_s};
    while (!ended_ && !stop_requested() && Clock::now() - last_step_ < timeout) {
      if (auto socket = reception_.next_command()) {
        begin(std::move(socket));
      } else {
        // Looking for commands between naps keeps system calls out of the node's own loop.
        session_.idle_until(Clock::now() + std::chrono::milliseconds{20});
      }
      commands_.remove_if([&](Command& command) {
        return !ended_ && Clock::now() >= command.call.next_time && !step(command);
      });
    }
    static_cast<void>(session_.end());
  }

 private:
  struct Command {
    std::shared_ptr<UniqueFd> socket;
    std::string name;
    Invocation call;
  };

  void begin(std::shared_ptr<UniqueFd> socket) {
    const auto packet = receive_packet(*socket);
    std::vector<std::string> words;
    if (packet) boost::split(words, *packet, [](char letter) { return letter == '\0'; });
    if (words.size() < 3) return;
    const std::string key = words.front();
    words = {words.begin() + 1, words.end() - 1};

    Command command{std::move(socket), words[0], {session_, {}}};
    const LstCommand* const known = find_lst_command(command.name);
    auto arguments = known != nullptr ? known->parse(words) : Errc::not_supported;
    const bool may = key == std::to_string(session_.terms().key) || key == force_key ||
                     command.name == "show_session";
    if (!may) {
      arguments =
          fail(Errc::permission_denied, "the session \"{}\" has another key than LST_SESSION={}",
               session_.terms().name, key);
    }
    if (!arguments) return conclude(command, arguments.error());
    command.call.arguments = *std::move(arguments);
    command.call.next = known->begin;
    commands_.push_back(std::move(command));
  }

  // Returns whether the command goes on.
  bool step(Command& command) {
    // An empty packet shows whether it was killed, as scripts do with `stat`.
    if (!send_packet(*command.socket, std::string{static_cast<char>(PacketKind::out)}))
      return false;
    const Result<void> outcome = std::exchange(command.call.next, {})(command.call);
    last_step_ = Clock::now();
    // The next session may begin as soon as the answer is out.
    ended_ = command.name == "end_session";
    if (ended_) reception_.close();
    if (outcome && command.call.next) return flush(command);
    conclude(command, outcome);
    return false;
  }

  static void conclude(Command& command, const Result<void>& outcome) {
    if (!outcome)
      command.call.err +=
          fmt::format("lnet-selftest {}: {}\n", command.name, outcome.error().message());
    if (flush(command))
      send_text(command, PacketKind::exit_status, std::to_string(exit_status_of(outcome.code())));
  }

  static bool flush(Command& command) {
    return send_text(command, PacketKind::out, std::exchange(command.call.out, {})) &&
           send_text(command, PacketKind::err, std::exchange(command.call.err, {}));
  }

  static bool send_text(const Command& command, PacketKind kind, const std::string& text) {
    constexpr std::size_t piece_bytes = 16384;
    for (std::size_t at = 0; at < text.size(); at += piece_bytes) {
      if (!send_packet(*command.socket, static_cast<char>(kind) + text.substr(at, piece_bytes)))
        return false;
    }
    return true;
  }

  Reception reception_;
  bool ended_ = false;
  LstSession session_;
  std::list<Command> commands_;
  TimePoint last_step_ = Clock::now();
};

}  // namespace

void run_console(UniqueFd listener, SessionTerms terms) {
  ConsoleDaemon{std::move(listener), std::move(terms)}.run();
}

}  // namespace ulnet::selftest
