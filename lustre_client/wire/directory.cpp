#include "lustre_client/wire/directory.hpp"

namespace ulnet::lustre {
namespace {

struct RawPage {
  le64 first_hash, next_hash;
  le32 flags, unused;
};

struct RawDirent {
  RawFid fid;
  le64 hash;
  le16 record_bytes, name_bytes;
  le32 attributes;
};
static_assert(sizeof(RawPage) == 24 && sizeof(RawDirent) == 32);

struct RawStriping {
  le32 magic, count, master_index, hash_type, unused[10];
};
static_assert(sizeof(RawStriping) == 56);

bool decode_page_entries(ByteView page, std::vector<Entry>& entries) {
  constexpr std::uint32_t has_type = 2;
  for (std::size_t at = sizeof(RawPage);;) {
    const auto dirent = load_within<RawDirent>(page, at);
    if (!dirent) return false;
    const std::size_t name_at = at + sizeof(RawDirent);
    if (name_at + dirent->name_bytes > page.size()) return false;
    const std::string_view name = as_text(page.subspan(name_at, dirent->name_bytes));
    // A name with a slash could lead a copy out of its destination.
    if (name.size() > max_name_bytes || name.find_first_of("/\0", 0, 2) != name.npos) {
      return false;
    }
    if (!name.empty() && name != "." && name != "..") {
      const auto type = load_within<le16>(page, name_at + round_up(name.size(), 2));
      const bool is_typed = type && (dirent->attributes & has_type) != 0;
      entries.push_back({std::string{name}, dirent->fid.get(), is_typed ? *type & 0170000U : 0});
    }
    if (dirent->record_bytes == 0) return true;
    if (dirent->record_bytes < sizeof(RawDirent) + name.size()) return false;
    at += dirent->record_bytes;
  }
}

}  // namespace

Result<std::uint64_t> decode_pages(ByteView pages, std::vector<Entry>& entries) {
  constexpr std::uint32_t empty_page = 1;
  if (pages.empty() || pages.size() % page_bytes != 0) return malformed("directory");
  std::uint64_t next_hash = 0;
  for (; !pages.empty() && next_hash != end_of_directory; pages = pages.subspan(page_bytes)) {
    const auto header = load<RawPage>(pages);
    if ((header.flags & empty_page) == 0 &&
        !decode_page_entries(pages.first(page_bytes), entries)) {
      return malformed("directory entry");
    }
    next_hash = header.next_hash;
  }
  return next_hash;
}

std::span<const Fid> Striping::stripes_for(std::string_view name) const {
  constexpr std::uint32_t sum_of_bytes = 1, fnv1a = 2;
  const std::uint32_t type = hash_type & 0xffff;
  if (names_may_move() || (type != sum_of_bytes && type != fnv1a)) return stripes;
  std::uint64_t hash = type == fnv1a ? 0xcbf29ce484222325 : 0;
  for (const unsigned char letter : name) {
    hash = type == fnv1a ? (hash ^ letter) * 0x100000001b3 : hash + letter;
  }
  return {&stripes[hash % stripes.size()], 1};
}

Result<Striping> decode_striping(const Inode& directory) {
  constexpr std::uint32_t master_magic = 0x0cd20cd0, stripe_magic = 0x0cd40cd0,
                          foreign_magic = 0x0cd50cd0;
  const ByteView bytes = directory.layout;
  if (bytes.empty()) return Striping{{directory.fid}};
  const std::uint32_t magic = load_within<le32>(bytes).value_or(0);
  if (magic == stripe_magic) return Striping{{directory.fid}};
  if (magic == foreign_magic) {
    return fail(Errc::not_supported, "the directory is foreign: its entries are outside Lustre");
  }
  if (magic != master_magic) {
    return fail(Errc::not_supported, "the directory has an unknown striping, {:#x}", magic);
  }
  const auto header = load_within<RawStriping>(bytes);
  if (!header || header->count == 0 ||
      header->count > (bytes.size() - sizeof(RawStriping)) / sizeof(RawFid)) {
    return malformed("striping");
  }
  Striping striping{std::vector<Fid>(header->count), header->hash_type};
  for (std::size_t i = 0; i < striping.stripes.size(); ++i) {
    striping.stripes[i] = load<RawFid>(bytes, sizeof(RawStriping) + i * sizeof(RawFid)).get();
  }
  return striping;
}

}  // namespace ulnet::lustre
