#include "lustre_client/fs/block.hpp"

#include <algorithm>

namespace ulnet::lustre {

Result<Block> Block::start(Filesystem& filesystem, const Caller& caller, const Snapshot& snapshot,
                           const Range& range) {
  const Range pages{range.offset, round_up(range.size, page_bytes)};
  auto memory = filesystem.allocate(pages.size);
  if (!memory) return memory.error();
  Block block;
  block.range_ = range;
  block.memory_ = std::move(*memory);

  std::vector<Run> runs = map_range(snapshot.mirror, pages);
  std::uint64_t mapped_bytes = 0;
  for (const Run& run : runs) mapped_bytes += run.in_object.size;
  if (mapped_bytes < pages.size) {
    std::memset(block.memory_->data(), 0, pages.size);
    block.is_in_doubt_ = true;
  }
  for (Run& run : runs) {
    const Component& component = snapshot.mirror.components[run.component];
    const Object& object = component.objects[run.stripe];
    Bulk bulk{block.memory_};
    for (const Range& piece : run.in_file) {
      bulk.fragments.push_back(block.memory_->fragment(piece.offset - range.offset, piece.size));
    }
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

ByteView Block::bytes_from(std::uint64_t offset) const {
  return memory_->bytes().subspan(offset - range_.offset, end() - offset);
}

}  // namespace ulnet::lustre
