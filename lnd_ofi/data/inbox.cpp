#include "lnd_ofi/data/inbox.hpp"

namespace ulnet::ofi {

bool Inbox::take(const FrameHeader& header, std::span<const std::byte> records,
                 lnd::Channel& channel) {
  if (!frames_.acknowledge(header.taken) || !outbox_.take_credits(header.released)) return false;
  if ((header.flags & FrameHeader::unnumbered) != 0) return records.empty();
  const auto ahead = static_cast<std::int32_t>(header.number - session_.taken);
  // The sender of a repeated frame has missed its acknowledgement.
  if (ahead < 0 || (header.flags & FrameHeader::wants_ack) != 0) session_.ack_wanted = true;
  if (ahead != 0) [[unlikely]] {
    if (ahead < 0) return true;
    if (ahead >= static_cast<std::int32_t>(frame_window)) return false;
    ++worker_.tally.frames_early;
    early_.try_emplace(header.number, records.begin(), records.end());
    return true;
  }
  if (!take_records(records, channel)) return false;
  while (!early_.empty()) {
    const auto next = early_.extract(session_.taken);
    if (!next) break;
    session_.ack_wanted = true;
    if (!take_records(next.mapped(), channel)) return false;
  }
  return true;
}

bool Inbox::take_records(std::span<const std::byte> records, lnd::Channel& channel) {
  ++session_.taken;
  for (FrameReader rest{records}; !rest.empty();) {
    if (!take_record(rest, channel)) return false;
  }
  return true;
}

bool Inbox::take_record(FrameReader& record, lnd::Channel& channel) {
  std::uint8_t first = 0;
  record.take(first);
  const RecordType type = record_type(first);
  if (type == RecordType::renewal) return reader_.take_renewal(record);
  if (ChunkHead head{}; type == RecordType::request || type == RecordType::chunk) {
    return record.take(head) && (type == RecordType::request ? outbox_.take_request(head)
                                                             : reader_.take_chunk(head, record));
  }
  if (type == RecordType::done || type == RecordType::revocation) {
    OfferVerdict verdict{};
    if (!record.take(verdict)) return false;
    if (type == RecordType::done) return outbox_.take_done(verdict);
    reader_.take_revocation(verdict);
    return true;
  }
  wire::Header header;
  if (!record.take_header(first, header)) return false;
  // A user process does not know its name, and cannot speak for another node.
  if (is_user_process(session_.peer)) header.source = session_.peer;
  if (type != RecordType::message) {
    return type == RecordType::offer && reader_.take_offer(header, record);
  }
  const std::byte* payload = record.take_bytes(header.payload_bytes);
  if (payload == nullptr) return false;
  if (header.source == session_.peer && header.destination.nid == worker_.site.settings.nid &&
      worker_.host.arrived_whole(channel, header, payload)) {
    session_.released += message_credits(header.payload_bytes);
    return true;
  }
  return reader_.take_message(header, payload);
}

}  // namespace ulnet::ofi
