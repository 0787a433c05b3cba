#include "lnd_rdma/verbs/device.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cerrno>
#include <fstream>
#include <mutex>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

#include "lnd_rdma/verbs/newer_calls.hpp"

namespace ulnet::rdma {

void make_nonblocking(int fd) { ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK); }

std::optional<std::uint64_t> locked_memory_limit_bytes() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[2]{};
  ::syscall(SYS_capget, &header, sets);
  // A capability in a user namespace lifts no limit of the host.
  std::uint64_t inside = 0, outside = 0, users = 0;
  const bool confined =
      std::ifstream{"/proc/self/uid_map"} >> inside >> outside >> users && users != UINT32_MAX;
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  if (confined || (sets[0].effective >> CAP_IPC_LOCK & 1) == 0) ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? std::nullopt : std::optional{limit.rlim_cur};
}

Result<const char*> prepare_for_fork() {
  static std::mutex mutex;
  const std::lock_guard lock{mutex};
  const ibv_fork_status status =
      ::ibv_is_fork_initialized != nullptr ? ::ibv_is_fork_initialized() : IBV_FORK_DISABLED;
  if (status == IBV_FORK_UNNEEDED) return "safe";
  if (status == IBV_FORK_ENABLED || ::ibv_fork_init() == 0) {
    return "safe: a child lacks the registered pages";
  }
  return fail(
      Errc::not_supported,
      "a fork() can corrupt this process's RDMA transfers: the kernel does not protect "
      "pinned pages, and memory was registered before ibv_fork_init(). Set RDMAV_FORK_SAFE=1");
}

Result<std::shared_ptr<Device>> Device::open(const rdma_cm_id& bound, const Settings& settings) {
  std::shared_ptr<Device> device{new Device{settings, bound.port_num}};
  device->name_ = ::ibv_get_device_name(bound.verbs->device);
  const auto fork = prepare_for_fork();
  device->properties_["fork"] = fork ? *fork : "unsafe: " + fork.error().message();
  device->context_.reset(::ibv_open_device(bound.verbs->device));
  if (!device->context_) return fail_errno(errno, "cannot open {}", device->name_);
  make_nonblocking(device->context_->async_fd);
  device->domain_.reset(::ibv_alloc_pd(device->context()));
  if (!device->domain_) return device->failure(errno, "a protection domain");
  if (auto probed = probe(*device); !probed) return probed.error();
  return device;
}

// If the query fails, an event will tell of the device's end; none would say that the port is up.
bool Device::port_is_active() const {
  ibv_port_attr attributes{};
  return ibv_query_port(context(), port_, &attributes) != 0 || attributes.state >= IBV_PORT_ACTIVE;
}

unsigned Device::sink_access() const {
  switch (capabilities_.sink_key) {
    case SinkKey::window:
      return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
    case SinkKey::plain:
      return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    case SinkKey::transfer:
      break;
  }
  return IBV_ACCESS_LOCAL_WRITE;
}

Result<Owned<ibv_mr>> Device::register_memory(void* data, std::size_t size_bytes,
                                              unsigned access) const {
  Owned<ibv_mr> region{::ibv_reg_mr_iova2(domain(), data, size_bytes, address_of(data), access)};
  if (region) return region;
  const int cause = errno;
  return failure(cause, fmt::format("a registration of {} bytes", size_bytes));
}

Result<Owned<ibv_mr>> Device::register_dmabuf(int fd, std::uint64_t offset, std::size_t size_bytes,
                                              unsigned access) const {
  Owned<ibv_mr> region{
      ::ibv_reg_dmabuf_mr(domain(), offset, size_bytes, offset, fd, static_cast<int>(access))};
  if (region) return region;
  return fail_errno(errno, "cannot register {} bytes of a dmabuf with {}", size_bytes, name_);
}

Result<PinnedMemory> Device::allocate(std::size_t size_bytes, unsigned access) const {
  const std::size_t unit = size_bytes >= Pages::huge_page_bytes ? Pages::huge_page_bytes : 4096;
  auto pages = Pages::map((size_bytes + unit - 1) / unit * unit, capabilities_.numa_node);
  if (!pages) return pages.error();
  auto region = register_memory(pages->data(), pages->size(), access);
  if (!region) return region.error();
  return PinnedMemory{std::move(*pages), std::move(*region)};
}

Windows Device::make_windows(unsigned count) const {
  Windows windows;
  if (!if_memory_allows([&] { windows.reserve(count); })) return windows;
  while (windows.size() < count) {
    Owned<ibv_mw> window{::ibv_alloc_mw(domain(), IBV_MW_TYPE_2)};
    if (!window) break;
    windows.push_back(std::move(window));
  }
  return windows;
}

Error Device::failure(int errno_value, std::string_view what) const {
  Error error = fail_errno(errno_value, "{} refused {}", name_, what);
  if (errno_value != ENOMEM) return error;
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  error.detail += limit.rlim_cur == RLIM_INFINITY
                      ? "; RLIMIT_MEMLOCK is unlimited"
                      : fmt::format(
                            "; pinned memory counts against RLIMIT_MEMLOCK, which is {} KiB: raise "
                            "it with 'ulimit -l' or LimitMEMLOCK=, or grant CAP_IPC_LOCK",
                            limit.rlim_cur / 1024);
  return error;
}

Result<void> Device::add_region(const lnd::Region& region) {
  const bool dmabuf = region.dmabuf_fd >= 0;
  if (dmabuf && !capabilities_.dmabuf) return {};  // The core sends none of it through us.
  const unsigned access = sink_access() | lasting_access;
  auto registration = dmabuf ? register_dmabuf(region.dmabuf_fd, region.dmabuf_offset, region.size,
                                               access & ~IBV_ACCESS_MW_BIND)
                             : register_memory(region.data, region.size, access);
  if (!registration) return registration.error();
  regions_.add(region, std::move(*registration));
  return {};
}

}  // namespace ulnet::rdma
