#include "lnd_tcp/protocol/frame_writer.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <ulnet/lnd/payload_check.hpp>

namespace ulnet::tcp {
namespace {

// The payload of a GET is its sink, which stays here.
lnd::Payload outgoing_payload(const lnd::Send& send) {
  return send.header.payload_bytes == 0 ? lnd::Payload{} : send.payload;
}

// The small pieces of a larger payload are left to the kernel too, which survives a bad address.
constexpr std::size_t max_copied_payload_bytes = 16 << 10;

}  // namespace

void FrameWriter::push(lnd::Send& send) {
  send.scratch[1] = 0;
  if (checksums_) [[unlikely]] {
    std::array<std::byte, max_headers_bytes> headers{};
    encode_headers(send, headers);
    Checksum checksum;
    checksum.process_bytes(headers.data(), headers_bytes(version_));
    for (const auto piece : outgoing_payload(send)) {
      checksum.process_bytes(piece.data(), piece.size());
    }
    send.scratch[1] = checksum.checksum();
  }
  queue_.push_back(send);
  queued_bytes_ += frame_bytes(send);
  takes_copies_ = false;
}

void FrameWriter::push_copy(const wire::Header& header, const lnd::Payload& payload) {
  const auto out = std::span{batch->bytes}.subspan(batch->size_bytes);
  const std::size_t headers = headers_bytes(version_);
  batch->size_bytes += headers + header.payload_bytes;
  ++batch->frames;
  takes_copies_ = out.size() >= 2 * (max_headers_bytes + copy_limit_bytes);
  encode_headers(header, 0, out);
  if (header.payload_bytes != 0) payload.copy_to(out.data() + headers);
}

void FrameWriter::return_copies(lnd::Host& host, TimePoint oldest) {
  if (!batch || batch->blocked_since < oldest) return;
  wire::Header header;
  for (std::size_t start = 0, end = 0; start < batch->size_bytes; start = end) {
    const auto frame = std::span{batch->bytes}.subspan(start);
    if (decode_lnet_header(version_, frame, header) != Errc::ok) return;
    end = start + headers_bytes(version_) + header.payload_bytes;
    if (end <= batch->sent_bytes) continue;
    host.copy_failed(header, frame.data() + headers_bytes(version_),
                     start >= batch->sent_bytes && !position_lost_);
  }
}

void FrameWriter::push_acks(std::span<std::uint64_t> cookies) {
  std::sort(cookies.begin(), cookies.end());
  while (!cookies.empty()) {
    std::size_t run = 1;
    while (run < cookies.size() && cookies[run] == cookies[0] + run) ++run;
    if (version_ == 2 || cookies.size() == 1) {
      run = 1;
      push_noop(0, cookies[0]);
    } else if (run > 1) {
      push_noop(cookies[0], cookies[run - 1]);  // Rising: the whole range.
    } else {
      run = 2;
      push_noop(cookies[1], cookies[0]);  // Falling: just these two.
    }
    cookies = cookies.subspan(run);
  }
}

void FrameWriter::push_noop(std::uint64_t first_cookie, std::uint64_t second_cookie) {
  takes_copies_ = false;
  urgent_.resize(urgent_.size() + frame_header_bytes);
  const auto out = std::span{urgent_}.last(frame_header_bytes);
  FrameHeader frame{noop_frame, 0, first_cookie, second_cookie};
  encode_frame_header(frame, out);
  if (!checksums_) return;
  Checksum checksum;
  checksum.process_bytes(out.data(), out.size());
  frame.checksum = checksum.checksum();
  encode_frame_header(frame, out);
}

void FrameWriter::encode_headers(const wire::Header& header, std::uint32_t checksum,
                                 std::span<std::byte> out) const {
  encode_frame_header({.checksum = checksum}, out);
  const auto lnet = out.subspan(frame_header_bytes);
  version_ == 4 ? wire::encode_header16(header, lnet.first<wire::header16_bytes>())
                : wire::encode_header4(header, lnet.first<wire::header4_bytes>());
}

void FrameWriter::encode_headers(const lnd::Send& send, std::span<std::byte> out) const {
  encode_headers(send.header, static_cast<std::uint32_t>(send.scratch[1]), out);
  if (trailer_bytes(send) != 0) {
    store<le32>(out, send.header.payload_bytes + std::uint32_t{trailer_size_bytes},
                payload_length_offset(version_));
  }
}

// The stream goes: the rest of a frame that has begun, the urgent bytes, the other frames.
std::size_t FrameWriter::gather(Gather& out, std::size_t limit_bytes) {
  std::size_t copied = 0;
  const lnd::Send* send = queue_.front();
  if (farewell_due_ || suspect_bytes_ != 0 || front_sent_bytes_ != 0 || has_own_bytes())
      [[unlikely]] {
    send = gather_start(out, limit_bytes, copied);
  }
  while (send != nullptr && gather_frame(*send, 0, out, limit_bytes, copied)) send = send->next;
  return copied;
}

// Takes what comes before the whole frames, and returns the first of those if they may follow.
const lnd::Send* FrameWriter::gather_start(Gather& out, std::size_t limit_bytes,
                                           std::size_t& copied) {
  if (farewell_due_ && queue_.empty()) {
    push_signal(Signal::farewell);
    farewell_due_ = false;
  }
  const bool one_part = suspect_bytes_ != 0;
  const lnd::Send* send = queue_.front();
  if (send != nullptr && (front_sent_bytes_ != 0 || (one_part && !has_own_bytes()))) {
    if (!gather_frame(*send, front_sent_bytes_, out, limit_bytes, copied) || one_part)
      return nullptr;
    send = send->next;
  }
  for (const auto bytes : {std::span{rest_}.subspan(rest_sent_bytes_), std::span{urgent_}}) {
    if (!out.has_room(0)) return nullptr;
    if (!bytes.empty()) out.refer(bytes);
  }
  return one_part ? nullptr : send;
}

// Returns whether all of the frame fitted.
bool FrameWriter::gather_frame(const lnd::Send& send, std::size_t skip, Gather& out,
                               std::size_t limit_bytes, std::size_t& copied) const {
  const std::size_t headers = headers_bytes(version_);
  if (out.size_bytes() >= limit_bytes || !out.has_room(headers)) return false;
  lnd::Payload payload = outgoing_payload(send);
  if (skip == 0) [[likely]] {
    encode_headers(send, out.stage(headers));
  } else if (skip < headers) {
    std::array<std::byte, max_headers_bytes> whole{};
    encode_headers(send, whole);
    std::copy_n(whole.data() + skip, headers - skip, out.stage(headers - skip).data());
  } else {
    payload = payload.from(std::min<std::size_t>(skip - headers, payload.size()));
  }
  const bool may_copy = skip == 0 && payload.size() <= max_copied_payload_bytes;
  for (const auto piece : payload) {
    if (out.size_bytes() >= limit_bytes || !out.has_room(0)) return false;
    if (may_copy && piece.size() <= copy_limit_bytes && out.has_room(piece.size())) {
      std::memcpy(out.stage(piece.size()).data(), piece.data(), piece.size());
      copied += piece.size();
    } else if (const std::size_t room = limit_bytes - out.size_bytes(); piece.size() > 2 * room) {
      out.refer(piece.first(room));
      return false;
    } else {
      out.refer(piece);
    }
  }
  if (trailer_bytes(send) == 0) return true;
  if (!out.has_room(trailer_size_bytes)) return false;
  const std::size_t left = std::min(trailer_size_bytes, frame_bytes(send) - skip);
  std::array<std::byte, trailer_size_bytes> trailer{};
  encode_trailer(Trailer::sound, trailer);
  std::ranges::copy(std::span{trailer}.last(left), out.stage(left).data());
  return true;
}

std::size_t FrameWriter::advance(std::size_t size_bytes, lnd::Host& host) {
  std::size_t completed = 0;
  if (suspect_bytes_ != 0) suspect_bytes_ -= std::min<std::size_t>(suspect_bytes_, size_bytes);
  if (front_sent_bytes_ != 0 && advance_front(size_bytes, host)) ++completed;
  if (has_own_bytes()) advance_own_bytes(size_bytes);
  while (size_bytes != 0 && advance_front(size_bytes, host)) ++completed;
  takes_copies_ = empty() && !checksums_;
  return completed;
}

void FrameWriter::advance_own_bytes(std::size_t& size_bytes) {
  const std::size_t of_rest = std::min(size_bytes, rest_.size() - rest_sent_bytes_);
  rest_sent_bytes_ += of_rest;
  if (rest_sent_bytes_ == rest_.size()) {
    rest_ = Bytes{};
    rest_sent_bytes_ = 0;
  }
  const std::size_t of_urgent = std::min(size_bytes - of_rest, urgent_.size());
  urgent_.erase(urgent_.begin(), urgent_.begin() + static_cast<std::ptrdiff_t>(of_urgent));
  size_bytes -= of_rest + of_urgent;
}

bool FrameWriter::advance_front(std::size_t& size_bytes, lnd::Host& host) {
  const std::size_t left = frame_bytes(*queue_.front()) - front_sent_bytes_;
  const std::size_t size = std::min(left, size_bytes);
  size_bytes -= size;
  queued_bytes_ -= size;
  front_sent_bytes_ = size == left ? 0 : front_sent_bytes_ + size;
  if (size == left) host.sent(*queue_.pop_front(), {});
  return size == left;
}

bool FrameWriter::withdraw(lnd::Send& send) {
  const bool begun = position_lost_ || (&send == queue_.front() && front_sent_bytes_ != 0);
  if (begun || !queue_.remove(send)) return false;
  queued_bytes_ -= frame_bytes(send);
  return true;
}

bool FrameWriter::detach(lnd::Send& send, bool deliver, lnd::Host& host) {
  if (position_lost_ || &send != queue_.front() || front_sent_bytes_ == 0) return false;
  try {
    if (!keep_rest(deliver)) return false;
  } catch (const std::bad_alloc&) {
    return false;
  }
  end_front(Errc::cancelled, host);
  return true;
}

// Puts what the front frame still lacks into rest_.
bool FrameWriter::keep_rest(bool deliver) {
  const lnd::Send& send = *queue_.front();
  const std::size_t headers = headers_bytes(version_), trailer = trailer_bytes(send);
  const lnd::Payload whole = outgoing_payload(send);
  const std::size_t payload_sent =
      std::clamp<std::size_t>(front_sent_bytes_, headers, headers + whole.size()) - headers;
  const lnd::Payload unsent = whole.from(payload_sent);
  const bool sound = unsent.empty() || (deliver && is_readable(unsent));
  if (!sound && trailer == 0) return false;

  Bytes rest(headers + unsent.size() + trailer);
  encode_headers(send, rest);
  if (sound) unsent.copy_to(rest.data() + headers);
  if (trailer != 0) {
    encode_trailer(sound ? Trailer::sound : Trailer::padded, std::span{rest}.last(trailer));
  }
  rest_ = std::move(rest);
  rest_sent_bytes_ = front_sent_bytes_ - payload_sent;
  return true;
}

bool FrameWriter::survive_fault(std::size_t gathered_bytes, lnd::Host& host) {
  if (std::exchange(suspect_bytes_, 0) == 0) {
    suspect_bytes_ = gathered_bytes;
    return true;
  }
  if (queue_.empty()) return false;
  const lnd::Send& send = *queue_.front();
  const bool goes_on = front_sent_bytes_ == 0 || keep_rest(false);
  if (front_sent_bytes_ == 0 && signals_ && send.header.type == wire::MessageType::reply) {
    push_failed_reply(send);
  }
  end_front(Errc::bad_address, host);
  return goes_on;
}

// Without it the GET would wait for its timeout.
void FrameWriter::push_failed_reply(const lnd::Send& send) {
  if (trailer_bytes(send) == 0) return;
  lnd::Send shortest = send;
  shortest.header.payload_bytes = max_bare_payload_bytes + 1;
  urgent_.resize(urgent_.size() + frame_bytes(shortest));
  encode_headers(shortest, std::span{urgent_}.last(frame_bytes(shortest)));
  encode_trailer(Trailer::padded, std::span{urgent_}.last(trailer_size_bytes));
}

void FrameWriter::end_front(Errc status, lnd::Host& host) {
  lnd::Send& send = *queue_.pop_front();
  const std::size_t sent_bytes = std::exchange(front_sent_bytes_, 0);
  queued_bytes_ -= frame_bytes(send) - sent_bytes;
  host.sent(send, {.status = status, .never_left = sent_bytes == 0});
}

void FrameWriter::fail_all(lnd::Host& host, Errc status, lnd::Health health) {
  while (lnd::Send* send = queue_.pop_front()) {
    const bool begun = std::exchange(front_sent_bytes_, 0) != 0 || position_lost_;
    host.sent(*send, {.status = status, .health = health, .never_left = !begun});
  }
}

}  // namespace ulnet::tcp
