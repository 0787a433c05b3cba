// Domains, regions and windows, and the checks that a device makes of their keys.
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "state.hpp"

namespace verbs_double {
namespace {

const uintptr_t page_bytes = getpagesize();

bool covers(uint64_t start, uint64_t length, uint64_t address, uint64_t size) {
  return address >= start && size <= length && address - start <= length - size;
}

bool same_protection(ibv_pd* one, const Pd& other) {
  return unwrap(one).protection == other.protection;
}

uint32_t add_key(Adapter& adapter, Key key) {
  adapter.keys.push_back(key);
  // The low byte differs between devices, so that another device's key does not work by luck.
  return static_cast<uint32_t>((adapter.keys.size() - 1) << 8 | ((adapter.index * 37 + 1) & 0xff));
}

// Whether the kernel could pin these pages. Of the permissions, only the first page's are tried.
bool can_pin(uintptr_t first_page, size_t size, bool writable) {
  void* start = reinterpret_cast<void*>(first_page);
  if (madvise(start, size, MADV_NORMAL) != 0) return false;
  const bool kernel_can_tell = madvise(start, 0, MADV_POPULATE_READ) == 0;
  return !kernel_can_tell ||
         madvise(start, page_bytes, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

int access_error(unsigned access) {
  const bool needs_local_write =
      (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (needs_local_write && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    violation("registering memory: remote write needs IBV_ACCESS_LOCAL_WRITE");
    return EINVAL;
  }
  return (access & IBV_ACCESS_ON_DEMAND) != 0 ? EOPNOTSUPP : 0;
}

ibv_mr* add_region(std::unique_ptr<Mr> made, ibv_pd* pd, size_t length, uint64_t iova,
                   unsigned access) {
  Adapter& adapter = *unwrap(pd->context).adapter;
  Mr& region = adopt(state->regions, std::move(made));
  region.context = pd->context;
  region.pd = pd;
  region.length = length;
  region.iova = iova;
  region.access = access;
  region.lkey = region.rkey = add_key(adapter, {.region = &region});
  ++unwrap(pd).users;
  ++adapter.counters.registrations;
  if ((access & IBV_ACCESS_RELAXED_ORDERING) != 0) ++adapter.counters.relaxed_registrations;
  return &region;
}

void unbind(Mw& window) {
  if (window.bound_on == nullptr) return;
  --window.bound_on->bound_windows;
  --window.region->bound_windows;
  window.bound_on = nullptr;
  window.region = nullptr;
}

ibv_mw* allocate_window(ibv_pd* pd, ibv_mw_type type) {
  const Lock lock = lock_fabric();
  Context& context = unwrap(pd->context);
  if (!context.adapter->profile.windows || type != IBV_MW_TYPE_2) return null_with(EOPNOTSUPP);
  if (const int error = creation_error(context)) return null_with(error);
  Mw& window = adopt(state->windows, std::make_unique<Mw>());
  window.context = pd->context;
  window.pd = pd;
  window.type = type;
  window.rkey = window.device_key = add_key(*context.adapter, {.window = &window});
  ++unwrap(pd).users;
  return &window;
}

int deallocate_window(ibv_mw* handle) {
  const Lock lock = lock_fabric();
  auto* window = static_cast<Mw*>(handle);
  if (!is_live(state->windows, window, "ibv_dealloc_mw")) return EINVAL;
  const Context& context = unwrap(window->context);
  unbind(*window);
  context.adapter->keys[window->device_key >> 8] = {};
  --unwrap(window->pd).users;
  destroy(state->windows, *window);
  return destroyed(context);
}

ibv_td* allocate_thread_domain(ibv_context* handle, ibv_td_init_attr* attributes) {
  const Lock lock = lock_fabric();
  if (attributes->comp_mask != 0) return null_with(EINVAL);
  if (const int error = creation_error(unwrap(handle))) return null_with(error);
  Td& domain = adopt(state->thread_domains, std::make_unique<Td>());
  domain.context = handle;
  ++unwrap(handle).users;
  return &domain;
}

int deallocate_thread_domain(ibv_td* handle) {
  const Lock lock = lock_fabric();
  auto* domain = static_cast<Td*>(handle);
  if (!is_live(state->thread_domains, domain, "ibv_dealloc_td")) return EINVAL;
  if (domain->users != 0) return busy("ibv_dealloc_td", "a parent domain");
  --unwrap(domain->context).users;
  destroy(state->thread_domains, *domain);
  return 0;
}

Pd& add_domain(ibv_context* context) {
  Pd& domain = adopt(state->domains, std::make_unique<Pd>());
  domain.context = context;
  ++unwrap(context).users;
  return domain;
}

ibv_pd* allocate_parent_domain(ibv_context* handle, ibv_parent_domain_init_attr* attributes) {
  const Lock lock = lock_fabric();
  if (attributes->pd == nullptr || attributes->pd->context != handle) {
    violation("ibv_alloc_parent_domain: needs a protection domain of the same context");
    return null_with(EINVAL);
  }
  if (const int error = creation_error(unwrap(handle))) return null_with(error);
  Pd& domain = add_domain(handle);
  domain.protection = &unwrap(attributes->pd);
  ++domain.protection->users;
  domain.thread_domain = static_cast<Td*>(attributes->td);
  if (domain.thread_domain != nullptr) ++domain.thread_domain->users;
  return &domain;
}

}  // namespace

Mr::~Mr() {
  if (!dmabuf_mapping.empty()) munmap(dmabuf_mapping.data(), dmabuf_mapping.size());
}

void install_memory_operations(Context& context) {
  context.context.ops.alloc_mw = allocate_window;
  context.context.ops.dealloc_mw = deallocate_window;
  if (!context.adapter->profile.thread_domains) return;
  context.alloc_td = allocate_thread_domain;
  context.dealloc_td = deallocate_thread_domain;
  context.alloc_parent_domain = allocate_parent_domain;
}

std::byte* translate(const Pd& domain, const ibv_sge& entry, unsigned access) {
  const Mr* region = unwrap(domain.context).adapter->find_key(entry.lkey).region;
  if (region == nullptr || region->lkey != entry.lkey || !same_protection(region->pd, domain) ||
      (region->access & access) != access ||
      !covers(region->iova, region->length, entry.addr, entry.length)) {
    return nullptr;
  }
  return region->bytes + (entry.addr - region->iova);
}

std::byte* translate_remote_write(const Qp& target, uint32_t key, uint64_t address, uint32_t size) {
  const Mw* window = target.adapter->find_key(key).window;
  if (window == nullptr) {
    return translate(*target.domain, {address, size, key}, IBV_ACCESS_REMOTE_WRITE);
  }
  if (window->device_key != key || window->bound_on != &target ||
      (window->access & IBV_ACCESS_REMOTE_WRITE) == 0) {
    return nullptr;
  }
  if ((window->access & IBV_ACCESS_ZERO_BASED) != 0) address += window->address;
  const bool inside = target.adapter->profile.soft_roce_quirks
                          ? covers(window->region->iova, window->region->length, address, size)
                          : covers(window->address, window->length, address, size);
  if (!inside) return nullptr;
  return window->region->bytes + (address - window->region->iova);
}

const char* bind_window(Qp& qp, const Wqe& request) {
  Mw* window = qp.adapter->find_key(request.bind_old_key).window;
  Mr* region = qp.adapter->find_key(request.bind_region_key).region;
  if (window == nullptr || region == nullptr) return "the window or the region is gone";
  if (window->bound_on != nullptr) return "the window is already bound";
  if (window->device_key != request.bind_old_key) return "mw->rkey is not the last key bound";
  if ((request.key >> 8) != (window->device_key >> 8)) return "only a key's low byte may change";
  if (request.key == window->device_key) return "the new key is the old one";
  if (!same_protection(window->pd, *qp.domain) || !same_protection(region->pd, *qp.domain)) {
    return "the protection domains differ";
  }
  if ((region->access & IBV_ACCESS_MW_BIND) == 0) return "the region lacks IBV_ACCESS_MW_BIND";
  if ((request.bind_access & IBV_ACCESS_REMOTE_WRITE) != 0 &&
      (region->access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return "the region lacks IBV_ACCESS_LOCAL_WRITE";
  }
  if (request.size_bytes == 0) return "the length is 0";
  if (!covers(region->iova, region->length, request.address, request.size_bytes)) {
    return "the range leaves the region";
  }
  window->device_key = request.key;
  window->bound_on = &qp;
  window->region = region;
  window->address = request.address;
  window->length = request.size_bytes;
  window->access = request.bind_access;
  ++qp.bound_windows;
  ++region->bound_windows;
  return nullptr;
}

const char* invalidate_window(Qp& qp, uint32_t key) {
  Mw* window = qp.adapter->find_key(key).window;
  if (window == nullptr || window->device_key != key) return "no window has this key";
  if (window->bound_on == nullptr) return "the window is not bound";
  if (window->bound_on != &qp) return "the window is bound on another queue pair";
  unbind(*window);
  return nullptr;
}

}  // namespace verbs_double

using namespace verbs_double;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Lock lock = lock_fabric();
  if (const int error = creation_error(unwrap(context))) return null_with(error);
  return &add_domain(context);
}

int ibv_dealloc_pd(ibv_pd* handle) {
  const Lock lock = lock_fabric();
  auto* domain = static_cast<Pd*>(handle);
  if (!is_live(state->domains, domain, __func__)) return EINVAL;
  if (domain->users != 0) return busy(__func__, "regions, windows or queues");
  Context& context = unwrap(domain->context);
  if (domain->protection != domain) --domain->protection->users;
  if (domain->thread_domain != nullptr) --domain->thread_domain->users;
  --context.users;
  destroy(state->domains, *domain);
  return destroyed(context);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
  const Lock lock = lock_fabric();
  if (const int error = creation_error(unwrap(pd->context))) return null_with(error);
  if (const int error = access_error(access)) return null_with(error);
  if (length == 0) return null_with(EINVAL);
  const auto start = reinterpret_cast<uintptr_t>(address);
  const uintptr_t first_page = start & ~(page_bytes - 1);
  const size_t pinned_bytes = (start + length - first_page + page_bytes - 1) & ~(page_bytes - 1);
  auto region = std::make_unique<Mr>();
  if (!region->pinned.charge(pinned_bytes)) return null_with(ENOMEM);
  // The kernel pins for writing whenever a window could later allow it.
  const bool writable = (access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)) != 0;
  if (!can_pin(first_page, pinned_bytes, writable)) return null_with(EFAULT);
  region->addr = address;
  region->bytes = static_cast<std::byte*>(address);
  return add_region(std::move(region), pd, length, iova, access);
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* address, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, reinterpret_cast<uintptr_t>(address),
                          static_cast<unsigned>(access));
}

ibv_mr*(ibv_reg_mr_iova)(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, address, length, iova, static_cast<unsigned>(access));
}

