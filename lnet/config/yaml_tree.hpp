// YAML as a tree that keeps what a loader drops: lines, repeated keys and numbers as written.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/result.hpp>

namespace ulnet::config {

struct YamlNode {
  enum class Kind : std::uint8_t { scalar, list, map };

  Kind kind = Kind::scalar;
  unsigned line = 0;  // Of the key, if there is one.
  std::string key{};
  std::string text{};  // Empty for null.
  std::vector<YamlNode> children{};

  bool is_null() const { return kind == Kind::scalar && text.empty(); }
};

// Returns the documents. Values under the `skipped` keys, which are given in key_form() with
// spaces between, are left out. An error's text starts with its line number and ": ".
Result<std::vector<YamlNode>> parse_yaml(std::string_view text, std::string_view skipped);

}  // namespace ulnet::config
