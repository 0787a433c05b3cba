#pragma once

#include <span>
#include <vector>

#include <ulnet/node.hpp>
#include <ulnet/support/pages.hpp>

#include "selftest/wire/workload.hpp"

namespace ulnet::selftest {

// The data of one operation, in fragments with a gap after each, so that no driver can merge them.
class Buffer {
 public:
  static Result<Buffer> make(Node& node, const Workload& workload);
  static Result<std::vector<Buffer>> make(Node& node, const Workload& workload, std::size_t count);
  // The most memory that one takes, its bookkeeping here and in the node included.
  static std::uint64_t footprint_bytes(const Workload& workload);

  std::span<const Fragment> fragments() const { return fragments_; }
  std::size_t size() const { return size_; }

  void write(std::span<const std::byte> data) const;
  // The data in one piece: where it lies, or gathered into `scratch`.
  std::span<const std::byte> read(std::vector<std::byte>& scratch) const;
  // Whether nothing has been written past the end of a fragment.
  bool gaps_intact() const;

 private:
  Pages pages_;
  RegisteredMemory registration_;  // Given up before the pages.
  std::vector<Fragment> fragments_;
  std::size_t size_ = 0;
};

}  // namespace ulnet::selftest
