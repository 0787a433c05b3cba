#include "lustre_client/fs/file.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>

namespace ulnet::lustre {
namespace {

constexpr std::uint64_t mebibyte = 1 << 20;
// The kernel's own read-ahead arrives out of order by about this much.
constexpr std::uint64_t sequence_slack_bytes = 2 * mebibyte;
constexpr std::uint64_t max_read_ahead_bytes = 64 * mebibyte, max_block_bytes = 32 * mebibyte;
// No file reads ahead while all of them together hold this much.
constexpr std::uint64_t max_held_bytes = 512 * mebibyte;
constexpr unsigned max_read_attempts = 16;
constexpr unsigned attempts_per_mirror = 3;

struct Pace {
  std::uint64_t block_bytes = max_read_bytes;  // Gives each of its objects the largest read.
  std::uint64_t window_bytes = 8 * mebibyte;   // Keeps all objects at work.
};

Pace pace_at(const Mirror& mirror, std::uint64_t offset) {
  Pace pace;
  for (const Component& component : mirror.components) {
    if (offset < component.start || offset >= component.end || component.objects.empty()) continue;
    const std::uint64_t width =
        component.objects.size() * std::max<std::uint64_t>(component.stripe_bytes, max_read_bytes);
    if (component.stripe_bytes < max_read_bytes)
      pace.block_bytes = std::min(width, max_block_bytes);
    pace.window_bytes = std::clamp(width, pace.window_bytes, max_read_ahead_bytes);
  }
  return pace;
}

}  // namespace

Result<File> File::open(Filesystem& filesystem, const Caller& caller, const Inode& inode,
                        unsigned wanted) {
  if (inode.is_directory()) return Error{Errc{EISDIR}, errno_text(EISDIR)};
  if (!inode.is_regular()) return fail(Errc::invalid_argument, "not a regular file");
  // First, so that only those who may read can make a writer flush.
  if (const auto may = check_access(filesystem, caller, inode, wanted); !may) return may.error();
  FailedMirrors none;
  auto snapshot = take_snapshot(filesystem, caller, inode, none);
  if (!snapshot) return snapshot.error();
  const Inode& now = snapshot->inode;
  if (const auto plain = check_not_encrypted(now); !plain) return plain.error();
  if (std::tie(now.mode, now.uid, now.gid, now.acl) !=
      std::tie(inode.mode, inode.uid, inode.gid, inode.acl)) {
    if (const auto may = check_access(filesystem, caller, now, wanted); !may) return may.error();
  }
  return File{filesystem, std::move(*snapshot)};
}

Result<File> File::open_fresh(Filesystem& filesystem, const Caller& caller, const Inode& inode) {
  // A file without a layout has no objects to measure, and so nothing to check again afterwards.
  if (!inode.is_regular() || !inode.layout.empty() || inode.is_encrypted) {
    return open(filesystem, caller, inode, R_OK);
  }
  if (const auto may = check_access(filesystem, caller, inode, R_OK); !may) return may.error();
  return File{filesystem, {inode, {}, {}}};
}

Result<File::Data> File::read(const Caller& caller, std::uint64_t offset, std::size_t size) {
  if (offset >= this->size() || size == 0) return Data{};
  if (const auto current = follow_layout(caller); !current) return current.error();
  size = std::min<std::uint64_t>(size, mebibyte - offset % mebibyte);
  std::uint64_t ahead_end = plan_read_ahead(offset, size);
  unsigned failures = 0;
  Error why = fail(Errc::io_error, "the file keeps changing, or a server sends less than it has");
  for (unsigned attempt = 0; attempt < max_read_attempts; ++attempt) {
    if (offset >= this->size()) return Data{};
    const auto place = start_blocks(caller, offset, ahead_end);
    if (!place) return place.error();
    Block& block = (*place)->second;

    const auto finished =
        block.state() == Block::State::reading ? block.finish(caller.gives_up) : Result<void>{};
    if (!finished) {
      blocks_.erase(*place);
      const Errc code = finished.code();
      // The fault may lie in a part of the block that this read does not need.
      ahead_end = round_up(offset + size, stripe_unit_bytes);
      if (code == interrupted || (code == Errc::timed_out && !snapshot_.has_other_mirrors)) {
        return finished.error();
      }
      why =
          fail(Errc::io_error, "cannot read at offset {}: {}", offset, finished.error().message());
      // A mirror that is away is passed over by the next snapshot, and may return.
      if (code != Errc::timed_out && ++failures % attempts_per_mirror == 0) {
        failed_.ids.insert(snapshot_.mirror.id);
        failed_.why = why;
      }
    } else if (block.state() == Block::State::good) {
      const ByteView bytes = block.bytes_from(offset);
      size = std::min<std::uint64_t>({size, bytes.size(), this->size() - offset});
      last_end_ = offset + size;
      return Data{bytes.first(size), block.chunk_at(offset)};
    }
    if (const auto measured = measure_from(caller, inode()); !measured) return measured.error();
  }
  return why;
}

Result<void> File::reopen(const Caller& caller) {
  blocks_.clear();
  const auto now = fetch_inode(filesystem_, caller, inode().fid);
  return now ? measure_from(caller, *now) : now.error();
}

std::uint64_t File::next_data(std::uint64_t offset) const {
  for (std::size_t i = 0; i < snapshot_.mirror.components.size(); ++i) {
    const std::uint64_t next =
        snapshot_.mirror.components[i].next_data(offset, snapshot_.object_sizes[i]);
    if (next != no_end) return std::min(next, size());
  }
  return size();
}

// Returns the offset up to which the file should be on its way.
std::uint64_t File::plan_read_ahead(std::uint64_t offset, std::size_t size) {
  if (offset > last_end_ + sequence_slack_bytes || offset + sequence_slack_bytes < last_end_) {
    blocks_.clear();
    streak_bytes_ = 0;
  }
  while (!blocks_.empty() && blocks_.begin()->second.end() + mebibyte <= offset) {
    blocks_.erase(blocks_.begin());
  }
  const Pace pace = pace_at(snapshot_.mirror, offset);
  const std::uint64_t ahead = filesystem_.held_bytes() < max_held_bytes
                                  ? std::min(4 * streak_bytes_, pace.window_bytes)
                                  : 0;
  streak_bytes_ = std::min(streak_bytes_ + size, pace.window_bytes);
  // Long steps make long blocks, and so few requests.
  const std::uint64_t step =
      ahead >= pace.block_bytes ? pace.block_bytes
                                : std::max<std::uint64_t>(std::bit_floor(ahead), stripe_unit_bytes);
  return round_up(offset + size + ahead, step);
}

// Returns the block that has the offset.
Result<File::Blocks::iterator> File::start_blocks(const Caller& caller, std::uint64_t offset,
                                                  std::uint64_t end) {
  end = std::min(end, size());
  auto first = blocks_.end();
  for (std::uint64_t at = offset; at < end;) {
    const auto next = blocks_.upper_bound(at);
    auto place = next == blocks_.begin() ? blocks_.end() : std::prev(next);
    if (place == blocks_.end() || place->second.end() <= at) {
      // A block that ends off a boundary was the file's last before the file grew.
      const std::uint64_t start = at - at % stripe_unit_bytes;
      if (at != offset && (start != at || filesystem_.held_bytes() >= max_held_bytes)) break;
      std::uint64_t stop =
          std::min(end, round_up(start + 1, pace_at(snapshot_.mirror, start).block_bytes));
      if (next != blocks_.end()) stop = std::min(stop, next->first);
      auto block = Block::start(filesystem_, caller, snapshot_, {start, stop - start});
      if (!block && at == offset) return block.error();
      if (!block) break;
      place = blocks_.insert_or_assign(start, std::move(*block)).first;
    }
    if (at == offset) first = place;
    at = place->second.end();
  }
  return first;
}

// A reader would also notice once the old objects are gone, but an OST logs an error for each read
// of one. And a mirror that has become stale gives no sign at all.
Result<void> File::follow_layout(const Caller& caller) {
  const Duration age = std::chrono::steady_clock::now() - layout_seen_at_;
  if (age < filesystem_.options().layout_lifetime) return {};
  const auto now = fetch_inode(filesystem_, caller, inode().fid);
  if (!now) return now.error();
  if (now->layout != inode().layout) return measure_from(caller, *now);
  layout_seen_at_ = std::chrono::steady_clock::now();
  return {};
}

Result<void> File::measure_from(const Caller& caller, const Inode& last_seen) {
  // One snapshot settles all the blocks that arrived before it. One that fails is read again.
  for (auto place = blocks_.begin(); place != blocks_.end();) {
    Block& block = place->second;
    const bool has_failed = block.state() == Block::State::reading && block.has_arrived() &&
                            !block.finish(caller.gives_up);
    place = has_failed ? blocks_.erase(place) : std::next(place);
  }
  auto now = take_snapshot(filesystem_, caller, last_seen, failed_);
  const auto plain = now ? check_not_encrypted(now->inode) : now.error();
  if (!plain) {
    failed_ = {};  // The next read may find a mirror repaired.
    return plain.error();
  }
  if (now->inode.layout != snapshot_.inode.layout || now->mirror.id != snapshot_.mirror.id ||
      now->size() < size()) {
    blocks_.clear();
  }
  snapshot_ = std::move(*now);
  layout_seen_at_ = std::chrono::steady_clock::now();
  for (auto place = blocks_.begin(); place != blocks_.end();) {
    Block& block = place->second;
    const bool is_wrong = block.state() == Block::State::doubtful && !block.confirm(snapshot_);
    place = is_wrong ? blocks_.erase(place) : std::next(place);
  }
  return {};
}

}  // namespace ulnet::lustre
