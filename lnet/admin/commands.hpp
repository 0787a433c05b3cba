// Every command, declared once. Parsing, help, completion and the node's dispatch follow from it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/result.hpp>

namespace ulnet::admin {

class Call;

struct Option {
  enum class Kind : std::uint8_t {
    flag,
    text,
    number,
    level,  // A number that may be left out, and is then 1.
  };

  std::string_view name;
  char letter;  // Or 0.
  Kind kind;
  std::string_view value_name;
  std::string_view help;
  bool required = false;
  std::string_view alias{};
};

// By name. A flag has an empty value.
using OptionValues = std::map<std::string, std::string, std::less<>>;

using Handler = Result<void> (*)(Call&);

struct Command {
  enum class Effect : std::uint8_t {
    looks,
    sends,    // Only traffic, but that too is not for a monitoring account.
    changes,  // One at a time.
  };

  std::string_view name;
  Effect effect;
  Handler handler;
  std::string_view help;
  std::vector<Option> options{};
  std::string_view arguments{};  // "NID...", "[FILE]", "KEY VALUE".
  // Lists of option names.
  std::vector<std::string_view> needs_one_of{};
  std::string_view exclusive{};

  // For lnetctl's error blocks.
  std::string_view operation() const;
  std::string_view object() const;

  // Whether the right options are given together, and as many arguments as it takes.
  Result<void> check_usage(const OptionValues& given, std::size_t argument_count) const;
};

const std::vector<Command>& commands();
const Command* find_command(std::string_view name);

}  // namespace ulnet::admin
