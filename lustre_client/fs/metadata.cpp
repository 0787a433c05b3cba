#include "lustre_client/fs/metadata.hpp"

#include <unistd.h>

namespace ulnet::lustre {
namespace {

constexpr std::string_view access_acl_name = "system.posix_acl_access";

// The rest are for root, or belong to the servers.
bool is_visible_xattr(std::string_view name) {
  return name.starts_with("user.") || name.starts_with("security.") ||
         name.starts_with("system.posix_acl_");
}

// An open is the only request in which an MDT judges the right to read.
Result<void> ask_mdt_for_access(Filesystem& filesystem, const Caller& caller, const Inode& inode) {
  const Identity who = identity_for(inode, caller, R_OK);
  const std::uint64_t lock_handle = filesystem.node().draw_secret() | 1;
  const auto handle =
      filesystem.ask_mdt(open_request(who, inode.fid, lock_handle), inode.fid, caller)
          .decode(caller.gives_up, decode_open);
  if (!handle) return handle.error();
  // The close fails only if an eviction has closed the file already.
  static_cast<void>(filesystem.ask_mdt(close_request(who, inode.fid, *handle), inode.fid, caller)
                        .wait(caller.gives_up));
  return {};
}

}  // namespace

Result<Inode> fetch_root(Filesystem& filesystem, const Caller& caller) {
  const auto root = filesystem.ask_mdt(root_request(caller.identity()), {}, caller)
                        .decode(caller.gives_up, decode_root);
  if (!root) return root.error();
  return fetch_inode(filesystem, caller, *root);
}

Result<Inode> fetch_inode(Filesystem& filesystem, const Caller& caller, const Fid& fid) {
  auto inode = filesystem.ask_mdt(getattr_request(caller.identity(), fid), fid, caller)
                   .decode(caller.gives_up, decode_inode);
  if (inode.code() == Errc::not_found) return fail(Errc{ESTALE}, "the file has been removed");
  if (inode && (inode->is_remote || inode->fid != fid)) return malformed("inode, of another file");
  return inode;
}

Result<void> check_access(Filesystem& filesystem, const Caller& caller, const Inode& inode,
                          unsigned wanted) {
  const auto denied = [] { return Error{Errc::permission_denied, errno_text(EACCES)}; };
  if (!permits(inode, caller, wanted)) return denied();
  // The MDT judges a search in each lookup.
  const bool reads = inode.is_regular() || (inode.is_directory() && (wanted & R_OK) != 0);
  const bool anyone_may = (inode.mode & wanted) == wanted;
  if (caller.uid != 0 || !reads || anyone_may) return {};
  auto verdict = ask_mdt_for_access(filesystem, caller, inode);
  return verdict.code() == Errc::permission_denied ? denied() : verdict;
}

Result<void> check_not_encrypted(const Inode& inode) {
  if (!inode.is_encrypted) return {};
  return fail(Errc{ENOKEY}, "the {} is encrypted", inode.is_directory() ? "directory" : "file");
}

Result<std::string> read_link(Filesystem& filesystem, const Caller& caller, const Inode& link) {
  if (!link.is_link()) return fail(Errc::invalid_argument, "not a symbolic link");
  if (const auto plain = check_not_encrypted(link); !plain) return plain.error();
  return filesystem.ask_mdt(readlink_request(caller.identity(), link.fid), link.fid, caller)
      .decode(caller.gives_up, decode_link);
}

Result<std::string> get_xattr(Filesystem& filesystem, const Caller& caller, const Inode& inode,
                              std::string_view name) {
  if (name == access_acl_name && !inode.acl.empty()) return std::string{as_text(inode.acl)};
  if (name == access_acl_name || !is_visible_xattr(name) || name.size() > max_name_bytes) {
    return Error{Errc{ENODATA}, errno_text(ENODATA)};
  }
  if (name.starts_with("user.")) {
    if (const auto may = check_access(filesystem, caller, inode, R_OK); !may) return may.error();
  }
  return filesystem.ask_mdt(xattr_request(caller.identity(), inode.fid, name), inode.fid, caller)
      .decode(caller.gives_up, decode_xattr);
}

Result<std::string> list_xattrs(Filesystem& filesystem, const Caller& caller, const Inode& inode) {
  auto all = filesystem.ask_mdt(xattr_request(caller.identity(), inode.fid, {}), inode.fid, caller)
                 .decode(caller.gives_up, decode_xattr);
  if (all.code() == Errc::not_supported) return std::string{};
  if (!all) return all;
  std::string visible;
  for (std::size_t at = 0, end = 0; (end = all->find('\0', at)) != std::string::npos;
       at = end + 1) {
    const std::string_view name = std::string_view{*all}.substr(at, end + 1 - at);
    if (is_visible_xattr(name)) visible += name;
  }
  return visible;
}

}  // namespace ulnet::lustre
