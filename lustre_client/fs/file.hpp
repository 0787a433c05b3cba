// An open regular file. It reads ahead of a sequential reader, follows changes of the layout, and
// moves to another mirror when one fails.
#pragma once

#include "lustre_client/fs/block.hpp"

namespace ulnet::lustre {

// For one thread at a time.
class File {
 public:
  struct Data {
    ByteView bytes{};  // Empty at the end of the file.
    std::shared_ptr<RegisteredMemory> memory{};
  };

  // `wanted` is R_OK, or X_OK to run the file. Reads will see all that was written before the open.
  static Result<File> open(Filesystem& filesystem, const Caller& caller, const Inode& inode,
                           unsigned wanted);
  // Opens for reading an inode that the caller has only just fetched, which can spare a request.
  static Result<File> open_fresh(Filesystem& filesystem, const Caller& caller, const Inode& inode);

  // With its whole extent, as last measured.
  const Inode& inode() const { return snapshot_.inode; }
  std::uint64_t size() const { return snapshot_.size(); }

  // At most `size` bytes, and none beyond the next multiple of 1 MiB.
  Result<Data> read(const Caller& caller, std::uint64_t offset, std::size_t size);
  // Forgets what was read ahead and measures the file again, as a new open would.
  Result<void> reopen(const Caller& caller);
  // Skips what was a hole when the file was last measured. It may stop at any zeros.
  std::uint64_t next_data(std::uint64_t offset) const;

 private:
  File(Filesystem& filesystem, Snapshot snapshot)
      : filesystem_(filesystem), snapshot_(std::move(snapshot)) {}

  using Blocks = std::map<std::uint64_t, Block>;  // By offset.

  std::uint64_t plan_read_ahead(std::uint64_t offset, std::size_t size);
  Result<Blocks::iterator> start_blocks(const Caller& caller, std::uint64_t offset,
                                        std::uint64_t end);
  Result<void> follow_layout(const Caller& caller);
  Result<void> measure_from(const Caller& caller, const Inode& last_seen);

  Filesystem& filesystem_;
  Snapshot snapshot_;
  FailedMirrors failed_;
  Blocks blocks_;
  TimePoint layout_seen_at_ = std::chrono::steady_clock::now();
  std::uint64_t last_end_ = 0;      // Of the previous read.
  std::uint64_t streak_bytes_ = 0;  // Read in sequence so far.
};

}  // namespace ulnet::lustre
