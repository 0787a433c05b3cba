// The structures of Lustre's RPC protocol that several messages share, as they are on the wire.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/support/bytes.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::lustre {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

inline constexpr std::size_t page_bytes = 4096;
// Stripes and components are multiples of this, which is also the largest page of a server.
inline constexpr std::size_t stripe_unit_bytes = 64 << 10;
// The most that one PUT of bulk carries. Only a read from an OST can have several such pieces.
inline constexpr std::size_t max_bulk_bytes = 1 << 20;
inline constexpr std::size_t max_read_bytes = 4 * max_bulk_bytes;
inline constexpr std::size_t max_name_bytes = 255;
inline constexpr std::size_t max_path_bytes = 4096;

// Names a file, or an object on an OST.
struct Fid {
  std::uint64_t sequence = 0;
  std::uint64_t id = 0;  // The object's number, with the version in the upper half.

  explicit operator bool() const { return sequence != 0 || id != 0; }
  friend auto operator<=>(const Fid&, const Fid&) = default;
};

inline std::string to_string(const Fid& fid) {
  return fmt::format("[{:#x}:{:#x}:{:#x}]", fid.sequence, fid.id & UINT32_MAX, fid.id >> 32);
}

struct RawFid {
  le64 sequence, id;

  static RawFid of(const Fid& fid) { return {fid.sequence, fid.id}; }
  Fid get() const { return {sequence, id}; }
};

struct RawMdtBody {
  RawFid fid, second_fid;
  le64 open_handle, valid, size, mtime, atime, ctime, blocks, unused1[2];
  le32 fsuid, fsgid, capability, mode, uid, gid, flags, rdev, nlink, unused2;
  le32 extra_group, ea_bytes, acl_bytes, unused3[15];
};
static_assert(sizeof(RawMdtBody) == 216 && offsetof(RawMdtBody, extra_group) == 144);

// The bits of RawMdtBody::valid and RawObdo::valid.
namespace valid {
inline constexpr std::uint64_t id = 0x1, size = 0x10, type = 0x100, mode = 0x80, uid = 0x200,
                               gid = 0x400, flags = 0x800, layout = 0x20000, link = 0x40000,
                               checksum = 0x100000, group = 0x1000000, remote = 0x100000000,
                               striping = 0x400000000, xattr = 0x1000000000,
                               xattr_names = 0x2000000000, acl = 0x8000000000,
                               summed_statfs = 0x10000000000, lazy_size = 0x400000000000000;
}

// Describes an object on an OST.
struct RawObdo {
  le64 valid;
  RawFid object;
  le64 unused1, size, mtime, atime, ctime, blocks, unused2[3];
  le32 flags, checksum, unused3[26];
};
static_assert(sizeof(RawObdo) == 208 && offsetof(RawObdo, flags) == 96);

inline constexpr std::uint32_t obdo_adler = 0x2000, obdo_crc32c = 0x4000, obdo_t10_ip = 0x6000;

// A lock request. A lock reply has 8 more bytes.
struct RawLock {
  le32 flags, count, type, unused1;
  le64 resource[4];
  le32 mode, granted_mode;
  le64 policy[4], handle, disposition;
};
static_assert(sizeof(RawLock) == 104 && offsetof(RawLock, handle) == 88);

struct RawConnectData {
  le64 flags;
  le32 version, unused1[2], read_bytes;
  le64 known_lock_bits;
  le32 unused2[5], checksum_types, unused3[6];
  le64 flags2, unused4[13];
};
static_assert(sizeof(RawConnectData) == 192 && offsetof(RawConnectData, flags2) == 80);

// Names a log, and a place in it.
struct RawLogBody {
  std::byte id[20];
  le32 context, flags, index, saved_index, length;
  le64 offset;
};
static_assert(sizeof(RawLogBody) == 48);

inline constexpr std::size_t log_block_bytes = 8192;

// Nothing, if the bytes end before the value does.
template <class T>
std::optional<T> load_within(ByteView bytes, std::size_t offset = 0) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) return std::nullopt;
  return load<T>(bytes, offset);
}

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::string_view text_before_nul(ByteView bytes) {
  return as_text(bytes).substr(0, as_text(bytes).find('\0'));
}

inline Error malformed(std::string_view what) {
  return fail(Errc::protocol_error, "the server sent a malformed {}", what);
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

constexpr std::size_t pieces_in(std::uint64_t bulk_bytes) {
  return round_up(bulk_bytes, max_bulk_bytes) / max_bulk_bytes;
}

}  // namespace ulnet::lustre
