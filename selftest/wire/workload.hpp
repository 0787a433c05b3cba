// What one client does to each of its servers.
#pragma once

#include <array>
#include <cstdint>

#include <ulnet/result.hpp>

#include "selftest/wire/lst.hpp"
#include "selftest/wire/names.hpp"

namespace ulnet::selftest {

enum class Test : std::uint8_t { ping, put, put_noack, get, brw_read, brw_write };
constexpr std::array<std::string_view, 6> names_of(Test /*unused*/) {
  return {"ping", "put", "put-noack", "get", "brw-read", "brw-write"};
}

enum class MemoryKind : std::uint8_t { pool, registered, unregistered };
constexpr std::array<std::string_view, 3> names_of(MemoryKind /*unused*/) {
  return {"pool", "registered", "unregistered"};
}

// `simple` looks only at the ends of each page, and only in brw.
enum class DataCheck : std::uint8_t { none, simple, full };
constexpr std::array<std::string_view, 3> names_of(DataCheck /*unused*/) {
  return {"none", "simple", "full"};
}

inline lst::Check to_lst(DataCheck check) {
  return static_cast<lst::Check>(static_cast<std::uint32_t>(check) + 1);
}
inline DataCheck from_lst(lst::Check check) {
  return static_cast<DataCheck>(static_cast<std::uint32_t>(check) - 1);
}

inline constexpr double max_seconds = 30 * 86400;
inline constexpr double max_rate = 1e9;
inline constexpr std::size_t max_servers = 4096;
inline constexpr std::size_t max_operations_in_flight = 1 << 19;
inline constexpr std::uint64_t max_buffer_bytes = std::uint64_t{8} << 30;

struct Workload {
  Test test = Test::put;
  std::uint32_t size = 8;
  std::uint32_t fragments = 1;
  std::uint32_t offset = 0;       // Of the data in its first page.
  std::uint32_t concurrency = 1;  // For each server.
  MemoryKind memory = MemoryKind::pool;
  DataCheck check = DataCheck::none;
  double rate = 0;     // Operations per second over all servers; 0 is as fast as they go.
  double seconds = 2;  // 0 is until stopped.
  double warmup_seconds = 0;
  double timeout_seconds = 5;  // A server that completes nothing for this long has failed.
  std::uint32_t work_ns = 0;   // CPU that the client burns before each operation.

  bool is_brw() const { return test == Test::brw_read || test == Test::brw_write; }
  bool speaks_lst() const { return is_brw() || test == Test::ping; }
  bool server_sends_data() const { return test == Test::get || test == Test::brw_read; }
  std::uint32_t data_bytes() const { return test == Test::ping ? 0 : size; }
  lst::Direction direction() const {
    return test == Test::brw_read ? lst::Direction::read : lst::Direction::write;
  }
  // Unchecked operations share one buffer; a checked one needs its own.
  std::size_t buffer_count(std::size_t servers) const {
    return check == DataCheck::none ? 1 : servers * concurrency;
  }
};

Result<void> validate(const Workload& workload, std::size_t servers = 1);

}  // namespace ulnet::selftest
