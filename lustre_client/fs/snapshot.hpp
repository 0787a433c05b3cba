// Finds a file's size, which only its objects know.
#pragma once

#include <set>

#include "lustre_client/fs/metadata.hpp"
#include "lustre_client/wire/layout.hpp"

namespace ulnet::lustre {

// A regular file, measured on one of its mirrors under a layout that held until afterwards.
struct Snapshot {
  Inode inode;  // With the whole file's extent.
  Mirror mirror;
  std::vector<std::vector<std::uint64_t>> object_sizes;  // By component and stripe.
  bool has_other_mirrors = false;

  std::uint64_t size() const { return inode.extent.size; }
};

// Mirrors that have failed, by id, and the last failure.
struct FailedMirrors {
  std::set<std::uint32_t> ids;
  std::optional<Error> why;
};

// Makes writers flush. The inode may be out of date. Failures are forgotten if the layout changes.
Result<Snapshot> take_snapshot(Filesystem& filesystem, const Caller& caller, Inode inode,
                               FailedMirrors& failed);

// Completes a fresh inode of any type with its size, blocks, times and links, as stat() shows them.
// Writers are asked for their sizes, and keep their locks.
Result<Inode> complete_attributes(Filesystem& filesystem, const Caller& caller, Inode inode);

// Sends a request about one object of a mirror to the MDT or OST that has it.
Answer ask_object(Filesystem& filesystem, const Caller& caller, const Object& object,
                  Request request, bool has_other_mirrors, Bulk bulk = {});

}  // namespace ulnet::lustre
