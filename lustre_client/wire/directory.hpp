// The pages of a directory, and how a directory is striped over MDTs.
#pragma once

#include "lustre_client/wire/replies.hpp"

namespace ulnet::lustre {

struct Entry {
  std::string name;  // Never empty, "." or "..", and without a slash or a NUL.
  Fid fid;
  std::uint32_t type = 0;  // The type bits of the mode, or 0 if the server gave none.
};

inline constexpr std::uint64_t end_of_directory = 0xfffffffffffffffe;

// Appends the pages' entries, and returns the hash to go on from.
Result<std::uint64_t> decode_pages(ByteView pages, std::vector<Entry>& entries);

struct Striping {
  std::vector<Fid> stripes;  // A plain directory is its own single stripe. A zero FID is lost.
  std::uint32_t hash_type = 0;

  // Whether the directory is being migrated, split or merged, or is damaged.
  bool names_may_move() const { return (hash_type & 0xbc000000) != 0; }
  // The stripes in which the name can be.
  std::span<const Fid> stripes_for(std::string_view name) const;
};

Result<Striping> decode_striping(const Inode& directory);

}  // namespace ulnet::lustre
