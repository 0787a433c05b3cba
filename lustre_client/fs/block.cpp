#include "lustre_client/fs/block.hpp"

#include <algorithm>

namespace ulnet::lustre {

Result<Block> Block::start(Filesystem& filesystem, const Caller& caller, const Snapshot& snapshot,
                           const Range& range) {
  const Range pages{range.offset, round_up(range.size, page_bytes)};
  Block block;
  block.range_ = range;
  for (std::uint64_t at = pages.offset, end = at + pages.size; at < end;) {
    auto chunk = filesystem.allocate(std::min(end - at, chunk_bytes - at % chunk_bytes));
    if (!chunk) return chunk.error();
    at += (*chunk)->size();
    block.chunks_.push_back(std::move(*chunk));
  }

  std::vector<Run> runs = map_range(snapshot.mirror, pages, filesystem.ost_read_bytes());
  std::uint64_t mapped_bytes = 0;
  for (const Run& run : runs) mapped_bytes += run.in_object.size;
  if (mapped_bytes < pages.size) {
    for (const auto& chunk : block.chunks_) std::memset(chunk->data(), 0, chunk->size());
    block.is_in_doubt_ = true;
  }
  for (Run& run : runs) {
    const Component& component = snapshot.mirror.components[run.component];
    const Object& object = component.objects[run.stripe];
    Bulk bulk = block.room_for(run);
    const Service service = component.is_on_mdt ? Service::mdt : Service::ost;
    Answer answer =
        ask_object(filesystem, caller, object, read_request(service, object.id, run.in_object),
                   snapshot.has_other_mirrors, bulk);
    block.parts_.push_back(
        {std::move(run), std::move(bulk.fragments), component.is_on_mdt, std::move(answer)});
  }
  return block;
}

bool Block::has_arrived() const {
  return std::ranges::all_of(parts_, [](const Part& part) { return part.answer.is_ready(); });
}

Result<void> Block::finish(const GivesUp& gives_up) {
  for (Part& part : parts_) {
    if (auto finished = finish_part(part, gives_up); !finished) return finished;
  }
  state_ = is_in_doubt_ ? State::doubtful : State::good;
  return {};
}

Result<void> Block::finish_part(Part& part, const GivesUp& gives_up) {
  const auto reply = part.answer.wait(gives_up);
  if (!reply) return reply.error();
  if (auto sound = check_read(reply->message, part.fragments, reply->bulk_bytes); !sound) {
    return sound;
  }
  part.received_bytes = reply->bulk_bytes;
  std::size_t left = part.received_bytes;
  for (const Fragment& fragment : part.fragments) {
    const std::size_t filled = std::min(left, fragment.size);
    std::memset(static_cast<std::byte*>(fragment.data) + filled, 0, fragment.size - filled);
    left -= filled;
  }
  // A server pads an object's last page with zeros, so a full read that ends in one may be short.
  const Range& last = part.run.in_file.back();
  const std::uint64_t last_offset = std::min(last.offset + last.size, end()) - 1;
  is_in_doubt_ |= part.is_on_mdt || part.received_bytes < part.run.in_object.size ||
                  bytes_from(last_offset).front() == std::byte{0};
  return {};
}

bool Block::confirm(const Snapshot& later) {
  const auto is_whole = [&](const Part& part) {
    const Run& run = part.run;
    return part.received_bytes == run.in_object.size ||
           later.object_sizes[run.component][run.stripe] <=
               run.in_object.offset + part.received_bytes;
  };
  if (std::ranges::all_of(parts_, is_whole)) state_ = State::good;
  return state_ == State::good;
}

const std::shared_ptr<RegisteredMemory>& Block::chunk_at(std::uint64_t offset) const {
  return chunks_[offset / chunk_bytes - range_.offset / chunk_bytes];
}

ByteView Block::bytes_from(std::uint64_t offset) const {
  const ByteView room = room_from(offset);
  return room.first(std::min<std::uint64_t>(room.size(), end() - offset));
}

std::span<std::byte> Block::room_from(std::uint64_t offset) const {
  return chunk_at(offset)->bytes().subspan(std::min(offset % chunk_bytes, offset - range_.offset));
}

Bulk Block::room_for(const Run& run) const {
  Bulk bulk;
  for (const Range& piece : run.in_file) {
    for (std::uint64_t at = piece.offset, end = at + piece.size; at < end;) {
      const std::span<std::byte> room = room_from(at);
      bulk.memory.push_back(chunk_at(at));
      bulk.fragments.push_back({room.data(), std::min<std::uint64_t>(room.size(), end - at)});
      at += bulk.fragments.back().size;
    }
  }
  return bulk;
}

}  // namespace ulnet::lustre
