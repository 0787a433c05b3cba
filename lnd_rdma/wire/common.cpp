#include "lnd_rdma/wire/common.hpp"

#include <bit>

namespace ulnet::rdma {
namespace {

constexpr std::uint32_t extension_tag = 0x584e4c55;  // "ULNX"

struct RawExtension {
  le32 tag;
  std::uint8_t version, size_bytes;
  le16 zero;
  le32 features, reserved;
};
static_assert(sizeof(RawExtension) == extension_block_bytes);

struct RawDcAddress {
  le64 key;
  le32 target, name;
};
static_assert(sizeof(RawDcAddress) == dc_address_bytes);

}  // namespace

std::uint32_t checksum_of(Bytes frame, bool signed_bytes) {
  constexpr std::size_t field = offsetof(RawCommon, checksum);
  std::uint32_t sum = 0;
  for (std::size_t i = 0; i < frame.size(); ++i) {
    const bool in_field = i >= field && i < field + sizeof(le32);
    const auto byte = in_field ? 0U : std::to_integer<std::uint32_t>(frame[i]);
    sum = std::rotl(sum, 1) + (signed_bytes && byte >= 0x80 ? byte - 0x100 : byte);
  }
  return sum == 0 ? 1 : sum;
}

std::uint32_t encode_extension(std::span<std::byte> out, Features features,
                               const std::optional<DcAddress>& address) {
  const std::uint8_t size = extension_block_bytes + (address ? dc_address_bytes : 0);
  store(out, RawExtension{extension_tag, 1, size, 0, features, 0});
  if (address) {
    store(out, RawDcAddress{address->key, address->target, address->name}, extension_block_bytes);
  }
  return size;
}

std::optional<Features> decode_extension(Bytes rest) {
  if (rest.size() < sizeof(RawExtension)) return std::nullopt;
  const auto raw = load<RawExtension>(rest);
  if (raw.tag != extension_tag || raw.size_bytes < sizeof raw || raw.size_bytes > rest.size()) {
    return std::nullopt;
  }
  return raw.features.get(false);
}

std::optional<DcAddress> decode_dc_address(Bytes rest) {
  if ((decode_extension(rest).value_or(0) & feature_dc) == 0 ||
      load<RawExtension>(rest).size_bytes < extension_block_bytes + dc_address_bytes) {
    return std::nullopt;
  }
  const auto raw = load<RawDcAddress>(rest, extension_block_bytes);
  const DcAddress address{raw.key, raw.target, raw.name};
  if (address.target >= first_dc_name || address.name < first_dc_name) return std::nullopt;
  return address;
}

}  // namespace ulnet::rdma
