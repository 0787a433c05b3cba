// LNet's addresses: nets, NIDs and process ids, with their text forms.
#pragma once

#include <array>
#include <bit>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <ulnet/result.hpp>

namespace ulnet {

#pragma GCC visibility push(default)

// Any other value is valid too: a node stores, prints and routes types that it has no driver for.
enum class NetType : std::uint8_t {
  tcp = 2,
  o2ib = 5,
  lo = 9,
  gni = 13,
  gip = 14,
  ptlf = 15,
  kfi = 16,
  efa = 18,
  bxi3f = 19,
  // Kernel Lustre has none of the next three types.
  ext = 240,  // For a driver of your own.
  shm = 241,  // Shared memory.
  ofi = 242,  // libfabric.
  any = 0xff,
};

struct Net {
  NetType type = NetType::any;
  std::uint16_t number = 0;

  // "tcp", "o2ib3".
  static Result<Net> parse(std::string_view text);

  friend auto operator<=>(const Net&, const Net&) = default;
};

// Names one network interface. The default value is the wildcard.
class Nid {
 public:
  // The 20-byte form of the wire. NIDs are ordered by it.
  using Bytes = std::array<std::uint8_t, 20>;

  Nid() { bytes_.fill(0xff); }
  // An address of a.b.c.d is a << 24 | b << 16 | c << 8 | d.
  Nid(Net net, std::uint32_t address)
      : Nid{from_nid4(std::uint64_t{static_cast<std::uint8_t>(net.type)} << 48 |
                      std::uint64_t{net.number} << 32 | address)} {}

  // "192.0.2.1@tcp", "fd00::1@tcp1", "17@gni", "0@lo", "*". Without a net, it is tcp.
  static Result<Nid> parse(std::string_view text);
  // From an address of 4 to 16 bytes in network order.
  static Result<Nid> from_address(Net net, std::span<const std::uint8_t> address);
  // Fails if the address is longer than 16 bytes. Bytes past its end are ignored.
  static Result<Nid> from_bytes(const Bytes& bytes);

  static Nid from_nid4(std::uint64_t nid4) {
    Nid nid;
    if ((nid4 >> 48 & 0xff) == 0xff) return nid;
    const std::uint64_t head = swap_big_endian(nid4 & ~std::uint64_t{0} >> 8);
    std::memcpy(nid.bytes_.data(), &head, sizeof head);
    std::memset(nid.bytes_.data() + sizeof head, 0, nid.bytes_.size() - sizeof head);
    return nid;
  }
  static Nid loopback() { return Nid{Net{NetType::lo, 0}, 0}; }

  bool is_any() const { return bytes_[1] == 0xff; }
  // Whether the address is longer than 4 bytes, so that there is no nid4 form.
  bool is_large() const { return bytes_[0] != 0 && !is_any(); }
  Net net() const {
    return {static_cast<NetType>(bytes_[1]),
            static_cast<std::uint16_t>(bytes_[2] << 8 | bytes_[3])};
  }
  // In network order.
  std::span<const std::uint8_t> address() const {
    return {bytes_.data() + 4, is_any() ? 0 : std::size_t{4} + bytes_[0]};
  }
  // Only for a NID that is not large.
  std::uint64_t nid4() const {
    std::uint64_t head = 0;
    std::memcpy(&head, bytes_.data(), sizeof head);
    return swap_big_endian(head);
  }
  const Bytes& bytes() const { return bytes_; }

  std::size_t hash() const {
    std::uint64_t tail = 0;
    std::memcpy(&tail, bytes_.data() + 12, sizeof tail);
    const std::uint64_t mixed = (nid4() ^ swap_big_endian(tail)) * 0x9e3779b97f4a7c15U;
    return mixed ^ mixed >> 32;
  }

  friend bool operator==(const Nid& a, const Nid& b) {
    return std::memcmp(a.bytes_.data(), b.bytes_.data(), a.bytes_.size()) == 0;
  }
  friend std::strong_ordering operator<=>(const Nid& a, const Nid& b) {
    return std::memcmp(a.bytes_.data(), b.bytes_.data(), a.bytes_.size()) <=> 0;
  }

 private:
  static std::uint64_t swap_big_endian(std::uint64_t value) {
    return std::endian::native == std::endian::big ? value : __builtin_bswap64(value);
  }

  alignas(4) Bytes bytes_;
};

inline constexpr std::uint32_t lustre_pid = 12345;  // Every full node, kernel or not.
inline constexpr std::uint32_t user_pid_flag = 0x80000000;
inline constexpr std::uint32_t any_pid = 0xffffffff;

struct ProcessId {
  Nid nid;
  std::uint32_t pid = lustre_pid;

  // "12345-192.0.2.1@tcp", "U4000-192.0.2.1@tcp", or a bare NID for PID 12345.
  static Result<ProcessId> parse(std::string_view text);
  static ProcessId any() { return {Nid{}, any_pid}; }

  std::size_t hash() const { return nid.hash() + pid; }

  friend bool operator==(const ProcessId&, const ProcessId&) = default;
  friend std::strong_ordering operator<=>(const ProcessId&, const ProcessId&) = default;
};

std::string to_string(Net net);
std::string to_string(const Nid& nid);
std::string to_string(const ProcessId& id);

#pragma GCC visibility pop

}  // namespace ulnet

template <>
struct std::hash<ulnet::Nid> {
  std::size_t operator()(const ulnet::Nid& nid) const noexcept { return nid.hash(); }
};

template <>
struct std::hash<ulnet::ProcessId> {
  std::size_t operator()(const ulnet::ProcessId& id) const noexcept { return id.hash(); }
};
