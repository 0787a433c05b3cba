// A unit keeps one operation of a test in flight to one server.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "selftest/load/checker.hpp"
#include "selftest/rpc/context.hpp"

namespace ulnet::selftest {

class Unit;

class UnitOwner {
 public:
  // The unit is free again. `bad_data` says what a check found; it is empty if all is well.
  virtual void on_operation_done(Unit& unit, Errc status, std::string_view bad_data) = 0;

 protected:
  ~UnitOwner() = default;
};

// All that it refers to outlives the unit.
struct UnitSetup {
  Context& context;
  UnitOwner& owner;
  const Workload& workload;
  Checker& checker;
  const Buffer& buffer;
  ProcessId server;
  std::uint64_t data_match_bits = 0;  // For put and get.
  std::span<std::byte> messages{};    // For ping and brw: room for a request and a reply.
  std::uint32_t features = lst::known_features;
};

class Unit {
 public:
  static constexpr std::size_t message_room_bytes = 384;
  static std::unique_ptr<Unit> make(const UnitSetup& setup);
  virtual ~Unit() = default;

  // Once this succeeds, the owner hears of the end. `abort` makes that soon.
  virtual Errc start() = 0;
  virtual void abort() = 0;

  // The owner's.
  Unit* next = nullptr;
  std::size_t flow = 0;
  TimePoint due{};
  std::uint64_t loops_left = 0;
  bool in_flight = false;
};

}  // namespace ulnet::selftest
