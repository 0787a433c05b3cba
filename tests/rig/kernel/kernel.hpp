// The stand-in for the kernel and the cards in one process. The C library's calls give no handle to
// hang it on, so there is one, made at first use and never destroyed.
#pragma once

#include <mutex>

#include "tests/rig/device/transport.hpp"
#include "tests/rig/kernel/ucma.hpp"
#include "tests/rig/kernel/uverbs.hpp"

namespace rig {

// Every member is guarded by `mutex`.
struct Kernel {
  static Kernel& get();
  // The child of a fork has none until it uses RDMA itself.
  static void forget();

  // Each returns a new descriptor, and takes the lock by itself, as do write() and close().
  int open_device(unsigned index);
  int open_channel();
  void write(int fd, std::span<const std::byte> bytes);
  void close(int fd);

  // Handles the messages that have come. Returns whether that got anything done.
  bool deliver();
  void run_until_idle();

  std::mutex mutex;
  std::vector<Adapter> adapters;
  Contexts contexts;
  Violations violations;
  Wire wire;
  Completer completer{violations};
  Transport transport{contexts, wire, completer, violations};
  Uverbs uverbs{contexts, completer, wire.process()};
  ConnectionIds ids;
  Handshake handshake{adapters, ids, wire};
  Ucma ucma{adapters, ids, handshake};

  bool automatic = true;
  std::map<Command, std::chrono::microseconds> command_costs;
  std::optional<std::vector<IssuedCommand>> recorded_commands;

 private:
  explicit Kernel(const std::string& folder);

  bool turn();
  [[noreturn]] void run_devices();
};

}  // namespace rig
