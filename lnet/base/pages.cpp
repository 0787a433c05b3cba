#include <ulnet/support/pages.hpp>

#include <linux/mempolicy.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include <ulnet/support/format.hpp>

namespace ulnet {
namespace {

void* map_anonymous(std::size_t size_bytes, int flags, int protection = PROT_READ | PROT_WRITE) {
  void* data = ::mmap(nullptr, size_bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return data == MAP_FAILED ? nullptr : data;
}

// Transparent huge pages need an aligned range, so map more and trim both ends.
void* map_transparent_huge(std::size_t size_bytes) {
  constexpr std::size_t huge = Pages::huge_page_bytes;
  auto* wide = static_cast<std::byte*>(map_anonymous(size_bytes + huge, 0));
  if (wide == nullptr) return nullptr;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(wide) % huge;
  if (lead != 0) ::munmap(wide, lead);
  ::munmap(wide + lead + size_bytes, huge - lead);
  ::madvise(wide + lead, size_bytes, MADV_HUGEPAGE);
  return wide + lead;
}

// Only a preference: containers often forbid the call, and the memory works anywhere.
void prefer_numa_node(void* data, std::size_t size_bytes, int numa_node) {
  if (numa_node < 0) return;
  const auto node = static_cast<unsigned>(numa_node);
  std::array<unsigned long, 16> mask{};
  constexpr unsigned bits = sizeof mask[0] * 8;
  if (node >= mask.size() * bits) return;
  mask[node / bits] = 1UL << node % bits;
  ::syscall(SYS_mbind, data, size_bytes, MPOL_PREFERRED, mask.data(), mask.size() * bits, 0);
}

// Pages of the host's reserved pool. A container's limit on them is enforced only when a page is
// first touched, and then with SIGBUS, so they are faulted in by a call that can fail instead.
// Linux before 5.14 lacks that call, and gets transparent huge pages.
void* map_reserved_huge(std::size_t size_bytes, int numa_node) {
  static_assert(Pages::huge_page_bytes == 2 << 20);
  void* data = map_anonymous(size_bytes, MAP_HUGETLB | MAP_HUGE_2MB);
  if (data == nullptr) return nullptr;
  prefer_numa_node(data, size_bytes, numa_node);
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older C libraries do not name.
  if (::madvise(data, size_bytes, populate_write) == 0) return data;
  ::munmap(data, size_bytes);
  return nullptr;
}

}  // namespace

Result<Pages> Pages::map(std::size_t size_bytes, int numa_node) {
  const bool huge = size_bytes % huge_page_bytes == 0;
  void* data = huge ? map_reserved_huge(size_bytes, numa_node) : nullptr;
  if (data == nullptr) {
    data = huge ? map_transparent_huge(size_bytes) : map_anonymous(size_bytes, 0);
    if (data == nullptr) return fail_errno(errno, "cannot map {} bytes", size_bytes);
    prefer_numa_node(data, size_bytes, numa_node);
  }
  ::madvise(data, size_bytes, MADV_DONTFORK);
  return Pages{data, size_bytes};
}

Result<Pages> Pages::reserve(std::size_t size_bytes) {
  void* data = map_anonymous(size_bytes, MAP_NORESERVE, PROT_NONE);
  if (data == nullptr) return fail_errno(errno, "cannot reserve {} bytes of addresses", size_bytes);
  return Pages{data, size_bytes};
}

Pages::~Pages() {
  if (!bytes_.empty()) ::munmap(data(), size());
}

}  // namespace ulnet
