// One lst command being carried out: its flags, its output, and what it does next.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "selftest/lst/arguments.hpp"
#include "selftest/lst/session.hpp"

namespace ulnet::selftest {

struct Invocation {
  using Step = std::function<Result<void>(Invocation&)>;

  template <class... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {
    out += fmt::format(format, std::forward<Args>(args)...);
  }
  // The command goes on later. Others are served meanwhile.
  void then(Duration delay, Step step) {
    next_time = Clock::now() + delay;
    next = std::move(step);
  }
  // The first word, where that names a batch and may be left out.
  Result<BatchPlan*> named_batch() const;

  LstSession& session;
  LstArguments arguments;
  std::string out{}, err{};
  Step next{};
  TimePoint next_time{};
};

// NIDs and ranges of them, each once.
Result<NodeList> parse_lst_nodes(std::span<const std::string> words);

}  // namespace ulnet::selftest
