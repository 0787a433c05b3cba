// One lst command being carried out: its flags, its output, and what it does next.
#pragma once

#include <fmt/core.h>
#include <getopt.h>

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "selftest/lst/session.hpp"

namespace ulnet::selftest {

// Flags as lst takes them: by letter, by name, or by any unique start of the name.
class LstArguments {
 public:
  // `flags` is like "timeout=t force:f": `=` if it takes a value, and then its letter.
  static Result<LstArguments> parse(std::string_view flags, std::vector<std::string> words);

  bool has(const std::string& flag) const { return values_.contains(flag); }
  std::string text(const std::string& flag, std::string_view otherwise = {}) const;
  Result<std::int32_t> number(const std::string& flag, std::int32_t otherwise, std::int32_t min,
                              std::int32_t max = 1 << 30) const;
  const std::vector<std::string>& words() const { return words_; }

 private:
  std::map<std::string, std::string> values_;
  std::vector<std::string> words_;
};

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
