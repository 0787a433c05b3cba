#include "selftest/system/child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <thread>

#include <ulnet/support/format.hpp>

#include "selftest/system/signals.hpp"

namespace ulnet::selftest {
namespace {

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{-1, -1};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
    reader.reset(ends[0]);
    writer.reset(ends[1]);
  }
  UniqueFd reader, writer;
};

}  // namespace

Result<std::unique_ptr<Child>> Child::spawn(const std::vector<std::string>& arguments,
                                            Stderr errors, std::string_view first_input) {
  std::vector<char*> words(arguments.size() + 1);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    words[index] = const_cast<char*>(arguments[index].c_str());
  }
  Pipe input, output, failure;
  const bool ready = input.reader && output.reader && failure.reader &&
                     (first_input.empty() ||
                      ::write(input.writer.get(), first_input.data(), first_input.size()) > 0);
  const pid_t pid = ready ? ::fork() : -1;
  if (pid < 0) return fail_errno(errno, "cannot start {}", arguments[0]);
  if (pid == 0) {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    ::dup2(input.reader.get(), STDIN_FILENO);
    ::dup2(output.writer.get(), STDOUT_FILENO);
    if (errors == Stderr::capture) ::dup2(output.writer.get(), STDERR_FILENO);
    ::execvp(words[0], words.data());
    const int cause = errno;
    ::_exit(::write(failure.writer.get(), &cause, sizeof cause) < 0 ? 126 : 127);
  }

  std::unique_ptr<Child> child{new Child};
  child->pid_ = pid;
  child->input_ = std::move(input.writer);
  child->output_ = std::move(output.reader);
  failure.writer.reset();
  if (int cause = 0; ::read(failure.reader.get(), &cause, sizeof cause) == sizeof cause) {
    return fail_errno(cause, "cannot start {}", arguments[0]);
  }
  return child;
}

Child::~Child() {
  close_input();
  for (const int signal : {SIGTERM, SIGKILL}) {
    if (fate(time_to_end)) return;
    ::kill(pid_, signal);
  }
  fate(time_to_end);
}

Result<std::string> Child::read_line(TimePoint deadline) {
  constexpr std::size_t max_line_bytes = 1 << 16;
  while (unread_.find('\n') == std::string::npos && unread_.size() < max_line_bytes) {
    if (stop_requested()) return fail(Errc::cancelled, "interrupted");
    pollfd readable{output_.get(), POLLIN, 0};
    if (::poll(&readable, 1, Clock::now() < deadline ? 100 : 0) <= 0) {
      if (Clock::now() >= deadline) return Errc::timed_out;
      continue;
    }
    std::array<char, 4096> bytes{};
    const ssize_t size = ::read(output_.get(), bytes.data(), bytes.size());
    if (size <= 0 && unread_.empty()) return Errc::connection_lost;
    if (size <= 0) break;
    unread_.append(bytes.data(), size);
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

std::optional<std::string> Child::fate(Duration patience) {
  const TimePoint deadline = Clock::now() + patience;
  while (!fate_) {
    int status = 0;
    if (::waitpid(pid_, &status, WNOHANG) != 0) {
      fate_ = WIFSIGNALED(status) ? fmt::format("was killed by signal {}", WTERMSIG(status))
                                  : fmt::format("exited with status {}", WEXITSTATUS(status));
    } else if (Clock::now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds{2});
    }
  }
  return fate_;
}

std::string own_program() {
  constexpr const char* link = "/proc/self/exe";
  std::error_code error;
  const std::string program = std::filesystem::read_symlink(link, error);
  return error ? link : program;  // Without /proc, the failure to start it then names the cause.
}

}  // namespace ulnet::selftest
