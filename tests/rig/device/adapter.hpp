// A card with one port. Its addresses follow from its place in with-rig's list, so that every
// process knows them without asking.
#pragma once

#include <array>

#include "tests/rig/device/vendor.hpp"

namespace rig {

struct Adapter {
  static constexpr std::uint32_t first_network = 0xc612'0000;  // 198.18/16 is kept for benchmarks.
  static constexpr unsigned max_count = 31;                    // The slots of one PCI bus.

  std::string name() const { return model->device_prefix + std::to_string(index); }
  std::uint64_t guid() const { return 0x0200'0000'0000'0001 + (replacements << 16) + index; }
  std::uint16_t lid() const { return model->ethernet ? 0 : index + 1; }
  // In host order.
  std::uint32_t address(unsigned host = 1) const { return first_network + (index << 8) + host; }
  bool has_address(std::uint32_t wanted) const {
    return wanted >= address(1) && wanted <= address(254);
  }
  // A link-local one on InfiniBand, and the first IPv4 address on RoCE.
  std::array<std::uint8_t, 16> gid() const {
    const std::uint64_t halves[] = {
        htobe64(model->ethernet ? 0 : 0xfe80'0000'0000'0000),
        htobe64(model->ethernet ? 0xffff'0000'0000 + address() : 0x0200'0000'0000'0001 + index)};
    return load<std::array<std::uint8_t, 16>>(bytes_of(halves));
  }
  bool has_link() const { return present && port_up; }

  unsigned index;
  const Model* model;
  unsigned replacements = 0;
  bool present = true;
  bool port_up = true;
  bool paused = false;
  bool recording = false;
  Counters counters{};
  std::vector<WorkRequest> recorded{};
};

}  // namespace rig
