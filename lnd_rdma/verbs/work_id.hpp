#pragma once

#include <cstdint>

namespace ulnet::rdma {

enum class WorkKind : std::uint8_t { send, drain_marker, receive, shared_receive };

// A connection's id is an index, which workers use to find the connection, and above it a count of
// that index's reuses, which tells a late completion.
inline constexpr std::uint32_t connection_indexes = 1U << 24;
// Stands for a DC target where an id is expected. No connection has the index 0.
inline constexpr std::uint32_t dc_target_id = connection_indexes;

// The `wr_id` of a work request. A failed completion says nothing else about its kind.
struct WorkId {
  static constexpr std::uint32_t index_mask = (1U << 30) - 1;

  WorkKind kind;
  std::uint32_t index;  // A position in the send queue, or a receive buffer.
  std::uint32_t connection_id;

  static WorkId from(std::uint64_t id) {
    return {static_cast<WorkKind>(id & 3), static_cast<std::uint32_t>(id) >> 2,
            static_cast<std::uint32_t>(id >> 32)};
  }
  std::uint64_t packed() const {
    return std::uint64_t{connection_id} << 32 | index << 2 | static_cast<std::uint32_t>(kind);
  }
  bool is_receive() const { return kind >= WorkKind::receive; }
};

}  // namespace ulnet::rdma
