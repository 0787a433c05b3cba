// The C library's calls that the rig answers in the kernel's place. All else passes through.
#undef _FORTIFY_SOURCE  // Its inline open() would clash with ours.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <atomic>
#include <cstdarg>
#include <cstdio>

#include "tests/rig/kernel/kernel.hpp"
#include "tests/rig/kernel/site.hpp"

namespace rig {
namespace {

constexpr int no_node = 0, channel_node = 1, first_device_node = 2;

// Which device node each descriptor is. There is no lock, since signal handlers call write().
constexpr int max_descriptors = 1 << 20;
std::atomic<std::uint8_t> nodes[max_descriptors];
std::atomic<int> highest_descriptor;

int node_of(int fd) { return fd >= 0 && fd < max_descriptors ? nodes[fd].load() : no_node; }

int node_named(const char* path) {
  constexpr std::string_view folder = "/dev/infiniband/";
  if (!std::string_view{path}.starts_with(folder) || site_folder() == nullptr) return no_node;
  const std::string_view name = path + folder.size();
  if (name == "rdma_cm") return channel_node;
  return name.starts_with("uverbs") ? first_device_node + std::atoi(name.data() + 6) : no_node;
}

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

// Turns a refusal into errno.
template <class Action>
long answer(Action action) {
  try {
    return action();
  } catch (const Refusal& refusal) {
    errno = refusal.code;
  } catch (const std::bad_alloc&) {
    errno = ENOMEM;
  }
  return -1;
}

int open_node(int node) {
  return answer([&] {
    Kernel& kernel = Kernel::get();
    const int fd =
        node == channel_node ? kernel.open_channel() : kernel.open_device(node - first_device_node);
    require(fd < max_descriptors, EMFILE);
    for (int seen = highest_descriptor;
         seen < fd && !highest_descriptor.compare_exchange_weak(seen, fd);) {
    }
    nodes[fd] = node;
    return fd;
  });
}

int check_node(int node) {
  return answer([&] {
    if (node == channel_node) return 0;
    Kernel& kernel = Kernel::get();
    const std::lock_guard lock{kernel.mutex};
    const std::size_t index = node - first_device_node;
    require(index < kernel.adapters.size() && kernel.adapters[index].present, ENOENT);
    return 0;
  });
}

int describe_node(int node, struct stat* status) {
  constexpr unsigned misc_major = 10;
  *status = {};
  status->st_mode = S_IFCHR | 0666;
  status->st_rdev = node == channel_node
                        ? makedev(misc_major, 0)
                        : makedev(uverbs_major, first_uverbs_minor + node - first_device_node);
  return 0;
}

// Blocks for an rdma_cm event without the lock, where the thread can be cancelled.
long write_node(int fd, std::span<const std::byte> bytes) {
  for (;;) {
    const long result = answer([&] {
      Kernel::get().write(fd, bytes);
      return bytes.size();
    });
    if (result >= 0 || errno != EAGAIN || (::fcntl(fd, F_GETFL) & O_NONBLOCK) != 0) return result;
    pollfd channel{fd, POLLIN, 0};
    if (::poll(&channel, 1, -1) < 0) return -1;
  }
}

// libfabric finds devices only through the host's interfaces, so each device has one.
ifaddrs* interfaces_of_devices() {
  struct Interface {
    ifaddrs entry;
    char name[IFNAMSIZ];
    sockaddr_in address, mask;
  };
  static Interface interfaces[Adapter::max_count];
  ifaddrs* first = nullptr;
  ifaddrs** last = &first;
  for (const Adapter& adapter : listed_adapters()) {
    Interface& made = interfaces[adapter.index];
    std::snprintf(made.name, sizeof made.name, "rig%u", adapter.index);
    made.address = {AF_INET, 0, {htonl(adapter.address())}, {}};
    made.mask = {AF_INET, 0, {htonl(0xffff'0000)}, {}};
    made.entry.ifa_name = made.name;
    made.entry.ifa_flags = IFF_UP | IFF_RUNNING;
    made.entry.ifa_addr = reinterpret_cast<sockaddr*>(&made.address);
    made.entry.ifa_netmask = reinterpret_cast<sockaddr*>(&made.mask);
    *std::exchange(last, &made.entry.ifa_next) = &made.entry;
  }
  return first;
}

// A child has no thread to run the devices, and the lock may be held for ever.
[[gnu::constructor]] void forget_in_children() {
  ::pthread_atfork(nullptr, nullptr, [] {
    for (int fd = 0; fd <= highest_descriptor; ++fd) nodes[fd] = no_node;
    Kernel::forget();
  });
}

}  // namespace
}  // namespace rig

#pragma GCC visibility push(default)
extern "C" {

int open(const char* path, int flags, ...) {
  static const auto real = rig::next<decltype(open)>("open");
  if (const int node = rig::node_named(path)) return rig::open_node(node);
  va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return real(path, flags, mode);
}

int stat(const char* path, struct stat* status) noexcept {
  const int node = rig::node_named(path);
  if (node == rig::no_node) return ::fstatat(AT_FDCWD, path, status, 0);
  return rig::check_node(node) != 0 ? -1 : rig::describe_node(node, status);
}

int fstat(int fd, struct stat* status) noexcept {
  static const auto real = rig::next<decltype(fstat)>("fstat");
  const int node = rig::node_of(fd);
  return node != rig::no_node ? rig::describe_node(node, status) : real(fd, status);
}

// What programs call that were built for a C library older than 2.33.
int __xstat(int /*version*/, const char* path, struct stat* status) { return stat(path, status); }
int __fxstat(int /*version*/, int fd, struct stat* status) { return fstat(fd, status); }

int access(const char* path, int mode) noexcept {
  static const auto real = rig::next<decltype(access)>("access");
  const int node = rig::node_named(path);
  return node != rig::no_node ? rig::check_node(node) : real(path, mode);
}

ssize_t write(int fd, const void* data, size_t size) {
  static const auto real = rig::next<decltype(write)>("write");
  if (rig::node_of(fd) == rig::no_node) return real(fd, data, size);
  return rig::write_node(fd, {static_cast<const std::byte*>(data), size});
}

int close(int fd) {
  static const auto real = rig::next<decltype(close)>("close");
  if (rig::node_of(fd) != rig::no_node) {
    rig::Kernel::get().close(fd);
    rig::nodes[fd] = rig::no_node;
  }
  return real(fd);
}

// With RDMA netlink, a host that has the modules would list its own devices.
int socket(int domain, int type, int protocol) noexcept {
  static const auto real = rig::next<decltype(socket)>("socket");
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA || rig::site_folder() == nullptr) {
    return real(domain, type, protocol);
  }
  errno = EPROTONOSUPPORT;
  return -1;
}

// The C library's list is one block, so freeifaddrs() does not reach what is hung on its end.
int getifaddrs(ifaddrs** list) noexcept {
  static const auto real = rig::next<decltype(getifaddrs)>("getifaddrs");
  static ifaddrs* const own = rig::interfaces_of_devices();
  if (real(list) != 0) return -1;
  for (ifaddrs* each = *list; each != nullptr; each = each->ifa_next) {
    if (each->ifa_next != nullptr) continue;
    each->ifa_next = own;
    break;
  }
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
