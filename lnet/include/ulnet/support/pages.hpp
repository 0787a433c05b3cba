#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include <ulnet/result.hpp>

namespace ulnet {

#pragma GCC visibility push(default)

// An anonymous mapping that is fit for a device to use. A forked child does not inherit it.
class Pages {
 public:
  static constexpr std::size_t huge_page_bytes = 2 << 20;

  // Zeroed. A multiple of huge_page_bytes gets huge pages where the system has any. A
  // `numa_node` of -1 leaves the place to the system.
  static Result<Pages> map(std::size_t size_bytes, int numa_node = -1);
  // Addresses only: any access faults.
  static Result<Pages> reserve(std::size_t size_bytes);

  Pages() = default;
  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Pages();

  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  Pages(void* data, std::size_t size) : bytes_(static_cast<std::byte*>(data), size) {}
  std::span<std::byte> bytes_;
};

#pragma GCC visibility pop

}  // namespace ulnet
