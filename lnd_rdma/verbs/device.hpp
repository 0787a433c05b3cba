// One interface's own context on a device. librdmacm's context is shared by the whole process, and
// so would its asynchronous events be.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <ulnet/support/pages.hpp>

#include "lnd_rdma/settings.hpp"
#include "lnd_rdma/verbs/owned.hpp"
#include "lnd_rdma/verbs/regions.hpp"

namespace ulnet::rdma {

enum class Transport : std::uint8_t { infiniband, roce, iwarp };

// What the settings ask for and the device turned out to have.
struct Capabilities {
  Transport transport = Transport::infiniband;
  bool mlx5 = false;
  bool soft_roce = false;
  bool gathers_inline = false;       // An inline send may have several entries.
  bool flushes_by_firmware = false;  // A post in the error state is a slow command.
  int numa_node = -1;
  unsigned links = 1;  // Of a bond. Each queue pair sends on one of them.
  unsigned max_completions = 0, max_work_requests = 0;
  unsigned max_inline = 0, send_sge = 0;
  unsigned inline_threshold = 0;  // For `auto`.
  unsigned cqe_bytes = 0;         // 0: the provider's ordinary queue.
  unsigned scatter_bytes = 0;     // The largest message that arrives inside its completion.
  unsigned srq_depth = 0;         // 0: each connection has its own receive queue.
  SinkKey sink_key = SinkKey::transfer;
  // Without windows, a bounce buffer keeps its key for as long as one connection fills it.
  bool bounces_keep_keys = false;
  bool remote_invalidation = false;
  bool thread_domains = false;
  bool extended_verbs = false;
  bool dmabuf = false;
  bool dc = false;
};

using Windows = std::vector<Owned<ibv_mw>>;
using Properties = std::map<std::string, std::string>;

// The driver's own buffers.
struct PinnedMemory {
  Pages pages;
  Owned<ibv_mr> region;
};

// Any thread.
class Device {
 public:
  // The device and port that `bound` is on. The settings must outlive the result.
  static Result<std::shared_ptr<Device>> open(const rdma_cm_id& bound, const Settings& settings);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  std::uint8_t port() const { return port_; }
  const std::string& name() const { return name_; }
  const Settings& settings() const { return settings_; }
  const Capabilities& capabilities() const { return capabilities_; }
  const Properties& properties() const { return properties_; }
  bool port_is_active() const;

  // For memory that may become a bulk sink under a key that outlasts the transfer, or a window.
  unsigned sink_access() const;
  Result<Owned<ibv_mr>> register_memory(void* data, std::size_t size_bytes, unsigned access) const;
  Result<Owned<ibv_mr>> register_dmabuf(int fd, std::uint64_t offset, std::size_t size_bytes,
                                        unsigned access) const;
  // Whole pages, all registered.
  Result<PinnedMemory> allocate(std::size_t size_bytes, unsigned access) const;
  // As many of them as the device and the memory allow.
  Windows make_windows(unsigned count) const;
  // For a verb that failed to make `what`. Names RLIMIT_MEMLOCK where that may be the cause.
  Error failure(int errno_value, std::string_view what) const;

  Result<void> add_region(const lnd::Region& region);
  RegionKeys& regions() { return regions_; }

 private:
  friend class Probe;

  Device(const Settings& settings, std::uint8_t port) : settings_(settings), port_(port) {}

  const Settings& settings_;
  std::uint8_t port_;
  std::string name_;
  Capabilities capabilities_;
  Properties properties_;
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  RegionKeys regions_;
};

// Finds what the device can do, and fills in its capabilities and properties.
Result<void> probe(Device& device);

// Relaxed ordering is safe, since data is read only after a completion. It is only for keys that
// last: under Linux 6.1, mlx5 cannot take such a key from its cache, and asks the firmware.
inline constexpr unsigned lasting_access = IBV_ACCESS_RELAXED_ORDERING;

void make_nonblocking(int fd);
// Null if nothing limits the memory that this process may pin.
std::optional<std::uint64_t> locked_memory_limit_bytes();

// An older kernel lets a fork leave pinned pages, the provider's queues among them, to the child.
// libibverbs then has to keep each out of children, which it does for the whole process. Call this
// before librdmacm opens the devices, since irdma registers memory even then.
Result<const char*> prepare_for_fork();

}  // namespace ulnet::rdma
