#include "lnd_rdma/data/guarded_copy.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace ulnet::rdma {
namespace {

enum class Copied : std::uint8_t { all, bad_memory, not_tried };

// The application's memory is the call's local side, which may be any mapping; the remote side
// must be ordinary pages.
Copied copy_by_kernel(decltype(::process_vm_readv)& call, lnd::Payload memory, iovec bounce) {
  std::array<iovec, 256> pieces;
  while (!memory.empty()) {
    std::size_t count = 0, size = 0;
    for (const auto piece : memory) {
      pieces[count] = {piece.data(), piece.size()};
      size += piece.size();
      if (++count == pieces.size()) break;
    }
    bounce.iov_len = size;
    const ssize_t moved = call(::getpid(), pieces.data(), count, &bounce, 1, 0);
    if (moved < 0 && errno != EFAULT) return Copied::not_tried;  // A sandbox may forbid the call.
    if (moved != static_cast<ssize_t>(size)) return Copied::bad_memory;
    bounce.iov_base = static_cast<std::byte*>(bounce.iov_base) + size;
    memory = memory.from(size);
  }
  return Copied::all;
}

Errc result_of(Copied copied) {
  return copied == Copied::bad_memory ? errc_from_errno(EFAULT) : Errc::ok;
}

}  // namespace

Errc guarded_copy(const lnd::Payload& from, std::byte* to) {
  const Copied copied = copy_by_kernel(::process_vm_writev, from, {to, 0});
  if (copied == Copied::not_tried) from.copy_to(to);
  return result_of(copied);
}

Errc guarded_copy(const std::byte* from, const lnd::Payload& to) {
  const Copied copied = copy_by_kernel(::process_vm_readv, to, {const_cast<std::byte*>(from), 0});
  if (copied == Copied::not_tried) to.copy_from(from);
  return result_of(copied);
}

}  // namespace ulnet::rdma
