// What an MDT knows of one file: its inode, link and extended attributes, and who may use it.
#pragma once

#include "lustre_client/fs/filesystem.hpp"

namespace ulnet::lustre {

Result<Inode> fetch_root(Filesystem& filesystem, const Caller& caller);
// Fails with ESTALE if the file has been removed.
Result<Inode> fetch_inode(Filesystem& filesystem, const Caller& caller, const Fid& fid);

// `wanted` is a sum of R_OK and X_OK. Where user 0 may read only because of who it is, the MDT is
// asked as well, since the site may have squashed that user.
Result<void> check_access(Filesystem& filesystem, const Caller& caller, const Inode& inode,
                          unsigned wanted);
Result<void> check_not_encrypted(const Inode& inode);

Result<std::string> read_link(Filesystem& filesystem, const Caller& caller, const Inode& link);
Result<std::string> get_xattr(Filesystem& filesystem, const Caller& caller, const Inode& inode,
                              std::string_view name);
// Each name ends in a NUL.
Result<std::string> list_xattrs(Filesystem& filesystem, const Caller& caller, const Inode& inode);

}  // namespace ulnet::lustre
