// A driver declares each of its settings once; the core checks users' values against that.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/result.hpp>

namespace ulnet::lnd {

#pragma GCC visibility push(default)

struct Tunable {
  std::string_view name;  // The kernel driver's, where it has the same setting.
  std::string_view default_value;
  // Valid: one of `words` ("auto|uring|epoll"; "*" is any text), or a number from min to max if
  // min < max.
  std::int64_t min = 0;
  std::int64_t max = 0;
  std::string_view words{};
  bool live = false;  // Interface::retune() can change it.
  std::string_view help{};
};

// A checked value for each tunable of an interface. Names must be declared ones.
class Tunables {
 public:
  // A name that is declared twice takes its first declaration.
  static Result<Tunables> resolve(std::span<const Tunable> declared,
                                  const std::map<std::string, std::string>& given);

  const std::string& text(std::string_view name) const;
  // Only for a value that is not one of the words.
  std::int64_t number(std::string_view name) const;
  bool flag(std::string_view name) const { return number(name) != 0; }
  unsigned count(std::string_view name) const { return static_cast<unsigned>(number(name)); }
  bool is(std::string_view name, std::string_view word) const { return text(name) == word; }
  // For a tunable that takes a number or one word, such as "auto".
  std::optional<unsigned> count_unless(std::string_view name, std::string_view word) const {
    return is(name, word) ? std::nullopt : std::optional{count(name)};
  }
  const std::map<std::string, std::string>& all() const { return values_; }

 private:
  std::map<std::string, std::string> values_;
};

class Driver;

// The driver's tunables, then those of every interface that it did not declare itself:
// `credits`, `peer_credits`, `peer_buffer_credits` and `peer_timeout`.
std::vector<Tunable> tunables_of(const Driver& driver);

#pragma GCC visibility pop

}  // namespace ulnet::lnd
