#pragma once

#include <algorithm>
#include <functional>

#include <ulnet/support/accessible.hpp>

namespace ulnet::tcp {

// OpenSSL touches a message's memory with the CPU, where a bad address would end the process. A
// guard serves one transfer, and checks that memory a little ahead of its use.
class MemoryGuard {
 public:
  explicit MemoryGuard(std::span<const std::byte> trusted, std::span<const std::byte> checked = {})
      : trusted_(trusted), checked_(checked) {}

  // Each is about the first `size_bytes` of `bytes`, whose rest will probably be used next.
  bool may_read(std::span<const std::byte> bytes, std::size_t size_bytes) {
    return allows(bytes, size_bytes, can_read);
  }
  bool may_write(std::span<std::byte> bytes, std::size_t size_bytes) {
    return allows(bytes, size_bytes, can_write);
  }

 private:
  static constexpr std::size_t step_bytes = 128 << 10;

  static bool covers(std::span<const std::byte> whole, std::span<const std::byte> part) {
    const std::less_equal<> not_after;
    return not_after(whole.data(), part.data()) &&
           not_after(part.data() + part.size(), whole.data() + whole.size());
  }

  template <class Span>
  bool allows(Span bytes, std::size_t size_bytes, bool (*check)(Span)) {
    const Span wanted = bytes.first(size_bytes);
    if (covers(trusted_, wanted) || covers(checked_, wanted)) return true;
    const Span step = bytes.first(std::min(bytes.size(), std::max(size_bytes, step_bytes)));
    if (!check(step)) return false;
    checked_ = step;
    return true;
  }

  std::span<const std::byte> trusted_, checked_;
};

}  // namespace ulnet::tcp
