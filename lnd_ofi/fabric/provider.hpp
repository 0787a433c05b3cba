// The choice of libfabric's provider for an interface, and what that provider asks of its user.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string>

#include "lnd_ofi/settings.hpp"

namespace ulnet::ofi {

// The largest frame on any provider. It is the largest that ofi_rxm sends in one step.
inline constexpr std::size_t max_frame_bytes = 16384;

struct Provider {
  static Result<Provider> choose(const Settings& settings);

  bool has_mode(int mr_mode) const { return (info->domain_attr->mr_mode & mr_mode) != 0; }
  // Whether a peer with this NID may have this fabric address. It is checked before libfabric
  // reads it, and keeps a peer from pointing this node at a third host where that can be told.
  bool is_address_of(const Nid& peer, const std::string& address, std::size_t own_bytes) const;

  std::shared_ptr<fi_info> info;
  std::string name;      // As in "verbs;ofi_rxm".
  std::string protocol;  // Two interfaces can talk only if theirs are equal.
  // shm reads a peer's memory without asking for a key, and maps a peer's queues.
  bool is_shm = false;
  bool can_read = true;  // If not, this side asks for large payloads to be sent in frames.
  std::size_t frame_bytes = 0;
};

// For the negative result of a libfabric call.
Error fabric_error(std::string_view call, long result);

}  // namespace ulnet::ofi
