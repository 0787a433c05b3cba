#include <ulnet/support/accessible.hpp>

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace ulnet {
namespace {

// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which older C libraries do not name.
enum class Populate : std::uint8_t { read = 22, write = 23 };

// A futex call reads a word, or adds 0 to it, as the CPU would, but gives EFAULT for a signal.
bool kernel_can_touch(std::uintptr_t word, Populate access) {
  std::uint32_t unused = 0;
  const long result = access == Populate::read
                          ? syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0)
                          : syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
                                    FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0));
  return result >= 0 || errno != EFAULT;
}

bool allows_access(std::span<const std::byte> bytes, Populate access) {
  static const auto page_bytes = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  static const bool kernel_knows = madvise(nullptr, 0, static_cast<int>(Populate::read)) == 0;
  if (bytes.empty() || !kernel_knows) return true;
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::uintptr_t first = start & ~(page_bytes - 1), end = start + bytes.size();
  if (syscall(SYS_madvise, first, end - first, static_cast<int>(access)) == 0) return true;
  // It also refuses a mapping of a device, which the CPU can use.
  for (std::uintptr_t page = first; page < end; page += page_bytes) {
    if (!kernel_can_touch(page, access)) return false;
  }
  return true;
}

}  // namespace

bool can_read(std::span<const std::byte> bytes) { return allows_access(bytes, Populate::read); }
bool can_write(std::span<std::byte> bytes) { return allows_access(bytes, Populate::write); }

}  // namespace ulnet