// Any descriptor that can be mapped, such as a memfd, stands for a dmabuf.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                          int flags) {
  const Lock lock = lock_fabric();
  const auto access = static_cast<unsigned>(flags);
  Context& context = unwrap(pd->context);
  if (!context.adapter->profile.dmabuf) return null_with(EOPNOTSUPP);
  if (const int error = creation_error(context)) return null_with(error);
  if (const int error = access_error(access)) return null_with(error);
  if ((access & IBV_ACCESS_MW_BIND) != 0 || offset % page_bytes != iova % page_bytes) {
    violation("{}: takes no IBV_ACCESS_MW_BIND, and an iova at the offset's place in a page",
              __func__);
    return null_with(EINVAL);
  }
  struct stat file {};
  if (fstat(fd, &file) != 0) return null_with(EBADF);
  const auto file_bytes = static_cast<size_t>(file.st_size);
  if (length == 0 || !covers(0, file_bytes, offset, length)) return null_with(EINVAL);
  void* mapping = mmap(nullptr, file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (mapping == MAP_FAILED) return null_with(EINVAL);
  auto region = std::make_unique<Mr>();
  region->dmabuf_mapping = {static_cast<std::byte*>(mapping), file_bytes};
  region->addr = reinterpret_cast<void*>(offset);
  region->bytes = region->dmabuf_mapping.data() + offset;
  return add_region(std::move(region), pd, length, iova, access);
}

int ibv_dereg_mr(ibv_mr* handle) {
  const Lock lock = lock_fabric();
  auto* region = static_cast<Mr*>(handle);
  if (!is_live(state->regions, region, __func__)) return EINVAL;
  if (region->bound_windows != 0) return busy(__func__, "a bound window");
  const Context& context = unwrap(region->context);
  context.adapter->keys[region->lkey >> 8] = {};
  --unwrap(region->pd).users;
  destroy(state->regions, *region);
  return destroyed(context);
}
