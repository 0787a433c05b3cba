// How many connections callers may hold, in all and from one address.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>

#include "lnd_rdma/settings.hpp"

namespace ulnet::rdma {

// A connection counts from its accept until its memory is free again.
class Admission {
 public:
  explicit Admission(const Settings& settings) : settings_(settings) {}

  // The limit that one more caller from this address would pass, as a phrase.
  std::optional<std::string> obstacle(std::uint32_t address) const;

  void add_handshake(std::uint32_t address);
  void end_handshake(std::uint32_t address);
  // After end_handshake().
  void remove(std::uint32_t address);

 private:
  struct Held {
    unsigned connections = 0, handshakes = 0;
  };

  const Settings& settings_;
  Held all_;
  std::unordered_map<std::uint32_t, Held> by_address_;
};

}  // namespace ulnet::rdma
