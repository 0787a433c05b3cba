// The C library's functions that can fail for want of something, each with an error that its manual
// lists. The wrappers take their names only in the symbol table, so no declaration can clash.
#include <dlfcn.h>

#include <cerrno>
#include <cstdlib>

#include "tests/failures/injector.hpp"

namespace ulnet::failures {

// Each of these functions takes at most six integers or pointers, and 64-bit Linux passes those in
// the same registers whatever their type.
using Word = long;
using Function = Word (*)(Word, Word, Word, Word, Word, Word);
#define WRAPPER(name)                                                                     \
  [[gnu::visibility("default")]] Word wrap_##name(Word a, Word b, Word c, Word d, Word e, \
                                                  Word f) __asm__(#name);                 \
  Word wrap_##name(Word a, Word b, Word c, Word d, Word e, Word f)
#define REAL(name) static const auto real = reinterpret_cast<Function>(::dlsym(RTLD_NEXT, #name))

#define FAILS_WITH(name, error, result)                                        \
  WRAPPER(name) {                                                              \
    REAL(name);                                                                \
    if (!should_fail(Kind::system_call, #name)) return real(a, b, c, d, e, f); \
    errno = error;                                                             \
    return result;                                                             \
  }

FAILS_WITH(accept4, EMFILE, -1)
FAILS_WITH(bind, ENOMEM, -1)
FAILS_WITH(chmod, EIO, -1)
FAILS_WITH(chown, EIO, -1)
FAILS_WITH(connect, ENOBUFS, -1)
FAILS_WITH(epoll_create, EMFILE, -1)
FAILS_WITH(epoll_create1, EMFILE, -1)
FAILS_WITH(eventfd, EMFILE, -1)
FAILS_WITH(fopen64, EMFILE, 0)
FAILS_WITH(getifaddrs, ENOMEM, -1)
FAILS_WITH(getsockname, ENOBUFS, -1)
FAILS_WITH(getsockopt, ENOBUFS, -1)
FAILS_WITH(io_uring_queue_init_params, ENOMEM, -ENOMEM)
FAILS_WITH(ioctl, ENOMEM, -1)
FAILS_WITH(listen, EADDRINUSE, -1)
FAILS_WITH(madvise, EAGAIN, -1)
FAILS_WITH(pthread_setaffinity_np, EINVAL, EINVAL)
FAILS_WITH(recv, ENOMEM, -1)
FAILS_WITH(rename, ENOSPC, -1)
FAILS_WITH(send, ENOBUFS, -1)
FAILS_WITH(setsockopt, ENOBUFS, -1)
FAILS_WITH(socket, EMFILE, -1)
FAILS_WITH(timerfd_create, EMFILE, -1)

// Only adding takes memory.
WRAPPER(epoll_ctl) {
  REAL(epoll_ctl);
  constexpr int add = 1;
  if (static_cast<int>(b) != add || !should_fail(Kind::system_call, "epoll_ctl")) {
    return real(a, b, c, d, e, f);
  }
  errno = ENOSPC;
  return -1;
}

WRAPPER(mmap) {
  REAL(mmap);
  if (should_fail(Kind::system_call, "mmap")) {
    errno = ENOMEM;
    return -1;
  }
  const Word start = real(a, b, c, d, e, f);
  if (start != -1) count_mapping(b);
  return start;
}

WRAPPER(munmap) {
  REAL(munmap);
  count_mapping(-b);
  return real(a, b, c, d, e, f);
}

namespace {

struct ThreadStart {
  Word routine, argument;
  unsigned number;
};

Word run_thread(ThreadStart* given) {
  const ThreadStart start = *given;
  std::free(given);
  adopt_thread_number(start.number);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<Word (*)(Word)>(start.routine)(start.argument);
}

}  // namespace

WRAPPER(pthread_create) {
  REAL(pthread_create);
  if (should_fail(Kind::system_call, "pthread_create")) return EAGAIN;
  auto* start = static_cast<ThreadStart*>(std::malloc(sizeof(ThreadStart)));
  *start = {c, d, number_new_thread()};
  return real(a, b, reinterpret_cast<Word>(&run_thread), reinterpret_cast<Word>(start), e, f);
}

}  // namespace ulnet::failures
