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
      if (last_payload_bytes_ > small_payload_bytes &&
          !is_writable(wanted_.slice(0, std::min<std::size_t>(size, wanted_.size()))))
          [[unlikely]] {
        discard_rest(Errc::bad_address);
      }
      const std::size_t kept = std::min<std::size_t>(size, wanted_.size());
      wanted_.slice(0, kept).copy_from(rest.data());
      harvest.payload_bytes_copied += kept;
      if (claimed_checksum_ != 0) checksum_.process_bytes(rest.data(), size);
      rest = rest.subspan(size);
      advance_payload(size, harvest);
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
  advance_payload(size_bytes, harvest);
}

void FrameReader::skip_held(Errc status) {
  discard_rest(status);
  resume();
}

void FrameReader::discard_rest(Errc status) {
  wanted_ = {};
  if (receive_ != nullptr) host_.received(*std::exchange(receive_, nullptr), status);
}

void FrameReader::abandon(Errc status) {
  state_ = State::failed;
  trailer_due_ = false;
  discard_rest(status);
}

std::size_t FrameReader::headers_length(std::span<const std::byte> start) const {
  if (trailer_due_) return trailer_size_bytes;
  const bool lnet = start.size() >= 4 && load<le32>(start).get(swapped_) == lnet_frame;
  return lnet ? headers_bytes(version_) : frame_header_bytes;
}

std::size_t FrameReader::take_headers(std::span<const std::byte> bytes, Harvest& harvest) {
  if (channel_ != nullptr && partial_bytes_ == 0 && !trailer_due_ && !swapped_) {
    if (const std::size_t used = take_whole_messages(bytes, harvest)) return used;
  }
  if (const auto length = headers_length(bytes); partial_bytes_ == 0 && length <= bytes.size()) {
    begin_frame(bytes.first(length), harvest);
    return length;
  }
  return take_split_headers(bytes, harvest);
}

std::size_t FrameReader::take_split_headers(std::span<const std::byte> bytes, Harvest& harvest) {
  const auto gathered = [&] { return std::span{partial_}.first(partial_bytes_); };
  const std::size_t size = std::min(bytes.size(), headers_length(gathered()) - partial_bytes_);
  std::copy_n(bytes.data(), size, partial_.data() + partial_bytes_);
  partial_bytes_ += size;
  if (partial_bytes_ == headers_length(gathered())) {
    begin_frame(gathered(), harvest);
    partial_bytes_ = 0;
  }
  return size;
}

// An LNET frame with no checksum or cookie, from the peer's NID to the recipient's.
bool FrameReader::is_plain_and_for_us(std::span<const std::byte> frame) const {
  if (((load<le64>(frame) ^ lnet_frame) | load<le64>(frame, 8) | load<le64>(frame, 16)) != 0)
    return false;
  const auto nids = frame.subspan(frame_header_bytes);
  if (version_ != 4)
    return load<le64>(nids) == recipient_->nid.nid4() && load<le64>(nids, 8) == peer_.nid.nid4();
  return load<Nid::Bytes>(nids) == recipient_->nid.bytes() &&
         load<Nid::Bytes>(nids, sizeof(Nid::Bytes)) == peer_.nid.bytes();
}

// Returns how many bytes it has used. It leaves whatever is unusual or wrong to begin_frame(). That
// includes a larger payload, whose sink is checked before it is written.
std::size_t FrameReader::take_whole_messages(std::span<const std::byte> bytes, Harvest& harvest) {
  const std::size_t headers = headers_bytes(version_);
  wire::Header header{{recipient_->nid}, peer_};
  auto rest = bytes;
  while (rest.size() >= headers && is_plain_and_for_us(rest) &&
         wire::detail::decode_tail(rest.first(headers).last<sizeof(wire::detail::RawTail)>(),
                                   header) == Errc::ok &&
         (header.source.pid == peer_.pid || is_user_process(peer_))) {
    const std::size_t size = headers + header.payload_bytes;
    const bool has_trailer = header.payload_bytes > max_bare_payload_bytes && signals_;
    if (has_trailer) header.payload_bytes -= trailer_size_bytes;
    if (size > rest.size() || header.payload_bytes > small_payload_bytes ||
        (has_trailer && load<le32>(rest, size - trailer_size_bytes) !=
                            static_cast<std::uint32_t>(Trailer::sound))) {
      break;
    }
    header.source.pid = peer_.pid;
    if (!host_.arrived_whole(*channel_, header, rest.data() + headers)) {
      trailer_due_ = has_trailer;
      claimed_checksum_ = 0;
      begin_message(header, harvest);
      return bytes.size() - rest.size() + headers;
    }
    ++harvest.frames;
    harvest.payload_bytes_copied += last_payload_bytes_ = header.payload_bytes;
    harvest.small_payload |= is_urgent(header);
    rest = rest.subspan(size);
  }
  return bytes.size() - rest.size();
}

void FrameReader::begin_frame(std::span<const std::byte> headers, Harvest& harvest) {
  if (trailer_due_) return take_trailer(headers, harvest);
  const FrameHeader frame = decode_frame_header(headers, swapped_);
  if (frame.type != lnet_frame && frame.type != noop_frame) [[unlikely]] {
    return reject("it sent a frame of unknown type");
  }
  if ((frame.request_cookie | frame.ack_cookie) != 0 && !accept_cookies(frame)) return;
  claimed_checksum_ = frame.checksum;
  if (claimed_checksum_ != 0) [[unlikely]] {
    begin_checksum(headers);
  }
  if (frame.type == noop_frame) return take_noop(frame, harvest);

  const std::size_t offset = payload_length_offset(version_);
  if (const std::uint32_t length = load<le32>(headers, offset);
      length > max_bare_payload_bytes && signals_) {
    // The length counts the trailer, and with it could exceed what the codec allows.
    trailer_due_ = true;
    std::memmove(partial_.data(), headers.data(), headers.size());
    store<le32>(partial_, length - std::uint32_t{trailer_size_bytes}, offset);
    headers = partial_;
  }
  wire::Header header;
  if (const Errc status = decode_lnet_header(version_, headers, header); status != Errc::ok)
      [[unlikely]] {
    return reject(status == Errc::too_large
                      ? "it sent an LNet header with a payload length that its type cannot have"
                      : "it sent an LNet header with an unknown type or a malformed NID");
  }
  if (is_user_process(peer_)) header.source = peer_;
  begin_message(header, harvest);
}

void FrameReader::begin_message(const wire::Header& header, Harvest& harvest) {
  payload_left_ = last_payload_bytes_ = header.payload_bytes;
  harvest.small_payload |= is_urgent(header) && header.payload_bytes <= small_payload_bytes;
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
  if (const Signal kind = kind_of_signal(frame.request_cookie);
      signals_ && frame.ack_cookie == 0 && kind >= Signal::offer && kind <= Signal::declined) {
    harvest.shortcut_signal = frame.request_cookie;
  }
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

void FrameReader::advance_payload(std::size_t size_bytes, Harvest& harvest) {
  payload_left_ -= static_cast<std::uint32_t>(size_bytes);
  wanted_ = size_bytes < wanted_.size() ? wanted_.from(size_bytes) : lnd::Payload{};
  if (payload_left_ != 0) return;
  state_ = State::headers;
  if (!trailer_due_) end_frame(harvest);
}

void FrameReader::end_frame(Harvest& harvest) {
  if (claimed_checksum_ != 0 && claimed_checksum_ != checksum_.checksum()) [[unlikely]] {
    return reject("it sent a frame with a wrong checksum");
  }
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
