#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <ulnet/support/unique_fd.hpp>

#include "selftest/rpc/clock.hpp"

namespace ulnet::selftest {

// A process with pipes for its input and output. Its input ends when this object or this process
// does. It is in a process group of its own, so that Ctrl-C reaches only us.
class Child {
 public:
  enum class Stderr : std::uint8_t { inherit, capture };

  // `first_input` must fit a pipe.
  static Result<std::unique_ptr<Child>> spawn(const std::vector<std::string>& arguments,
                                              Stderr errors = Stderr::inherit,
                                              std::string_view first_input = {});
  // Gives the process a moment to end by itself.
  ~Child();

  // Fails at the end of the output, at the deadline and on a stop signal.
  Result<std::string> read_line(TimePoint deadline);
  void close_input() { input_.reset(); }
  // "exited with status 1"; nothing while it runs.
  std::optional<std::string> fate(Duration patience = {});
  // Patience enough for one that is on its way out.
  static constexpr Duration time_to_end = std::chrono::seconds{2};

 private:
  Child() = default;

  pid_t pid_ = -1;
  UniqueFd input_;
  UniqueFd output_;
  std::string unread_;
  std::optional<std::string> fate_;
};

// The path of the running program.
std::string own_program();

}  // namespace ulnet::selftest
