// Listing directories, and finding files by name or path. Each step checks the caller's permission.
#pragma once

#include "lustre_client/fs/metadata.hpp"
#include "lustre_client/wire/directory.hpp"

namespace ulnet::lustre {

// Sorted by name, and without "." and "..".
Result<std::vector<Entry>> list_directory(Filesystem& filesystem, const Caller& caller,
                                          Inode directory);

// The name is not "." or "..".
Result<Inode> look_up(Filesystem& filesystem, const Caller& caller, Inode directory,
                      std::string_view name);

// From the root. Symbolic links are followed, the last one only with `follow_last`. A link that
// leads out of the filesystem, as an absolute one does, is an error.
Result<Inode> resolve_path(Filesystem& filesystem, const Caller& caller, std::string_view path,
                           bool follow_last);

}  // namespace ulnet::lustre
