#include "lnd_ofi/data/reader.hpp"

#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <atomic>

namespace ulnet::ofi {
namespace {

// Enough to keep a link full, and few enough that small messages do not wait long behind them.
constexpr unsigned max_reads = 8;

// Returns the size of the pieces, or 0 if the record is malformed.
std::uint64_t take_pieces(FrameReader& record, OfferBody& offer,
                          std::array<OfferPiece, max_pieces>& pieces) {
  if (!record.take(offer) || offer.pieces > pieces.size()) return 0;
  std::uint64_t total = 0;
  for (OfferPiece& piece : std::span{pieces}.first(offer.pieces)) {
    if (!record.take(piece)) return 0;
    total += piece.size_bytes;
  }
  return total;
}

// The Receive of a GET has the memory that its REPLY will send, and a GET has no bytes to place.
void place(const lnd::Receive& receive, std::span<const std::byte> bytes) {
  const std::size_t size = std::min<std::size_t>(receive.payload.size(), bytes.size());
  receive.payload.slice(0, size).copy_from(bytes.data());
}

Arrival& arrival_of(const lnd::Receive& receive) {
  return *reinterpret_cast<Arrival*>(receive.scratch[1]);
}

}  // namespace

// Asks the core about a message. An arrival that the core wants is then in held_.
bool Reader::admit(Arrival& arrival, const wire::Header& header, std::uint32_t credits) {
  if (credits_in_use_ + credits > credit_window) return false;
  const lnd::Verdict verdict = worker_.host.arrived(header, session_.peer);
  arrival.receive = verdict.receive;
  if (verdict.receive == nullptr) {
    session_.released += credits;
    return verdict.kind == lnd::Verdict::drop;
  }
  held_.push_back(worker_.arrivals.take());
  verdict.receive->scratch[0] = reinterpret_cast<std::uintptr_t>(&session_.connection);
  verdict.receive->scratch[1] = reinterpret_cast<std::uintptr_t>(&arrival);
  credits_in_use_ += arrival.credits = credits;
  arrival.held = verdict.kind == lnd::Verdict::hold;
  return true;
}

bool Reader::take_message(const wire::Header& header, const std::byte* payload) {
  Arrival& arrival = worker_.arrivals.next();
  arrival.is_offer = false;
  if (!admit(arrival, header, message_credits(header.payload_bytes))) return false;
  if (arrival.receive == nullptr) return true;
  if (arrival.held) {
    arrival.payload.assign(payload, payload + header.payload_bytes);
  } else {
    place(*arrival.receive, {payload, header.payload_bytes});
    finish(arrival, Errc::ok);
  }
  return true;
}

bool Reader::take_offer(const wire::Header& header, FrameReader& record) {
  Arrival& arrival = worker_.arrivals.next();
  arrival.is_offer = true;
  arrival.started = false;
  arrival.placed_bytes = 0;
  const std::uint64_t size = take_pieces(record, arrival.offer, arrival.pieces);
  if (size == 0 || size != header.payload_bytes || outbox_.is_flooded() ||
      !admit(arrival, header, offer_credits)) {
    return false;
  }
  if (arrival.receive == nullptr) {
    outbox_.report_done(arrival.offer.id, false);
  } else if (!arrival.held) {
    begin(arrival);
  }
  return true;
}

Arrival* Reader::find_offer(std::uint32_t id) {
  for (Arrivals* list : {&reading_, &held_}) {
    for (Arrival& each : *list) {
      if (each.is_offer && each.offer.id == id) return &each;
    }
  }
  return nullptr;  // It is done, and its sender has yet to hear that.
}

bool Reader::take_renewal(FrameReader& record) {
  OfferBody offer{};
  std::array<OfferPiece, max_pieces> pieces{};
  if (take_pieces(record, offer, pieces) == 0) return false;
  Arrival* arrival = find_offer(offer.id);
  if (arrival == nullptr) return true;
  const auto is_same_size = [](const OfferPiece& one, const OfferPiece& other) {
    return one.size_bytes == other.size_bytes;
  };
  if (!std::ranges::equal(std::span{pieces}.first(offer.pieces),
                          std::span{arrival->pieces}.first(arrival->offer.pieces), is_same_size)) {
    return false;
  }
  arrival->offer = offer;
  arrival->pieces = pieces;
  return true;
}

bool Reader::take_chunk(const ChunkHead& head, FrameReader& record) {
  const std::byte* bytes = record.take_bytes(head.size_bytes);
  if (bytes == nullptr || worker_.provider.can_read) return false;
  Arrival* arrival = find_offer(head.id);
  if (arrival == nullptr) return true;
  const lnd::Payload& payload = arrival->receive->payload;
  if (!arrival->started || head.size_bytes > payload.size() - arrival->placed_bytes) return false;
  payload.slice(arrival->placed_bytes, head.size_bytes).copy_from(bytes);
  arrival->placed_bytes += head.size_bytes;
  session_.progressed = true;
  if (arrival->placed_bytes == payload.size()) finish(*arrival, Errc::ok);
  return true;
}

void Reader::take_revocation(const OfferVerdict& verdict) {
  Arrival* arrival = find_offer(verdict.id);
  if (arrival == nullptr) return;
  arrival->revoked = true;
  if (!arrival->posted) finish(*arrival, Errc::cancelled);
}

void Reader::resume(lnd::Receive& receive) {
  Arrival& arrival = arrival_of(receive);
  arrival.held = false;
  if (arrival.is_offer) return begin(arrival);
  place(receive, arrival.payload);
  finish(arrival, Errc::ok);
}

void Reader::abort(lnd::Receive& receive) {
  Arrival& arrival = arrival_of(receive);
  arrival.unwanted = true;
  if (!arrival.posted) finish(arrival, Errc::cancelled);
}

void Reader::begin(Arrival& arrival) {
  const lnd::Payload& payload = arrival.receive->payload;
  if (payload.empty()) return finish(arrival, Errc::ok);
  if (!worker_.may_touch(payload, can_write)) return finish(arrival, Errc::bad_address);
  arrival.hook.unlink();
  reading_.push_back(arrival);
  if (worker_.provider.can_read) return;
  arrival.started = true;
  outbox_.request(arrival.offer.id, payload.size());
}

Posted Reader::pump() {
  if (!worker_.provider.can_read) return 0;
  // shm copies inside the call, so a second read would only delay the end of the first.
  const unsigned most = worker_.provider.is_shm ? 1 : max_reads;
  unsigned count = 0;
  for (auto next = reading_.begin(); next != reading_.end() && count++ < most;) {
    Arrival& arrival = *next++;
    if (!arrival.posted && (arrival.revoked || arrival.unwanted)) {  // Its read was cut off.
      finish(arrival, Errc::cancelled);
      continue;
    }
    // The keys of another generation are void, or belong to an address that is yet to be heard.
    if (arrival.posted || arrival.offer.generation != session_.peer_generation) continue;
    if (const Posted result = read_next(arrival)) return result;
  }
  return 0;
}

Posted Reader::read_next(Arrival& arrival) {
  const lnd::Payload& payload = arrival.receive->payload;
  if (!arrival.started && count_runs(payload) > max_pieces_for(payload.size())) {
    arrival.staging = worker_.staging.take();
    ++worker_.tally.bulk_staged;
  }
  arrival.started = true;
  if (arrival.placed_bytes == payload.size()) {
    // The shm provider reads with this CPU, which must not read the guard before the payload.
    std::atomic_thread_fence(std::memory_order_acquire);
    return read(arrival, std::as_writable_bytes(std::span{&arrival.guard, 1}), session_.peer_guard);
  }
  const OfferPiece* piece = arrival.pieces.data();
  std::size_t offset = arrival.placed_bytes;
  for (; offset >= piece->size_bytes; ++piece) offset -= piece->size_bytes;
  const auto room =
      arrival.staging.size() != 0
          ? arrival.staging.bytes().first(payload.size()).subspan(arrival.placed_bytes)
          : first_run(payload.from(arrival.placed_bytes));
  return read(arrival, room.first(std::min(room.size(), piece->size_bytes - offset)),
              {piece->address + offset, piece->key});
}

Posted Reader::read(Arrival& arrival, std::span<std::byte> into, const RemoteMemory& from) {
  Fabric& fabric = worker_.fabric;
  auto descriptor = fabric.descriptor_of(into);
  if (!descriptor) {
    if (!arrival.registration && !fabric.register_local(arrival.registration, into)) {
      return -FI_ENOMEM;
    }
    descriptor = arrival.registration.descriptor();
  }
  const Posted result = fi_read(fabric.endpoint(), into.data(), into.size(), *descriptor,
                                session_.address, from.address, from.key, &arrival.context);
  if (result != 0) return result;
  session_.begin(arrival);
  arrival.reading_bytes = into.size();
  return 0;
}

void Reader::completed(Arrival& arrival, bool succeeded) {
  arrival.registration.reset();
  if (arrival.revoked || arrival.unwanted) return finish(arrival, Errc::cancelled);
  if (!succeeded) return;
  session_.progressed = true;
  const lnd::Payload& payload = arrival.receive->payload;
  if (arrival.placed_bytes == payload.size()) {
    // shm reads even from a sender that has ended the connection and released the memory. Such a
    // sender has cleared its guard before.
    if (arrival.guard != session_.peer_token.secret) return finish(arrival, Errc::connection_lost);
  } else {
    ++worker_.tally.reads;
    worker_.tally.read_bytes += arrival.reading_bytes;
    arrival.placed_bytes += arrival.reading_bytes;
    if (arrival.placed_bytes < payload.size() || worker_.provider.is_shm) return;
  }
  if (arrival.staging.size() != 0) payload.copy_from(arrival.staging.data());
  finish(arrival, Errc::ok);
}

void Reader::finish(Arrival& arrival, Errc status) {
  // A payload that this side has given up on counts as delivered, as one that matched nothing does.
  if (arrival.is_offer) {
    outbox_.report_done(arrival.offer.id, status != Errc::ok && !arrival.unwanted);
  }
  release(arrival, status);
}

void Reader::release(Arrival& arrival, Errc status) {
  credits_in_use_ -= arrival.credits;
  session_.released += arrival.credits;
  arrival.revoked = arrival.unwanted = false;
  arrival.payload = std::vector<std::byte>{};
  arrival.registration.reset();
  worker_.staging.give_back(arrival.staging);
  worker_.arrivals.give_back(arrival);
  worker_.host.received(*arrival.receive, status);
}

void Reader::forget_posted() {
  for (Arrival& each : reading_) each.posted = false;
}

void Reader::end(Errc status) {
  for (Arrivals* list : {&reading_, &held_}) {
    while (!list->empty()) release(list->front(), status);
  }
}

}  // namespace ulnet::ofi
