// Reserved huge pages under a container's limit. The test stands in for the kernel's pool.
#include <linux/mman.h>
#include <sys/mman.h>

#include <catch2/catch.hpp>

#include <ulnet/support/pages.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace {

int huge_flags_seen = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" void* __real_mmap(void* address, std::size_t size, int protection, int flags, int fd,
                             off_t offset);

// Like huge pages beyond the limit, the pages of an empty file can be mapped, and raise SIGBUS.
extern "C" void* __wrap_mmap(void* address, std::size_t size, int protection, int flags, int fd,
                             off_t offset) {
  if ((flags & MAP_HUGETLB) == 0) return __real_mmap(address, size, protection, flags, fd, offset);
  huge_flags_seen = flags;
  const ulnet::UniqueFd empty{::memfd_create("empty", 0)};
  return __real_mmap(address, size, protection, MAP_PRIVATE, empty.get(), 0);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

TEST_CASE("huge pages are asked for by size, and passed over if they cannot be touched") {
  const auto pages = ulnet::Pages::map(2 * ulnet::Pages::huge_page_bytes);
  REQUIRE(pages);
  CHECK((huge_flags_seen >> MAP_HUGE_SHIFT & MAP_HUGE_MASK) == 21);
  CHECK(pages->bytes().front() == std::byte{0});
  CHECK(pages->bytes().back() == std::byte{0});
}
