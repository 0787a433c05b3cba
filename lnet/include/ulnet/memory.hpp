// Memory that messages are made of. Any memory can be sent; registered memory goes out by
// reference.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace ulnet {

namespace core {
class Memory;
}

#pragma GCC visibility push(default)

inline constexpr std::size_t max_message_bytes = 1 << 20;
inline constexpr std::size_t max_fragments = 256;

// Any address, any length. The library only reads the source of a PUT or REPLY.
struct Fragment {
  void* data = nullptr;
  std::size_t size = 0;
};

// Memory that every interface of a node has registered: from the node's pool, or the
// application's own. Destroying this object gives it up. Do that only once each operation and
// buffer that uses it is released (Node::stop() releases all). It may outlive the node.
// Any thread.
class RegisteredMemory {
 public:
  RegisteredMemory() = default;
  RegisteredMemory(RegisteredMemory&& other) noexcept { swap(other); }
  RegisteredMemory& operator=(RegisteredMemory&& other) noexcept {
    RegisteredMemory{std::move(other)}.swap(*this);
    return *this;
  }
  ~RegisteredMemory();

  // For dmabuf memory these are addresses to make fragments from; the CPU cannot use them.
  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }
  std::span<std::byte> bytes() const { return bytes_; }
  Fragment fragment() const { return {data(), size()}; }
  Fragment fragment(std::size_t offset, std::size_t size) const { return {data() + offset, size}; }

 private:
  friend class core::Memory;
  RegisteredMemory(core::Memory& owner, std::span<std::byte> bytes)
      : owner_(&owner), bytes_(bytes) {}
  void swap(RegisteredMemory& other) noexcept {
    std::swap(owner_, other.owner_);
    std::swap(bytes_, other.bytes_);
  }

  core::Memory* owner_ = nullptr;
  std::span<std::byte> bytes_;
};

#pragma GCC visibility pop

}  // namespace ulnet
