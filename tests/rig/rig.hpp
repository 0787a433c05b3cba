// What a test can see of the provider rig, and do to it. The test links the target `ulnet_rig` and
// runs under with-rig. Any thread may call. Everything here concerns the calling process alone.
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace rig {

// A send queue's entry, as the model decoded it from the provider's ring.
struct WorkRequest {
  static constexpr ibv_wr_opcode no_operation = IBV_WR_DRIVER1;

  std::uint32_t queue_pair = 0;
  ibv_wr_opcode opcode = no_operation;
  bool signalled = false;
  bool solicited = false;
  // The message is these bytes from the ring, followed by the memory that the entries name.
  std::vector<std::byte> inline_bytes;
  std::vector<ibv_sge> entries;
  std::uint64_t remote_address = 0;  // For a bind, the address that peers use for the first byte.
  // The key to write or read through, to invalidate, or to give a window. A bind's one entry is the
  // memory that the window covers.
  std::uint32_t key = 0;
  unsigned window_access = 0;
  std::uint32_t immediate = 0;  // In host order.
  // The number of the target that a DC initiator's entry names, its key, and the path to it.
  std::uint32_t dc_target = 0;
  std::uint64_t dc_key = 0;
  ibv_ah_attr dc_path{};

  std::size_t size_bytes() const;
};

// What a device has done since the last reset().
struct Counters {
  std::uint64_t work_requests = 0;
  std::uint64_t signalled = 0;
  std::uint64_t sends = 0;  // Of every kind, the next three included.
  std::uint64_t inline_sends = 0;
  std::uint64_t gathered_sends = 0;  // With more than one entry.
  std::uint64_t sends_with_invalidate = 0;
  std::uint64_t writes = 0;
  std::uint64_t reads = 0;
  std::uint64_t binds = 0;
  std::uint64_t local_invalidates = 0;
  std::uint64_t inline_bytes = 0;    // Of messages, taken from the ring.
  std::uint64_t gathered_bytes = 0;  // Of messages, read from registered memory.
  std::uint64_t received = 0;
  // Messages that were left in the completion entry, and not written to the receive buffer.
  std::uint64_t scattered_to_cqe = 0;
  std::uint64_t completions = 0;
  std::uint64_t failed_requests = 0;  // Flushed ones are not counted.
  std::uint64_t rnr_waits = 0;        // Requests that found no receive buffer at the peer.
};

// What a device holds now.
struct Usage {
  std::size_t queue_pairs = 0;  // Of every kind, the next two included.
  std::size_t dc_targets = 0;
  std::size_t dc_initiators = 0;
  std::size_t address_handles = 0;  // On RoCE. On InfiniBand the provider makes them by itself.
  std::size_t completion_queues = 0;
  std::size_t wide_completion_queues = 0;  // With 128-byte entries.
  std::size_t shared_receive_queues = 0;
  std::size_t regions = 0;
  std::size_t registered_bytes = 0;
  std::size_t ring_bytes = 0;               // Of mlx5's queues, which the kernel would pin too.
  std::size_t remotely_writable_bytes = 0;  // Through a region's own key or a bound window.
  std::size_t windows = 0;
  std::size_t bound_windows = 0;
  std::size_t connection_ids = 0;

  bool operator==(const Usage&) const = default;
};

struct QueuePairState {
  std::uint32_t number = 0;
  ibv_qp_attr attributes{};  // All that has been set, with the present state.
  std::uint32_t ece_options = 0;
};

// A device with one port.
class Device {
 public:
  // Those of with-rig's devices that are of a model: mlx5, mlx5-roce, bnxt_re or irdma.
  static std::vector<Device> all(const std::string& model);
  // Throws if no device has the IPv4 address.
  static Device at(const std::string& address);

  std::string name() const;
  std::string model() const;
  // A device has 254 addresses.
  std::string address(unsigned host = 1) const;
  Counters counters() const;
  Usage usage() const;
  std::vector<QueuePairState> queue_pairs() const;

  // Keeps each later work request for take_recorded().
  void record();
  std::vector<WorkRequest> take_recorded();

  // A paused device reads no buffer of a posted request until step(). It still receives.
  void set_paused(bool paused);
  void step();

  void set_port_up(bool up);
  // Nothing is flushed after removal, and every command fails but those that destroy something.
  void remove();
  // The device returns with a new GUID. Contexts from before the removal stay dead.
  void restore();
  void fail_queue_pairs();
  void fail_completion_queues();

 private:
  explicit Device(unsigned index) : index_(index) {}

  unsigned index_;
};

// The commands that go to a card's firmware.
enum class Command {
  register_memory,
  deregister_memory,
  allocate_window,
  free_window,
  create_completion_queue,
  destroy_completion_queue,
  create_shared_queue,
  destroy_shared_queue,
  create_queue_pair,
  modify_queue_pair,
  destroy_queue_pair,
};

struct IssuedCommand {
  Command command;
  pid_t thread;  // As from gettid().
};

// The calling thread sleeps this long in each such command. The devices go on working meanwhile.
void set_command_cost(Command command, std::chrono::microseconds cost);
void set_command_cost(std::chrono::microseconds cost_of_each);
// Keeps each later command for take_commands().
void record_commands();
std::vector<IssuedCommand> take_commands();

// Runs the devices until they have nothing more to do. Requests to other processes may remain.
void step();
// A thread runs the devices unless this turns it off. Connections are made either way.
void set_automatic(bool automatic);

// Each misuse of a device since the last call, in words. One that is not taken fails with-rig.
std::vector<std::string> take_violations();
// Undoes all that the calls above have set, and zeroes the counters.
void reset();

}  // namespace rig
#pragma GCC visibility pop
