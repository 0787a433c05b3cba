#include "lustre_client/wire/replies.hpp"

#include <algorithm>

#include "lustre_client/wire/checksum.hpp"

namespace ulnet::lustre {
namespace {

struct RawLockValue {
  le64 size, mtime, atime, ctime, blocks;
};

struct RawStatfs {
  le64 type, blocks, free_blocks, available_blocks, files, free_files, unused1[5];
  le32 block_bytes, unused2[3], state;
};
static_assert(offsetof(RawStatfs, block_bytes) == 88 && offsetof(RawStatfs, state) == 104);

template <class Raw>
Extent extent_of(const Raw& raw) {
  const auto time = [](std::uint64_t seconds) { return static_cast<std::int64_t>(seconds); };
  return {raw.size, raw.blocks, time(raw.atime), time(raw.mtime), time(raw.ctime)};
}

std::optional<ByteView> leading_bytes(ByteView buffer, std::size_t size) {
  if (size > buffer.size()) return std::nullopt;
  return buffer.first(size);
}

// Servers take a request with a FID outside these bounds for a fault of the client.
bool is_file_fid(const Fid& fid) { return fid.sequence != 0 && fid.id != 0; }

}  // namespace

void Extent::merge(const Extent& part) {
  blocks += part.blocks;
  atime = std::max(atime, part.atime);
  mtime = std::max(mtime, part.mtime);
  ctime = std::max(ctime, part.ctime);
}

std::uint64_t inode_number(const Fid& fid) {
  // In a filesystem from Lustre 1.x, the sequence is the number that the MDT's disk gave.
  if (fid.sequence >= 12 && fid.sequence <= UINT32_MAX) return fid.sequence;
  const std::uint64_t id = fid.id & UINT32_MAX;
  const std::uint64_t number = (fid.sequence << 24) + (fid.sequence >> 24 & 0xffffff0000) + id;
  return number != 0 ? number : id;
}

Result<Fid> decode_root(const Message& reply) {
  const auto body = load_within<RawMdtBody>(reply.buffer(1));
  if (!body || !is_file_fid(body->fid.get())) return malformed("root");
  return body->fid.get();
}

Result<Inode> decode_inode(const Message& reply) {
  constexpr std::uint64_t needed = valid::type | valid::mode | valid::uid | valid::gid;
  constexpr std::uint32_t encryption_flags = 0x800000 | 0x800;
  const auto body = load_within<RawMdtBody>(reply.buffer(1));
  if (!body) return malformed("inode");
  const auto has = [&](std::uint64_t bits) { return (body->valid & bits) == bits; };

  Inode inode;
  inode.fid = body->fid.get();
  if (!has(valid::id) || !is_file_fid(inode.fid)) return malformed("FID");
  inode.is_remote = has(valid::remote);
  if (inode.is_remote) return inode;
  if (!has(needed)) return malformed("inode, without its mode or owner");
  inode.mode = body->mode;
  inode.uid = body->uid;
  inode.gid = body->gid;
  inode.nlink = body->nlink;
  inode.rdev = body->rdev;
  inode.is_encrypted = has(valid::flags) && (body->flags & encryption_flags) != 0;
  inode.extent = extent_of(*body);
  // In a getattr, an MDT does not vouch for the size of a file without a layout. It is exact,
  // though.
  const bool lacks_layout = reply.opcode == Opcode::getattr && inode.is_regular() &&
                            body->ea_bytes == 0 && !has(valid::layout) && !has(valid::lazy_size);
  inode.has_size = has(valid::size) || lacks_layout;
  // What is there otherwise is a hint, and may be wrong.
  if (!inode.has_size) inode.extent.size = inode.extent.blocks = 0;
  if (inode.extent.size > INT64_MAX) return malformed("size");

  if (inode.is_regular() ? has(valid::layout) : inode.is_directory() && has(valid::striping)) {
    const auto layout = leading_bytes(reply.buffer(2), body->ea_bytes);
    if (!layout || layout->empty()) return malformed("layout");
    inode.layout.assign(layout->begin(), layout->end());
  }
  if (inode.is_regular() && inode.layout.empty() && !inode.has_size) {
    return malformed("inode, with neither a layout nor a size");
  }
  if (has(valid::acl) && body->acl_bytes != 0) {
    const auto acl = leading_bytes(reply.buffer(3), body->acl_bytes);
    if (!acl || !decode_acl(*acl)) return malformed("ACL");
    inode.acl.assign(acl->begin(), acl->end());
  }
  return inode;
}

Result<std::vector<AclEntry>> decode_acl(ByteView bytes) {
  struct RawEntry {
    le16 tag, permissions;
    le32 id;
  };
  constexpr std::uint32_t version = 2;
  if (bytes.size() % sizeof(RawEntry) != 4 || load<le32>(bytes) != version) return malformed("ACL");
  std::vector<AclEntry> entries;
  for (std::size_t at = 4; at < bytes.size(); at += sizeof(RawEntry)) {
    const auto entry = load<RawEntry>(bytes, at);
    const std::uint16_t tag = entry.tag;
    if (!std::has_single_bit(tag) || AclEntry::Tag{tag} > AclEntry::Tag::other) {
      return malformed("ACL");
    }
    entries.push_back({AclEntry::Tag{tag}, entry.permissions, entry.id});
  }
  return entries;
}

Result<std::string> decode_link(const Message& reply) {
  const auto body = load_within<RawMdtBody>(reply.buffer(1));
  if (!body || (body->valid & valid::link) == 0) return malformed("symbolic link");
  const std::string_view text = text_before_nul(reply.buffer(2));
  if (text.empty() || text.size() >= max_path_bytes || text.size() + 1 != body->ea_bytes) {
    return malformed("symbolic link");
  }
  return std::string{text};
}

Result<std::string> decode_xattr(const Message& reply) {
  const auto body = load_within<RawMdtBody>(reply.buffer(1));
  const auto value = body ? leading_bytes(reply.buffer(2), body->ea_bytes) : std::nullopt;
  if (!value) return malformed("extended attribute");
  return std::string{as_text(*value)};
}

Result<SequenceRange> decode_location(const Message& reply, std::uint64_t sequence) {
  struct RawRange {
    le64 start, end;
    le32 index, flags;
  };
  const auto range = load_within<RawRange>(reply.buffer(1));
  if (!range || sequence < range->start || sequence >= range->end || range->flags != 0) {
    return malformed("range of sequences");
  }
  return SequenceRange{range->start, range->end, range->index};
}

Result<Usage> decode_usage(const Message& reply) {
  constexpr std::uint32_t sum_state = 0x100;
  const auto raw = load_within<RawStatfs>(reply.buffer(1));
  if (!raw) return malformed("statfs");
  const std::uint64_t unit = raw->block_bytes;
  return Usage{raw->blocks * unit, raw->free_blocks * unit, raw->available_blocks * unit,
               raw->files,         raw->free_files,         (raw->state & sum_state) != 0};
}

std::optional<std::uint64_t> granted_lock(const Message& reply) {
  const auto lock = load_within<RawLock>(reply.buffer(1));
  if (reply.opcode != Opcode::enqueue || reply.status != 0 || !lock) return std::nullopt;
  return lock->handle.get(false);
}

Result<std::uint64_t> decode_open(const Message& reply) {
  constexpr std::uint64_t opened = 0x20;
  const auto lock = load_within<RawLock>(reply.buffer(1));
  const auto result = load_within<le32>(reply.buffer(1), sizeof(RawLock));
  if (!lock || !result) return malformed("answer to an open");
  if (*result != 0) return errc_from_status(static_cast<std::int32_t>(*result));
  const auto body = load_within<RawMdtBody>(reply.buffer(2));
  if (!body || (lock->disposition & opened) == 0) return malformed("answer to an open");
  return body->open_handle.get(false);
}

Result<Extent> decode_extent(const Message& reply) {
  if (reply.opcode == Opcode::ost_getattr) {
    const auto body = load_within<RawObdo>(reply.buffer(1));
    if (!body || (body->valid & valid::size) == 0) return malformed("size of an object");
    return extent_of(*body);
  }
  // A server that cannot read the object puts the errno in place of the blocks.
  constexpr std::uint64_t error_mark = 0xffbadbad;
  const auto value = load_within<RawLockValue>(reply.buffer(2));
  if (!value) return malformed("size of an object");
  if (value->blocks >> 32 == error_mark || (value->blocks >> 32) + 1 == error_mark) {
    return errc_from_status(static_cast<std::int32_t>(value->blocks));
  }
  return extent_of(*value);
}

Result<void> check_read(const Message& reply, std::span<const Fragment> bulk,
                        std::size_t received_bytes) {
  constexpr std::uint32_t type_mask = 0x1f000;
  const auto body = load_within<RawObdo>(reply.buffer(1));
  if (!body) return malformed("answer to a read");
  if (static_cast<std::size_t>(reply.status) != received_bytes) {
    return fail(Errc::protocol_error, "the server sent {} bytes and reported {}", received_bytes,
                reply.status);
  }
  if ((body->valid & valid::checksum) == 0 || received_bytes == 0) return {};
  const auto sum = checksum_of(body->flags & type_mask, bulk, received_bytes);
  if (!sum) return malformed("type of checksum");
  if (*sum == body->checksum) return {};
  return fail(Errc::corrupt, "the data does not match the server's checksum");
}

}  // namespace ulnet::lustre
