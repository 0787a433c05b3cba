#include "lnet/match/match_table.hpp"

#include <algorithm>
#include <mutex>

#include <ulnet/support/no_memory.hpp>

namespace ulnet::core {
namespace {

bool is_exhausted(const Buffer& buffer) {
  const auto& descriptor = buffer.descriptor;
  return descriptor.threshold == 0 ||
         (descriptor.max_size_bytes != 0 &&
          buffer.next_offset + descriptor.max_size_bytes > buffer.fragments.size_bytes());
}

[[gnu::noinline]] bool is_among(const Nid& nid, const NidList& nids) {
  return std::find(nids.begin(), nids.end(), nid) != nids.end();
}

bool has_its_bits(const MatchEntry& entry, const wire::Header& header) {
  return ((entry.match_bits ^ header.match_bits) & ~entry.ignore_bits) == 0 &&
         entry.portal == header.portal;
}

bool accepts(const Buffer& buffer, const wire::Header& header, const NidList& sender_nids) {
  const MatchEntry& entry = buffer.entry;
  if (!has_its_bits(entry, header) || is_exhausted(buffer)) return false;
  const bool put = header.type == MessageType::put;
  if (!(put ? buffer.descriptor.accept_put : buffer.descriptor.accept_get)) return false;
  if (entry.from.pid != any_pid && entry.from.pid != header.source.pid) return false;
  return entry.from.nid.is_any() || entry.from.nid == header.source.nid ||
         is_among(entry.from.nid, sender_nids);
}

struct Room {
  std::size_t offset, size_bytes;
};

std::optional<Room> room_for(const Buffer& buffer, const wire::Header& header) {
  const auto& descriptor = buffer.descriptor;
  const std::size_t length = buffer.fragments.size_bytes();
  const std::size_t offset = descriptor.remote_offset ? header.offset : buffer.next_offset;
  if (offset > length) return std::nullopt;
  const std::size_t most = descriptor.max_size_bytes;
  return Room{offset, most != 0 ? std::min(length - offset, most) : length - offset};
}

// Returns whether that has unlinked the buffer.
bool use_up(Buffer& buffer, std::size_t end_offset) {
  auto& descriptor = buffer.descriptor;
  buffer.next_offset = end_offset;
  if (descriptor.threshold > 0) --descriptor.threshold;
  if (!is_exhausted(buffer) || descriptor.retain) return false;
  buffer.hook.unlink();
  return true;
}

}  // namespace

Result<BufferId> MatchTable::insert(const MatchEntry& entry, const MemoryDescriptor& descriptor,
                                    bool on_device) {
  const std::lock_guard lock{lock_};
  Buffer* buffer = slab_.take();
  if (buffer == nullptr) return slab_.shortage();
  Errc status = buffer->fragments.assign(descriptor.fragments, on_device);
  if (status == Errc::ok && descriptor.max_size_bytes > buffer->fragments.size_bytes()) {
    status = Errc::invalid_argument;
  }
  if (status != Errc::ok) {
    slab_.give(*buffer);
    return status;
  }
  buffer->entry = entry;
  buffer->descriptor = descriptor;
  buffer->descriptor.fragments = {};
  buffer->next_offset = 0;
  buffer->is_lasting = descriptor.accept_put && descriptor.remote_offset &&
                       descriptor.threshold == unlimited && descriptor.max_size_bytes == 0 &&
                       !descriptor.never_ack && !on_device && entry.from.nid.is_any() &&
                       entry.from.pid == any_pid;
  buffer->force_at.store(TimePoint::max(), std::memory_order_relaxed);
  buffer->id = SlotId::make(++buffer->generation, buffer->slot, worker_, 0);
  if (slab_.in_use() * 2 > buckets_.size()) if_memory_allows([&] { grow_buckets(); });
  Chain& chain =
      entry.ignore_bits != 0 ? masked_[entry.portal] : bucket(entry.portal, entry.match_bits);
  chain.insert(entry.insert_first ? chain.begin() : chain.end(), *buffer);
  return BufferId{buffer->id};
}

void MatchTable::grow_buckets() {
  auto old = std::exchange(buckets_, std::vector<Chain>(buckets_.size() * 2));
  --shift_;
  for (Chain& chain : old) {
    while (!chain.empty()) {
      Buffer& buffer = chain.front();
      chain.pop_front();
      bucket(buffer.entry.portal, buffer.entry.match_bits).push_back(buffer);
    }
  }
}

Buffer* MatchTable::find_accepting(const wire::Header& header, const NidList& sender_nids) {
  for (Buffer& buffer : masked_[header.portal]) {
    if (accepts(buffer, header, sender_nids)) return &buffer;
  }
  for (Buffer& buffer : bucket(header.portal, header.match_bits)) {
    if (accepts(buffer, header, sender_nids)) return &buffer;
  }
  return nullptr;
}

Match MatchTable::match(Message& request, const NidList& sender_nids, bool carries_device_memory) {
  const std::lock_guard lock{lock_};
  Buffer* buffer = find_accepting(request.header, sender_nids);
  if (buffer == nullptr) return Match::none;
  const auto room = room_for(*buffer, request.header);
  if (!room || (buffer->fragments.on_device() && !carries_device_memory)) return Match::refused;
  const std::size_t size =
      std::min({std::size_t{request.requested_bytes}, room->size_bytes, max_message_bytes});
  if (size < request.requested_bytes && !buffer->descriptor.truncate) return Match::refused;
  request.buffer = buffer;
  request.force_at = &buffer->force_at;
  request.buffer_offset = room->offset;
  request.incoming() = buffer->fragments.range(room->offset, size);
  ++buffer->busy;
  use_up(*buffer, room->offset + size);
  return Match::matched;
}

// The event runs before any other of this worker, so the buffer need not be marked as busy.
bool MatchTable::place(const wire::Header& header, const std::byte* payload,
                       const NidList& sender_nids, EventQueue::Entry& entry) {
  const std::lock_guard lock{lock_};
  Chain& masked = masked_[header.portal];
  // Comparing the ends takes fewer instructions than Boost's empty().
  Chain& chain = masked.begin() == masked.end() ? bucket(header.portal, header.match_bits) : masked;
  if (chain.begin() == chain.end()) return false;
  // The oldest candidate gets the PUT if it accepts it, and a lasting buffer has little to check.
  const Buffer& first = chain.front();
  const std::size_t offset = header.offset, size = header.payload_bytes;
  if (!first.is_lasting || !has_its_bits(first.entry, header) || first.busy != 0 ||
      offset + size > first.fragments.size_bytes()) [[unlikely]] {
    return place_in_any(header, payload, sender_nids, entry);
  }
  entry.handler = first.descriptor.handler;
  entry.event.user_data = first.descriptor.user_data;
  entry.event.offset = offset;
  entry.event.released = false;
  first.fragments.write(offset, payload, size);
  return true;
}

bool MatchTable::place_in_any(const wire::Header& header, const std::byte* payload,
                              const NidList& sender_nids, EventQueue::Entry& entry) {
  Buffer* buffer = find_accepting(header, sender_nids);
  if (buffer == nullptr || buffer->busy != 0 || buffer->fragments.on_device()) [[unlikely]] {
    return false;
  }
  const auto room = room_for(*buffer, header);
  if (!room || room->size_bytes < header.payload_bytes) return false;
  if (buffer->descriptor.never_ack) entry.ack_by = nullptr;
  entry.handler = buffer->descriptor.handler;
  entry.event.user_data = buffer->descriptor.user_data;
  entry.event.offset = room->offset;
  const std::size_t size = header.payload_bytes;
  const bool released = entry.event.released = use_up(*buffer, room->offset + size);
  buffer->fragments.write(room->offset, payload, size);
  if (released) [[unlikely]] {
    slab_.give(*buffer);
  }
  return true;
}

MatchTable::Ending MatchTable::end_use(Buffer& buffer) {
  const std::lock_guard lock{lock_};
  const bool released = --buffer.busy == 0 && !buffer.hook.is_linked();
  if (released) slab_.give(buffer);
  const auto& descriptor = buffer.descriptor;
  return {descriptor.handler, descriptor.user_data, descriptor.never_ack, released};
}

Buffer* MatchTable::find_linked(BufferId id) {
  const auto bits = static_cast<std::uint64_t>(id);
  Buffer* buffer = slab_.find(SlotId::slot(bits));
  return buffer != nullptr && buffer->id == bits && buffer->hook.is_linked() ? buffer : nullptr;
}

Result<Buffer*> MatchTable::unlink(BufferId id) {
  const std::lock_guard lock{lock_};
  Buffer* buffer = find_linked(id);
  if (buffer == nullptr) return Errc::not_found;
  buffer->hook.unlink();
  if (buffer->busy != 0) return static_cast<Buffer*>(nullptr);
  buffer->busy = 1;
  return buffer;
}

bool MatchTable::is_used_up_by_messages(const Buffer& buffer) {
  const std::lock_guard lock{lock_};
  return buffer.descriptor.threshold != unlimited || !buffer.descriptor.remote_offset;
}

bool MatchTable::awaits_other_sender(const wire::Header& header, const NidList& sender_nids) {
  const std::lock_guard lock{lock_};
  const Chain& chain = bucket(header.portal, header.match_bits);
  return std::any_of(chain.begin(), chain.end(), [&](const Buffer& buffer) {
    const MatchEntry& entry = buffer.entry;
    return entry.portal == header.portal && entry.match_bits == header.match_bits &&
           !entry.from.nid.is_any() && !is_among(entry.from.nid, sender_nids);
  });
}

bool MatchTable::is_linked(BufferId id) {
  const std::lock_guard lock{lock_};
  return find_linked(id) != nullptr;
}

std::vector<BufferId> MatchTable::linked_ids() {
  const std::lock_guard lock{lock_};
  std::vector<BufferId> ids;
  for (std::uint32_t slot = 0; slot < slab_.capacity(); ++slot) {
    const Buffer& buffer = *slab_.find(slot);
    if (buffer.hook.is_linked()) ids.push_back(BufferId{buffer.id});
  }
  return ids;
}

}  // namespace ulnet::core
