// Decodes what MDTs and OSTs answer. Each function checks all that it uses.
#pragma once

#include <sys/stat.h>

#include <ulnet/memory.hpp>

#include "lustre_client/wire/message.hpp"

namespace ulnet::lustre {

// What an MDT knows of a file, or a server of one object. Times are in seconds.
struct Extent {
  std::uint64_t size = 0;
  std::uint64_t blocks = 0;  // Of 512 bytes.
  std::int64_t atime = 0, mtime = 0, ctime = 0;

  // Adds the blocks and takes the later times.
  void merge(const Extent& part);
};

struct AclEntry {
  enum class Tag : std::uint16_t {
    owner = 1,
    user = 2,
    owning_group = 4,
    group = 8,
    mask = 16,
    other = 32
  };
  Tag tag{};
  unsigned permissions = 0;
  std::uint32_t id = 0;
};

// A file as its MDT describes it.
struct Inode {
  Fid fid;
  bool is_remote = false;  // Another MDT has it, and only `fid` is set.
  std::uint32_t mode = 0, uid = 0, gid = 0, nlink = 0, rdev = 0;
  Extent extent;
  bool has_size = false;  // Otherwise the size and blocks are 0, and its objects know them.
  bool is_encrypted = false;
  Bytes layout;  // Of a regular file, or the striping of a directory.
  Bytes acl;     // As Linux's attribute system.posix_acl_access.

  bool is_directory() const { return S_ISDIR(mode); }
  bool is_regular() const { return S_ISREG(mode); }
  bool is_link() const { return S_ISLNK(mode); }
};

// The number that a kernel client shows for this file.
std::uint64_t inode_number(const Fid& fid);

Result<Fid> decode_root(const Message& reply);
Result<Inode> decode_inode(const Message& reply);
Result<std::vector<AclEntry>> decode_acl(ByteView bytes);
Result<std::string> decode_link(const Message& reply);
Result<std::string> decode_xattr(const Message& reply);

// The sequences from `start` to before `end` belong to one MDT.
struct SequenceRange {
  std::uint64_t start = 0, end = 0;
  std::uint32_t mdt = 0;
};
Result<SequenceRange> decode_location(const Message& reply, std::uint64_t sequence);

struct Usage {
  std::uint64_t bytes = 0, free_bytes = 0, available_bytes = 0;
  std::uint64_t files = 0, free_files = 0;
  bool is_sum = false;  // Of the whole filesystem, and not of one target.
};
Result<Usage> decode_usage(const Message& reply);

// The server's handle, if the reply to an enqueue grants a lock.
std::optional<std::uint64_t> granted_lock(const Message& reply);
// The handle to close, or the server's refusal.
Result<std::uint64_t> decode_open(const Message& reply);
// From the reply to a glimpse or to an OST's getattr.
Result<Extent> decode_extent(const Message& reply);

// Checks the bulk of a read against its reply. It fails with `corrupt` if the checksum differs.
Result<void> check_read(const Message& reply, std::span<const Fragment> bulk,
                        std::size_t received_bytes);

}  // namespace ulnet::lustre
