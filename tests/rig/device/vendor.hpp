// What differs between cards: the vendor's part of each command, and the layout of the rings.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tests/rig/device/basics.hpp"
#include "tests/rig/rig.hpp"

namespace rig {

// The vendor's bytes that follow the core's in a command and in its response.
struct VendorData {
  std::span<const std::byte> in;
  Bytes out;
};

// A queue pair's part in mlx5's dynamically connected transport.
enum class DcRole { none, initiator, target };

struct Posted : WorkRequest {
  std::uint32_t position = 0;  // These two return to the provider in the completion entry.
  std::uint8_t vendor_opcode = 0;
  std::string fault;  // Why the device cannot execute the entry, if it cannot.
};

struct Receive {
  std::uint32_t position = 0;
  std::vector<ibv_sge> entries;
};

// What consumed a receive.
struct Arrival {
  ibv_wc_status status = IBV_WC_SUCCESS;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::uint32_t size_bytes = 0;
  std::uint32_t immediate = 0;
  std::uint32_t invalidated_key = 0;
  std::uint32_t source = 0;  // The sender's queue pair, and its port.
  std::uint16_t source_lid = 0;
  std::span<const std::byte> scattered{};  // The message, if it goes in the completion entry.
};

struct ArmRequest {
  bool solicited_only;
  std::uint32_t unread;  // Entries that the provider had not consumed when it asked.
};

class CompletionRing {
 public:
  virtual ~CompletionRing() = default;

  virtual std::size_t entry_bytes() const = 0;
  virtual std::size_t size_bytes() const { return 0; }
  virtual bool has_room_for(const Bytes& entry) const = 0;
  // Copies the entry in, and then hands it to the provider by its ownership bit.
  virtual void push(Bytes entry) = 0;
  virtual std::optional<ArmRequest> arm_request() const = 0;
  virtual void disarm() = 0;
};

class SharedRing {
 public:
  virtual ~SharedRing() = default;

  virtual std::size_t size_bytes() const { return 0; }
  virtual std::uint32_t posted() const = 0;
  virtual std::optional<Receive> next_receive() = 0;
};

// A queue pair's rings. Its own receive ring is not used if it has a shared one.
class WorkRings {
 public:
  virtual ~WorkRings() = default;

  virtual std::optional<Receive> next_receive() = 0;
  virtual std::optional<Posted> next_send() = 0;
  virtual Bytes encode_send(const Posted& request, ibv_wc_status status) const = 0;
  virtual Bytes encode_receive(const Receive& receive, const Arrival& arrival) const = 0;
  // Only for Flush::terminal_entry.
  virtual Bytes encode_terminal() const { return {}; }
  // The largest message that goes in its completion entry.
  virtual std::size_t scatter_limit() const { return 0; }
  // The queue pair has gone to RESET.
  virtual void restart() {}
  // Sees the vendor's part of a command that modifies the queue pair.
  virtual void modify(VendorData& /*data*/) {}
  virtual std::uint32_t ece_options() const { return 0; }
  virtual std::size_t size_bytes() const { return 0; }
  virtual DcRole dc_role() const { return DcRole::none; }
  // What an initiator must give to reach this DC target.
  virtual std::uint64_t dc_key() const { return 0; }
};

// The card as one open context sees it.
class Vendor {
 public:
  virtual ~Vendor() = default;

  virtual void open(VendorData& data) = 0;
  virtual void describe_device(VendorData& /*data*/) const {}
  virtual void allocate_domain(std::uint32_t number, VendorData& data) = 0;
  // Whether a registration is the provider's own, of a ring.
  virtual bool registers_ring(const VendorData& /*data*/) const { return false; }
  virtual std::unique_ptr<CompletionRing> create_completions(const ib_uverbs_create_cq& command,
                                                             std::uint32_t number,
                                                             VendorData& data) = 0;
  virtual std::unique_ptr<SharedRing> create_shared_receives(const ib_uverbs_create_srq& command,
                                                             std::uint32_t number,
                                                             VendorData& data) = 0;
  virtual std::unique_ptr<WorkRings> create_queue_pair(const ib_uverbs_create_qp& command,
                                                       std::uint32_t number,
                                                       const CompletionRing& for_receives,
                                                       VendorData& data) = 0;
};

// How a card reports the requests of a queue pair in the error state.
enum class Flush {
  entry_for_each,
  entry_for_queue,  // The provider repeats it for each request of that queue.
  terminal_entry,   // One, on entering the state. The provider then flushes by itself.
};

struct Model {
  const char* name;
  const char* device_prefix;
  std::uint16_t pci_vendor;
  std::uint16_t pci_device;
  unsigned abi_version;
  bool ethernet;
  unsigned capability_flags;
  unsigned max_sge;
  unsigned max_requests;
  unsigned max_completions;
  unsigned max_shared_receives;
  Flush flush;
  // `fd` is the context's descriptor, which the provider maps for its doorbells.
  std::unique_ptr<Vendor> (*make_vendor)(int fd);
};

extern const Model mlx5_model, mlx5_roce_model, bnxt_re_model, irdma_model;

}  // namespace rig
