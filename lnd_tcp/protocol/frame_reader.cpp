#include "lnd_tcp/protocol/frame_reader.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include <ulnet/lnd/payload_check.hpp>

namespace ulnet::tcp {

std::size_t FrameReader::consume(std::span<const std::byte> bytes, Harvest& harvest) {
  auto rest = bytes;
  for (;;) {
    if (state_ == State::headers && !rest.empty()) rest = rest.subspan(take_headers(rest, harvest));
    if (state_ == State::payload) {
      const std::size_t size = std::min<std::size_t>(rest.size(), payload_left_);
      if (last_payload_bytes_ > small_payload_bytes) check_destination(size);
      const std::size_t kept = std::min<std::size_t>(size, wanted_.size());
      wanted_.slice(0, kept).copy_from(rest.data());
      harvest.payload_bytes_copied += kept;
      if (claimed_checksum_ != 0) checksum_.process_bytes(rest.data(), size);
      rest = rest.subspan(size);
      advance_payload(size);
      if (payload_left_ == 0) end_payload(harvest);
    }
    if (state_ != State::headers || rest.empty()) return bytes.size() - rest.size();
  }
}

void FrameReader::placed(std::size_t size_bytes, Harvest& harvest) {
  assert(size_bytes != 0 && size_bytes <= destination().size());
  if (claimed_checksum_ != 0) {
    for (const auto piece : wanted_.slice(0, size_bytes)) {
      checksum_.process_bytes(piece.data(), piece.size());
    }
  }
  advance_payload(size_bytes);
  if (payload_left_ == 0) end_payload(harvest);
}

void FrameReader::resume() {
  assert(held());
  begin_payload();
}

void FrameReader::skip_held(Errc status) {
  assert(held());
  host_.received(*std::exchange(receive_, nullptr), status);
  begin_payload();
}

void FrameReader::discard_rest(Errc status) {
  wanted_ = {};
  if (receive_ != nullptr) host_.received(*std::exchange(receive_, nullptr), status);
}

void FrameReader::check_destination(std::size_t size_bytes) {
  if (!is_writable(wanted_.slice(0, std::min<std::size_t>(size_bytes, wanted_.size())))) {
    discard_rest(Errc::bad_address);
  }
}

void FrameReader::abandon(Errc status) {
  state_ = State::failed;
  trailer_due_ = false;
  if (receive_ != nullptr) host_.received(*std::exchange(receive_, nullptr), status);
}

std::size_t FrameReader::headers_length(std::span<const std::byte> start) const {
  if (trailer_due_) return trailer_size_bytes;
  const bool lnet = start.size() >= 4 && load<le32>(start).get(swapped_) == lnet_frame;
  return lnet ? headers_bytes(version_) : frame_header_bytes;
}

std::size_t FrameReader::take_headers(std::span<const std::byte> bytes, Harvest& harvest) {
  if (const auto length = headers_length(bytes); partial_bytes_ == 0 && length <= bytes.size()) {
    return length + begin_frame(bytes.first(length), bytes.subspan(length), harvest);
  }
  return take_split_headers(bytes, harvest);
}

std::size_t FrameReader::take_split_headers(std::span<const std::byte> bytes, Harvest& harvest) {
  const auto gathered = [&] { return std::span{partial_}.first(partial_bytes_); };
  const std::size_t size = std::min(bytes.size(), headers_length(gathered()) - partial_bytes_);
  std::copy_n(bytes.data(), size, partial_.data() + partial_bytes_);
  partial_bytes_ += size;
  if (partial_bytes_ == headers_length(gathered())) {
    begin_frame(gathered(), {}, harvest);
    partial_bytes_ = 0;
  }
  return size;
}

// Returns how many of the bytes behind the headers it has used.
std::size_t FrameReader::begin_frame(std::span<const std::byte> headers,
                                     std::span<const std::byte> behind, Harvest& harvest) {
  if (trailer_due_) return take_trailer(headers, harvest), 0;
  const FrameHeader frame = decode_frame_header(headers, swapped_);
  if (frame.type != lnet_frame && frame.type != noop_frame) [[unlikely]] {
    return reject("it sent a frame of unknown type"), 0;
  }
  if ((frame.request_cookie | frame.ack_cookie) != 0 && !accept_cookies(frame)) return 0;
  claimed_checksum_ = frame.checksum;
  if (claimed_checksum_ != 0) [[unlikely]] {
    begin_checksum(headers);
  }
  if (frame.type == noop_frame) return take_noop(frame, harvest), 0;

  wire::Header header;
  if (!decode_message(headers, header)) return 0;
  last_payload_bytes_ = header.payload_bytes;
  harvest.small_payload |= is_urgent(header) && header.payload_bytes <= small_payload_bytes;
  if (!deliver_whole(header, behind)) return begin_message(header), 0;
  ++harvest.frames;
  harvest.payload_bytes_copied += header.payload_bytes;
  return header.payload_bytes + (std::exchange(trailer_due_, false) ? trailer_size_bytes : 0);
}

bool FrameReader::decode_message(std::span<const std::byte> headers, wire::Header& header) {
  const std::size_t offset = payload_length_offset(version_);
  if (const std::uint32_t length = load<le32>(headers, offset);
      length > max_bare_payload_bytes && signals_) {
    // The length counts the trailer, and with it could exceed what the codec allows.
    trailer_due_ = true;
    std::memmove(partial_.data(), headers.data(), headers.size());
    store<le32>(partial_, length - std::uint32_t{trailer_size_bytes}, offset);
    headers = partial_;
  }
  const Errc status = decode_lnet_header(version_, headers, header);
  if (status != Errc::ok) [[unlikely]] {
    reject(status == Errc::too_large
               ? "it sent an LNet header with a payload length that its type cannot have"
               : "it sent an LNet header with an unknown type or a malformed NID");
  }
  if (is_user_process(peer_)) header.source = peer_;
  return status == Errc::ok;
}

// The sink of a larger payload is checked before it is written, which the host would not do.
bool FrameReader::deliver_whole(const wire::Header& header, std::span<const std::byte> behind) {
  const std::size_t size = header.payload_bytes;
  if (channel_ == nullptr || (cookie_ | claimed_checksum_) != 0 || size > behind.size())
    return false;
  if (trailer_due_ && (size + trailer_size_bytes > behind.size() ||
                       load<le32>(behind, size) != static_cast<std::uint32_t>(Trailer::sound))) {
    return false;
  }
  return size <= small_payload_bytes && header.source == peer_ &&
         header.destination.nid == recipient_->nid &&
         host_.arrived_whole(*channel_, header, behind.data());
}

void FrameReader::begin_message(const wire::Header& header) {
  payload_left_ = header.payload_bytes;
  lnd::Verdict verdict{lnd::Verdict::place};
  if (recipient_ != nullptr && recipient_->screen && header.source.nid != peer_.nid) {
    verdict.kind = recipient_->screen(header.source.nid, peer_);
  }
  if (verdict.kind == lnd::Verdict::place) verdict = host_.arrived(header, peer_);
  if (verdict.kind == lnd::Verdict::protocol_error) [[unlikely]] {
    return reject("it sent a message that breaks LNet's rules");
  }
  receive_ = verdict.kind == lnd::Verdict::drop ? nullptr : verdict.receive;
  if (receive_ != nullptr) receive_->scratch[0] = tag_;
  if (verdict.kind != lnd::Verdict::hold) return begin_payload();
  state_ = State::held;
}

void FrameReader::take_trailer(std::span<const std::byte> bytes, Harvest& harvest) {
  const std::uint32_t trailer = load<le32>(bytes);
  const bool padded = trailer == static_cast<std::uint32_t>(Trailer::padded);
  if (!padded && trailer != static_cast<std::uint32_t>(Trailer::sound)) [[unlikely]] {
    return reject("it did not say whether a payload was sound");
  }
  trailer_due_ = false;
  if (padded) discard_rest(Errc::truncated);
  end_frame(harvest);
}

// A signal that we do not know is ignored, so a later release may add some.
void FrameReader::take_noop(const FrameHeader& frame, Harvest& harvest) {
  const auto is = [&](Signal signal) {
    return signals_ && frame.ack_cookie == 0 &&
           frame.request_cookie == static_cast<std::uint64_t>(signal);
  };
  harvest.noop = true;
  harvest.keepalive |= frame.request_cookie == 0;
  harvest.stalled |= is(Signal::stalled);
  harvest.farewell |= is(Signal::farewell);
  end_frame(harvest);
}

bool FrameReader::accept_cookies(const FrameHeader& frame) {
  const bool noop = frame.type == noop_frame;
  const bool keepalive = version_ > 2 && frame.ack_cookie == keepalive_cookie &&
                         (!noop || frame.request_cookie <= keepalive_cookie);
  if (frame.ack_cookie != 0 && !keepalive) {
    // We never ask for an ACK, so none can be due.
    reject("it acknowledged a zero-copy cookie that was not outstanding");
  } else if (!noop && frame.request_cookie == keepalive_cookie && version_ > 2) {
    reject("it used the keepalive cookie for a zero-copy request");
  } else if (!noop) {
    cookie_ = frame.request_cookie;
  }
  return !failed();
}

void FrameReader::begin_checksum(std::span<const std::byte> headers) {
  checksum_.reset();
  if (version_ != 2) return;  // Later versions sum the payload alone.
  constexpr std::uint32_t blank_checksum = 0;
  checksum_.process_bytes(headers.data(), 4);
  checksum_.process_bytes(&blank_checksum, 4);
  checksum_.process_bytes(headers.data() + 8, headers.size() - 8);
}

void FrameReader::begin_payload() {
  // For a GET the host names the data of the answer, which a REPLY will carry.
  wanted_ = receive_ != nullptr && payload_left_ != 0 ? receive_->payload : lnd::Payload{};
  assert(wanted_.size() <= payload_left_);
  state_ = State::payload;
}

void FrameReader::advance_payload(std::size_t size_bytes) {
  payload_left_ -= static_cast<std::uint32_t>(size_bytes);
  wanted_ = size_bytes < wanted_.size() ? wanted_.from(size_bytes) : lnd::Payload{};
}

void FrameReader::end_payload(Harvest& harvest) {
  if (!trailer_due_) return end_frame(harvest);
  state_ = State::headers;
}

void FrameReader::end_frame(Harvest& harvest) {
  if (claimed_checksum_ != 0 && claimed_checksum_ != checksum_.checksum()) [[unlikely]] {
    return reject("it sent a frame with a wrong checksum");
  }
  state_ = State::headers;
  ++harvest.frames;
  // A kernel peer reuses its pages only once it has the ACK, even if we dropped the message.
  if (cookie_ != 0) harvest.cookies.push_back(std::exchange(cookie_, 0));
  if (receive_ != nullptr) host_.received(*std::exchange(receive_, nullptr), Errc::ok);
}

void FrameReader::reject(const char* problem) {
  problem_ = problem;
  abandon(Errc::protocol_error);
}

}  // namespace ulnet::tcp
