#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace ulnet::rdma::test {

using Buffer = std::vector<std::byte>;

// Spaces are ignored.
inline Buffer from_hex(std::string_view text) {
  Buffer bytes;
  for (std::size_t at = 0; (at = text.find_first_not_of(' ', at)) != text.npos; at += 2) {
    bytes.push_back(
        static_cast<std::byte>(std::stoi(std::string{text.substr(at, 2)}, nullptr, 16)));
  }
  return bytes;
}

}  // namespace ulnet::rdma::test
