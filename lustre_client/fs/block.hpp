// A range of a file, read from all the objects that hold it at once, into registered memory.
#pragma once

#include "lustre_client/fs/snapshot.hpp"

namespace ulnet::lustre {

class Block {
 public:
  // A block's memory is cut at each multiple of this in the file, so that it fits the node's pool.
  static constexpr std::uint64_t chunk_bytes = 1 << 20;

  enum class State : std::uint8_t {
    reading,
    // It has zeros that no server vouched for, or data from an MDT. A truncated, migrated or
    // removed file gives just the same, so only a later snapshot can tell.
    doubtful,
    good,
  };

  // The range starts at a multiple of stripe_unit_bytes, and lies within the snapshot's size.
  static Result<Block> start(Filesystem& filesystem, const Caller& caller, const Snapshot& snapshot,
                             const Range& range);

  State state() const { return state_; }
  std::uint64_t end() const { return range_.offset + range_.size; }
  bool has_arrived() const;
  // Waits for the data, and checks it. After a failure the block is of no use.
  Result<void> finish(const GivesUp& gives_up);
  // For a doubtful block, with a snapshot of the same mirror that was begun after finish(). False:
  // an object has more than it sent, and the block must be read again.
  bool confirm(const Snapshot& later);

  const std::shared_ptr<RegisteredMemory>& chunk_at(std::uint64_t offset) const;
  // Up to the end of the chunk.
  ByteView bytes_from(std::uint64_t offset) const;

 private:
  struct Part {
    Run run;
    std::vector<Fragment> fragments;
    bool is_on_mdt = false;
    Answer answer;
    std::size_t received_bytes = 0;
  };

  // The memory from this offset of the file to the end of its chunk.
  std::span<std::byte> room_from(std::uint64_t offset) const;
  Bulk room_for(const Run& run) const;
  Result<void> finish_part(Part& part, const GivesUp& gives_up);

  Range range_;
  State state_ = State::reading;
  bool is_in_doubt_ = false;
  std::vector<std::shared_ptr<RegisteredMemory>> chunks_;
  std::vector<Part> parts_;
};

}  // namespace ulnet::lustre
