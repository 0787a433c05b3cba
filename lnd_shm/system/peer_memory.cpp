#include "lnd_shm/system/peer_memory.hpp"

#include <sys/random.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

namespace ulnet::shm {

// The PID is 0 for a process outside our PID namespace.
PeerMemory::PeerMemory(const ucred& peer, bool wanted)
    : is_trusted_(wanted && peer.uid == ::geteuid()), pid_(is_trusted_ ? peer.pid : 0) {}

bool PeerMemory::draw_witnesses() {
  if (::getrandom(witnesses_.data(), sizeof witnesses_, 0) != sizeof witnesses_) return false;
  witnesses_left_ = witnesses_.size();
  return true;
}

PeerMemory::Read PeerMemory::read(Direction& from, unsigned slot, std::size_t piece_count,
                                  std::uint64_t witness_address, const lnd::Payload& sink) {
  if (witnesses_left_ == 0 && !draw_witnesses()) return Read::failed;
  const std::uint64_t witness = witnesses_[--witnesses_left_];
  from.witness.store(witness, std::memory_order_relaxed);

  std::uint64_t seen = ~witness;
  std::array<iovec, 1 + max_fragments> local, remote;
  local[0] = {&seen, sizeof seen};
  remote[0] = {reinterpret_cast<void*>(witness_address), sizeof seen};
  std::size_t local_count = 1;
  for (const auto piece : sink) {
    if (local_count == local.size()) return Read::failed;
    local[local_count++] = {piece.data(), piece.size()};
  }
  for (std::size_t i = 0; i < piece_count; ++i) {
    const RawPiece piece = from.pieces[slot][i];
    remote[1 + i] = {reinterpret_cast<void*>(piece.address.get(false)), piece.size_bytes};
  }

  const auto size =
      ::process_vm_readv(pid_, local.data(), local_count, remote.data(), 1 + piece_count, 0);
  const std::size_t placed = size > std::ptrdiff_t{sizeof seen} ? size - sizeof seen : 0;
  if (seen == witness && placed == sink.size()) return Read::done;
  fill_with_zeros(sink.slice(0, placed));
  if (seen == witness || (size < 0 && errno == ENOMEM)) return Read::failed;
  pid_ = 0;
  return Read::refused;
}

int one_copy_obstacle() {
  std::byte source{}, sink{};
  const iovec from{&source, 1}, to{&sink, 1};
  return ::process_vm_readv(::getpid(), &to, 1, &from, 1, 0) == 1 ? 0 : errno;
}

void fill_with_zeros(const lnd::Payload& payload) {
  for (const auto piece : payload) std::memset(piece.data(), 0, piece.size());
}

}  // namespace ulnet::shm
