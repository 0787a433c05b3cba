#include "lnd_rdma/connect/admission.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {

std::optional<std::string> Admission::obstacle(std::uint32_t address) const {
  const auto found = by_address_.find(address);
  const Held own = found == by_address_.end() ? Held{} : found->second;
  if (own.connections >= settings_.max_connections_per_address) {
    return fmt::format("its address has {} connections (max_connections_per_address)",
                       own.connections);
  }
  if (all_.connections >= settings_.max_connections) {
    return fmt::format("callers hold {} connections (max_connections)", all_.connections);
  }
  // So that one address cannot keep the others out.
  if (own.handshakes >= std::max(settings_.max_handshakes / 4, 1U)) {
    return fmt::format("its address has {} unfinished handshakes (a quarter of max_handshakes)",
                       own.handshakes);
  }
  if (all_.handshakes >= settings_.max_handshakes) {
    return fmt::format("{} handshakes are unfinished (max_handshakes)", all_.handshakes);
  }
  return std::nullopt;
}

void Admission::add_handshake(std::uint32_t address) {
  for (Held* held : {&all_, &by_address_[address]}) {
    ++held->connections;
    ++held->handshakes;
  }
}

void Admission::end_handshake(std::uint32_t address) {
  --all_.handshakes;
  --by_address_.at(address).handshakes;
}

void Admission::remove(std::uint32_t address) {
  --all_.connections;
  if (--by_address_.at(address).connections == 0) by_address_.erase(address);
}

}  // namespace ulnet::rdma
