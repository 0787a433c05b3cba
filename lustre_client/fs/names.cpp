#include "lustre_client/fs/names.hpp"

#include <unistd.h>

#include <algorithm>

namespace ulnet::lustre {
namespace {

constexpr unsigned max_restripings = 8;
constexpr unsigned max_links = 40;
constexpr std::size_t max_entries = 100'000'000;

Error plain_error(int errno_value) { return {Errc{errno_value}, errno_text(errno_value)}; }

Error lost_stripe() { return fail(Errc::io_error, "a stripe of the directory is lost"); }

bool is_absence(Errc code) { return code == Errc::not_found || code == Errc{ESTALE}; }

Result<Striping> enter(Filesystem& filesystem, const Caller& caller, const Inode& directory,
                       unsigned wanted) {
  if (!directory.is_directory()) return plain_error(ENOTDIR);
  if (const auto may = check_access(filesystem, caller, directory, wanted); !may)
    return may.error();
  if (const auto plain = check_not_encrypted(directory); !plain) return plain.error();
  return decode_striping(directory);
}

// Names can move to other stripes at any time, and nobody tells the client. Fetches the directory
// again, and says whether what was just read from its stripes is in doubt.
Result<bool> was_restriped(Filesystem& filesystem, const Caller& caller, Inode& directory) {
  auto now = fetch_inode(filesystem, caller, directory.fid);
  if (!now) return now.error();
  const bool differs = now->layout != directory.layout;
  directory = std::move(*now);
  return differs;
}

Result<void> read_stripe(Filesystem& filesystem, const Caller& caller, const Fid& stripe,
                         std::vector<Entry>& entries) {
  if (!stripe) return lost_stripe();
  const auto bulk = Bulk::allocate(filesystem.node());
  if (!bulk) return bulk.error();
  for (std::uint64_t hash = 0; hash != end_of_directory;) {
    const auto reply =
        filesystem.ask_mdt(readpage_request(caller.identity(), stripe, hash), stripe, caller, *bulk)
            .wait(caller.gives_up);
    if (!reply) return reply.error();
    const std::size_t count_before = entries.size();
    const auto next = decode_pages(bulk->bytes_of(*reply), entries);
    if (!next) return next.error();
    if (*next != end_of_directory && (*next <= hash || entries.size() == count_before)) {
      return malformed("directory, whose listing makes no progress");
    }
    if (entries.size() > max_entries) {
      return fail(Errc{EOVERFLOW}, "the directory has more than {} entries", max_entries);
    }
    hash = *next;
  }
  return {};
}

// A name that moves during one pass over the stripes can be missed, but then stays where it is.
unsigned passes_for(const Striping& striping) { return striping.names_may_move() ? 2 : 1; }

Result<void> read_stripes(Filesystem& filesystem, const Caller& caller, const Striping& striping,
                          std::vector<Entry>& entries) {
  for (unsigned pass = 0; pass < passes_for(striping); ++pass) {
    for (const Fid& stripe : striping.stripes) {
      if (auto read = read_stripe(filesystem, caller, stripe, entries); !read) return read;
    }
  }
  return {};
}

Result<Inode> ask_stripes(Filesystem& filesystem, const Caller& caller, const Identity& who,
                          std::span<const Fid> stripes, std::string_view name) {
  std::vector<Answer> answers;
  for (const Fid& stripe : stripes) {
    answers.push_back(stripe ? filesystem.ask_mdt(lookup_request(who, stripe, name), stripe, caller)
                             : lost_stripe());
  }
  Error failure = plain_error(ENOENT);
  for (Answer& answer : answers) {
    auto inode = answer.decode(caller.gives_up, decode_inode);
    if (inode) return inode->is_remote ? fetch_inode(filesystem, caller, inode->fid) : inode;
    if (!is_absence(inode.code())) failure = inode.error();
  }
  return failure;
}

void push_names(std::vector<std::string>& stack, std::string_view path) {
  // A final slash demands a directory.
  if (path.ends_with('/')) stack.emplace_back(".");
  while (!path.empty()) {
    const std::size_t start = path.rfind('/') + 1;
    if (start < path.size()) stack.emplace_back(path.substr(start));
    path = path.substr(0, start == 0 ? 0 : start - 1);
  }
}

}  // namespace

Result<std::vector<Entry>> list_directory(Filesystem& filesystem, const Caller& caller,
                                          Inode directory) {
  for (unsigned attempt = 0; attempt < max_restripings; ++attempt) {
    const auto striping = enter(filesystem, caller, directory, R_OK);
    if (!striping) return striping.error();
    std::vector<Entry> entries;
    const auto read = read_stripes(filesystem, caller, *striping, entries);
    if (!read && !is_absence(read.code())) return read.error();
    const auto restriped = was_restriped(filesystem, caller, directory);
    if (!restriped) return restriped.error();
    if (*restriped) continue;
    if (!read) return lost_stripe();
    // Names come twice where they share a hash across two requests, and after a second pass.
    std::ranges::sort(entries, {}, &Entry::name);
    const auto same = [](const Entry& a, const Entry& b) { return a.name == b.name; };
    entries.erase(std::unique(entries.begin(), entries.end(), same), entries.end());
    return entries;
  }
  return fail(Errc::io_error, "the directory's striping keeps changing");
}

Result<Inode> look_up(Filesystem& filesystem, const Caller& caller, Inode directory,
                      std::string_view name) {
  if (name.size() > max_name_bytes) return plain_error(ENAMETOOLONG);
  if (name.empty() || name == "." || name == ".." || name.find_first_of("/\0", 0, 2) != name.npos) {
    return plain_error(EINVAL);
  }
  // Under .lustre/fid any file can be reached, past the directories that guard it.
  constexpr std::uint64_t dot_lustre_sequence = 0x200000002;
  if (directory.fid.sequence == dot_lustre_sequence) return plain_error(EPERM);

  for (unsigned attempt = 0; attempt < max_restripings; ++attempt) {
    const auto striping = enter(filesystem, caller, directory, X_OK);
    if (!striping) return striping.error();
    const Identity who = identity_for(directory, caller, X_OK);
    for (unsigned pass = 0; pass < passes_for(*striping); ++pass) {
      auto inode = ask_stripes(filesystem, caller, who, striping->stripes_for(name), name);
      if (!is_absence(inode.code())) return inode;
    }
    const auto restriped = was_restriped(filesystem, caller, directory);
    if (!restriped) return restriped.error();
    if (!*restriped) return plain_error(ENOENT);
  }
  return fail(Errc::io_error, "the directory's striping keeps changing");
}

Result<Inode> resolve_path(Filesystem& filesystem, const Caller& caller, std::string_view path,
                           bool follow_last) {
  auto root = fetch_root(filesystem, caller);
  if (!root) return root;
  // The server's ".." can lead into a stripe, or out of the subtree that a nodemap shows.
  std::vector<Inode> walked{std::move(*root)};
  std::vector<std::string> names;
  push_names(names, path);
  for (unsigned links = 0; !names.empty();) {
    const std::string name = std::move(names.back());
    names.pop_back();
    if (!walked.back().is_directory()) return plain_error(ENOTDIR);
    if (name == ".") continue;
    if (name == "..") {
      if (!permits(walked.back(), caller, X_OK)) return plain_error(EACCES);
      if (walked.size() == 1) return fail(Errc{EXDEV}, "the path leads out of the filesystem");
      walked.pop_back();
      continue;
    }
    auto inode = look_up(filesystem, caller, walked.back(), name);
    if (!inode) return inode;
    if (!inode->is_link() || (names.empty() && !follow_last)) {
      walked.push_back(std::move(*inode));
      continue;
    }
    if (++links > max_links) return plain_error(ELOOP);
    const auto target = read_link(filesystem, caller, *inode);
    if (!target) return target.error();
    if (target->starts_with('/')) {
      return fail(Errc{EXDEV}, "the link '{}' has the absolute target '{}'", name, *target);
    }
    push_names(names, *target);
  }
  return std::move(walked.back());
}

}  // namespace ulnet::lustre
