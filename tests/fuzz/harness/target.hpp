// What a fuzz target is, and how it reads its input.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include <ulnet/support/format.hpp>

#include "tests/sim/world.hpp"

namespace ulnet::fuzz {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;
using sim::expect;

// Fills memory that must stay off the wire. AddressSanitizer fills fresh memory with it too.
inline constexpr std::byte secret{0xbe};

inline Bytes bytes_of(std::string_view text) {
  const auto bytes = std::as_bytes(std::span{text});
  return {bytes.begin(), bytes.end()};
}

inline std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (holds) return;
  fmt::print(stderr, "violation: {}\n", fmt::format(format, std::forward<Args>(args)...));
  std::abort();
}

inline void require_no_secret(std::span<const std::byte> sent) {
  require(text_of(sent).find("\xbe\xbe\xbe\xbe") == std::string::npos,
          "private or uninitialised memory is on the wire");
}

// The input as a series of choices. Any bytes are valid; past the end, they are 0. No choice
// yields the secret byte, so a peer cannot make the node echo it.
class Script {
 public:
  explicit Script(std::span<const std::byte> bytes) : rest_(bytes) {}

  bool ended() const { return rest_.empty(); }

  std::uint8_t byte() {
    if (ended()) return 0;
    const std::byte first = rest_.data()[0];
    rest_ = rest_.subspan(1);
    return first == secret ? 0 : std::to_integer<std::uint8_t>(first);
  }
  unsigned below(std::size_t limit) { return byte() % limit; }
  // Never at the end of the input.
  bool one_in(unsigned n) { return below(n) == n - 1; }

  template <class T>
  T any() {
    std::uint64_t value = 0;
    for (unsigned i = 0; i < sizeof(T); ++i) value |= std::uint64_t{byte()} << 8 * i;
    return static_cast<T>(value);
  }
  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }
  // One of the values that matter, or now and then any at all.
  template <class T>
  T mostly(std::initializer_list<T> values) {
    return one_in(16) ? any<T>() : pick(values);
  }

  Bytes bytes(std::size_t count) {
    Bytes bytes(count);
    for (std::byte& each : bytes) each = std::byte{byte()};
    return bytes;
  }

  // Now and then overwrites some bytes of a good message, or changes its length.
  void spoil(Bytes& message, unsigned one_time_in = 12) {
    if (!one_in(one_time_in)) return;
    if (one_in(4)) return message.resize(any<std::uint16_t>() % (message.size() + 40));
    for (unsigned edits = 1 + below(4); edits != 0 && !message.empty(); --edits) {
      const std::size_t at = below(message.size());
      message[at] = std::byte{byte()};
    }
  }

 private:
  std::span<const std::byte> rest_;
};

// Seeds for a target that reads a Script.
inline std::vector<Bytes> random_scripts() {
  sim::World world{1};
  std::vector<Bytes> scripts(24);
  for (Bytes& script : scripts) {
    script.resize(100 + world.below(500));
    for (std::byte& each : script) each = static_cast<std::byte>(world.below(256));
  }
  return scripts;
}

struct Target {
  void (*run)(std::span<const std::byte> input);
  std::vector<Bytes> (*seeds)() = random_scripts;
};

Target admin_target();
Target config_target();
Target discovery_target();
Target handshakes_target();
Target lustre_target();
Target nids_target();
Target rdma_target();
Target rpc_target();
Target selftest_target();
Target shm_target();
Target tcp_target();

}  // namespace ulnet::fuzz
