// Small things that every part of the rig uses.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace rig {

using Bytes = std::vector<std::byte>;
using Clock = std::chrono::steady_clock;

// Thrown to end a command as the kernel would, with an errno.
struct Refusal {
  int code;
};

inline void require(bool condition, int code = EINVAL) {
  if (!condition) throw Refusal{code};
}

// A short source is padded with zeros, as the kernel pads the structures of an older library.
template <class T>
T load(std::span<const std::byte> bytes) {
  T value{};
  std::copy_n(bytes.data(), std::min(sizeof value, bytes.size()),
              reinterpret_cast<std::byte*>(&value));
  return value;
}

template <class T>
T load_at(const std::byte* place) {
  return load<T>({place, sizeof(T)});
}

template <class T>
Bytes bytes_of(const T& value) {
  const auto* first = reinterpret_cast<const std::byte*>(&value);
  return {first, first + sizeof value};
}

inline std::byte* memory_at(std::uint64_t address) { return reinterpret_cast<std::byte*>(address); }

// A word that a provider reads or writes while the model runs.
template <class Word>
Word load_shared(const std::byte* place) {
  return __atomic_load_n(reinterpret_cast<const Word*>(place), __ATOMIC_SEQ_CST);
}

template <class Word>
void store_shared(std::byte* place, Word value) {
  __atomic_store_n(reinterpret_cast<Word*>(place), value, __ATOMIC_SEQ_CST);
}

// The rig's own descriptors bypass its hooks, and are no points of thread cancellation.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) ::syscall(SYS_close, fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  long read(void* data, std::size_t size) const { return ::syscall(SYS_read, fd_, data, size); }
  long write(const void* data, std::size_t size) const {
    return ::syscall(SYS_write, fd_, data, size);
  }

 private:
  int fd_;
};

// Takes the result of a call that makes a descriptor, and passes its failure on.
inline Descriptor own(int fd) {
  require(fd >= 0, errno);
  return Descriptor{fd};
}

}  // namespace rig
