#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <ulnet/result.hpp>

namespace ulnet::selftest {

// Flags as lst takes them: by letter, by name, or by any unique start of the name.
class LstArguments {
 public:
  // `flags` is like "timeout=t force:f": `=` if it takes a value, and then its letter. The first
  // word of the line is the command.
  static Result<LstArguments> parse(std::string_view flags, const std::vector<std::string>& line);

  bool has(const std::string& flag) const { return values_.contains(flag); }
  std::string text(const std::string& flag, std::string_view otherwise = {}) const;
  Result<std::int32_t> number(const std::string& flag, std::int32_t otherwise, std::int32_t min,
                              std::int32_t max = 1 << 30) const;
  const std::vector<std::string>& words() const { return words_; }

 private:
  std::map<std::string, std::string> values_;
  std::vector<std::string> words_;
};

}  // namespace ulnet::selftest
