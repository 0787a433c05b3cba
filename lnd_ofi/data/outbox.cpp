#include "lnd_ofi/data/outbox.hpp"

#include <rdma/fi_errno.h>

#include <ulnet/support/format.hpp>

namespace ulnet::ofi {
namespace {

constexpr std::size_t max_head_bytes = 1 + wire::header16_bytes;
constexpr std::size_t max_offer_bytes =
    max_head_bytes + sizeof(OfferBody) + max_pieces * sizeof(OfferPiece);

bool is_request(const wire::Header& header) {
  return header.type == wire::MessageType::put || header.type == wire::MessageType::get;
}

void append_head(Frame& frame, RecordType type, std::uint8_t bits, const wire::Header& header) {
  using Short = std::span<std::byte, wire::header4_bytes>;
  using Long = std::span<std::byte, wire::header16_bytes>;
  const bool is_short = wire::fits_header4(header);
  frame.append<std::uint8_t>(static_cast<std::uint8_t>(type) | bits |
                             (is_short ? 0 : long_header_bit));
  is_short ? wire::encode_header4(header, Short{frame.grow(Short::extent), Short::extent})
           : wire::encode_header16(header, Long{frame.grow(Long::extent), Long::extent});
}

}  // namespace

Queue<lnd::Send>& Outbox::queue_for(const wire::Header& header) {
  return is_request(header) ? requests_ : responses_;
}

bool Outbox::has_credits(const wire::Header& header, std::uint32_t credits) const {
  return charged_ - released_ + credits <=
         (is_request(header) ? request_credit_window : credit_window);
}

void Outbox::push(lnd::Send& send) {
  set_place(send, Place::queue, nullptr);
  queue_for(send.header).push_back(send);
}

bool Outbox::copy(const wire::Header& header, const lnd::Payload& payload) {
  const std::uint32_t credits = message_credits(payload.size());
  if (!requests_.empty() || !responses_.empty() || !has_credits(header, credits)) return false;
  Frame* frame = nullptr;
  if_memory_allows([&] { frame = frames_.with_room(max_head_bytes + payload.size()); });
  if (frame == nullptr) return false;
  charged_ += credits;
  append_head(*frame, RecordType::message, channel_bit, header);
  payload.copy_to(frame->grow(payload.size()));
  ++worker_.tally.sends_copied;
  worker_.tally.payload_bytes_copied += payload.size();
  return true;
}

Posted Outbox::pump() {
  Posted result = 0;
  if (!verdicts_.empty() || !chunk_requests_.empty() || has_offer_news_)
    result = write_offer_news();
  if (result == 0 && !responses_.empty()) result = write_queue(responses_);
  if (result == 0 && !requests_.empty()) result = write_queue(requests_);
  if (result == 0 && has_chunks_) result = write_chunks();
  return result != 0 ? result : frames_.post();
}

Posted Outbox::write_chunks() {
  constexpr std::size_t head_bytes = 1 + sizeof(ChunkHead);
  const std::size_t most = worker_.provider.frame_bytes - sizeof(FrameHeader) - head_bytes;
  for (Offer& offer : offers_) {
    while (!offer.revoked && offer.sent_bytes < offer.requested_bytes) {
      const auto size = static_cast<std::uint32_t>(
          std::min<std::size_t>(most, offer.requested_bytes - offer.sent_bytes));
      if (const Posted result = frames_.has_room(head_bytes + size) ? 0 : frames_.post()) {
        return result;
      }
      Frame* frame = frames_.with_room(head_bytes + size);
      if (frame == nullptr) return 0;
      frame->append(RecordType::chunk);
      frame->append(ChunkHead{offer.id, size});
      offer.send->payload.slice(offer.sent_bytes, size).copy_to(frame->grow(size));
      offer.sent_bytes += size;
      worker_.tally.payload_bytes_copied += size;
    }
  }
  has_chunks_ = false;
  return 0;
}

Posted Outbox::write_offer_news() {
  for (; !verdicts_.empty(); verdicts_.pop_back()) {
    Frame* frame = frames_.with_room(1 + sizeof(OfferVerdict));
    if (frame == nullptr) return 0;
    frame->append(RecordType::done);
    frame->append(verdicts_.back());
  }
  for (; !chunk_requests_.empty(); chunk_requests_.pop_back()) {
    Frame* frame = frames_.with_room(1 + sizeof(ChunkHead));
    if (frame == nullptr) return 0;
    frame->append(RecordType::request);
    frame->append(chunk_requests_.back());
  }
  if (!has_offer_news_) return 0;
  for (Offer& offer : offers_) {
    if (!offer.needs_revocation && !offer.needs_renewal) continue;
    Frame* frame = frames_.with_room(max_offer_bytes);
    if (frame == nullptr) return 0;
    if (offer.revoked) {
      frame->append(RecordType::revocation);
      frame->append(OfferVerdict{offer.id, true});
    } else {
      if (!expose(offer)) return -FI_ENOMEM;
      frame->append(RecordType::renewal);
      append_pieces(*frame, offer);
    }
    offer.needs_revocation = offer.needs_renewal = false;
  }
  has_offer_news_ = false;
  return 0;
}

Posted Outbox::write_queue(Queue<lnd::Send>& queue) {
  const std::size_t frame_room = worker_.provider.frame_bytes - sizeof(FrameHeader);
  while (lnd::Send* send = queue.front()) {
    const std::uint32_t size = send->header.payload_bytes;
    const bool is_whole = max_head_bytes + size <= frame_room;
    if (!has_credits(send->header, is_whole ? message_credits(size) : offer_credits)) {
      ++worker_.tally.credit_waits;
      return 0;
    }
    // A send stays in its queue, where it can be cancelled, until its frame can leave at once.
    const std::size_t bytes = is_whole ? max_head_bytes + size : max_offer_bytes;
    if (const Posted result = frames_.has_room(bytes) ? 0 : frames_.post()) return result;
    Frame* frame = frames_.with_room(bytes);
    if (frame == nullptr) return 0;
    is_whole ? write_message(*frame, *send) : write_offer(*frame, queue);
  }
  return 0;
}

void Outbox::write_message(Frame& frame, lnd::Send& send) {
  const lnd::Payload payload = payload_of(send);
  const bool is_gathered = payload.size() > max_copied_bytes && frames_.gather(send);
  queue_for(send.header).pop_front();
  charged_ += message_credits(payload.size());
  append_head(frame, RecordType::message, 0, send.header);
  set_place(send, Place::frame, &frame);
  if (is_gathered) return ++worker_.tally.sends_gathered;
  payload.copy_to(frame.grow(payload.size()));
  frame.copied.push_back(send);
  ++worker_.tally.sends_copied;
  worker_.tally.payload_bytes_copied += payload.size();
}

void Outbox::write_offer(Frame& frame, Queue<lnd::Send>& queue) {
  lnd::Send& send = *queue.front();
  lnd::Payload payload = payload_of(send);
  if (!worker_.may_touch(payload, can_read)) {
    return worker_.host.sent(*queue.pop_front(),
                             {Errc::bad_address, lnd::Health::local_aborted, true});
  }
  Offer& offer = worker_.offers.next();
  offer.piece_count = 0;
  if (count_runs(payload) > max_pieces_for(payload.size())) {
    offer.staging = worker_.staging.take();
    payload.copy_to(offer.staging.data());
    offer.pieces[offer.piece_count++] = offer.staging.bytes().first(payload.size());
    ++worker_.tally.bulk_staged;
    worker_.tally.payload_bytes_copied += payload.size();
  } else {
    for (; !payload.empty(); payload = payload.from(offer.pieces[offer.piece_count++].size())) {
      offer.pieces[offer.piece_count] = first_run(payload);
    }
  }
  offers_.push_back(worker_.offers.take());
  offer.send = queue.pop_front();
  offer.id = next_offer_++;
  offer.requested_bytes = offer.sent_bytes = 0;
  offer.revoked = offer.needs_revocation = offer.needs_renewal = false;
  set_place(send, Place::offer, &offer);
  if (const auto exposed = expose(offer); !exposed) {
    finish(offer, {exposed.code(), lnd::Health::local_error, true});
    return worker_.site.node.log(LogLevel::warning,
                                 fmt::format("{}: cannot send to {}: {}", worker_.site.settings.nid,
                                             session_.peer, exposed.error().message()));
  }
  charged_ += offer_credits;
  append_head(frame, RecordType::offer, 0, send.header);
  append_pieces(frame, offer);
  ++worker_.tally.sends_offered;
}

Result<void> Outbox::expose(Offer& offer) {
  for (std::size_t i = 0; i < offer.piece_count; ++i) {
    if (auto done = worker_.fabric.expose(offer.registrations[i], offer.pieces[i]); !done) {
      return done;
    }
  }
  return {};
}

void Outbox::append_pieces(Frame& frame, const Offer& offer) {
  frame.append(OfferBody{offer.id, worker_.fabric.generation(),
                         static_cast<std::uint8_t>(offer.piece_count)});
  for (std::size_t i = 0; i < offer.piece_count; ++i) {
    const RemoteMemory& remote = offer.registrations[i].remote();
    frame.append(
        OfferPiece{remote.address, remote.key, static_cast<std::uint32_t>(offer.pieces[i].size())});
  }
}

bool Outbox::take_credits(std::uint32_t released) {
  if (static_cast<std::int32_t>(released - released_) <= 0) return true;
  if (released - released_ > charged_ - released_) return false;
  released_ = released;
  return true;
}

Offer* Outbox::find_offer(std::uint32_t id) {
  for (Offer& each : offers_) {
    if (each.id == id) return &each;
  }
  return nullptr;
}

bool Outbox::take_request(const ChunkHead& request) {
  Offer* offer = find_offer(request.id);
  if (offer == nullptr) return true;  // The receiver has given it up since.
  if (offer->requested_bytes != 0 || request.size_bytes > offer->send->header.payload_bytes) {
    return false;
  }
  offer->requested_bytes = request.size_bytes;
  return has_chunks_ = true;
}

bool Outbox::take_done(const OfferVerdict& verdict) {
  Offer* offer = find_offer(verdict.id);
  if (offer == nullptr) return false;
  session_.progressed = true;
  finish(*offer, verdict.failed == 0 ? lnd::Outcome{}
                 : offer->revoked    ? lnd::Outcome{Errc::cancelled}
                                     : lnd::Outcome{Errc::io_error, lnd::Health::remote_error});
  return true;
}

void Outbox::finish(Offer& offer, const lnd::Outcome& outcome) {
  for (std::size_t i = 0; i < offer.piece_count; ++i) offer.registrations[i].reset();
  worker_.staging.give_back(offer.staging);
  worker_.offers.give_back(offer);
  worker_.host.sent(*offer.send, outcome);
}

bool Outbox::abort(lnd::Send& send, lnd::Health health) {
  if (place_of(send) == Place::frame) return frames_.release(send, holder_of<Frame>(send));
  if (place_of(send) == Place::offer) {
    Offer& offer = holder_of<Offer>(send);
    if (!std::exchange(offer.revoked, true)) offer.needs_revocation = has_offer_news_ = true;
    return false;
  }
  queue_for(send.header).remove(send);
  worker_.host.sent(send, {Errc::cancelled, health, true});
  return true;
}

void Outbox::renew_offers() {
  for (Offer& offer : offers_) offer.needs_renewal = has_offer_news_ = true;
}

void Outbox::fail_queued(Errc status, lnd::Health health) {
  for (auto* queue : {&responses_, &requests_}) {
    while (lnd::Send* send = queue->pop_front()) worker_.host.sent(*send, {status, health, true});
  }
}

void Outbox::fail_offers(Errc status, lnd::Health health) {
  while (!offers_.empty()) finish(offers_.front(), {status, health});
}

}  // namespace ulnet::ofi
