// Fills and verifies the data of checked operations.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "selftest/load/buffer.hpp"

namespace ulnet::selftest {

// Each verify returns what is wrong, or nothing. A checker allocates only to grow its scratch.
class Checker {
 public:
  // Of put and get: every word depends on the seed and on its place, so data that is stale or
  // shifted fails as a flipped bit does.
  void fill(const Buffer& buffer, std::uint64_t seed);
  // Makes every byte wrong.
  void spoil(const Buffer& buffer, std::uint64_t seed);
  std::string verify(const Buffer& buffer, std::uint64_t seed);

  // Of brw: the one word that lst repeats.
  void fill_lst(const Buffer& buffer);
  std::string verify_lst(const Buffer& buffer, DataCheck check, bool big_endian);
  void spoil_lst(const Buffer& buffer);
  static void fill_lst(std::span<std::byte> data);
  static void spoil_lst(std::span<std::byte> data);
  std::string verify_lst(std::span<const std::byte> data, DataCheck check, bool big_endian);

 private:
  std::vector<std::byte> expected_;
  std::vector<std::byte> gathered_;
};

}  // namespace ulnet::selftest
