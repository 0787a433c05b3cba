#include "lnd_tcp/protocol/frame_writer.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace ulnet::tcp {
namespace {

// The payload of a GET is its sink, which stays here.
lnd::Payload outgoing_payload(const lnd::Send& send) {
  return send.header.payload_bytes == 0 ? lnd::Payload{} : send.payload;
}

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
}

void FrameWriter::push_keepalive() { push_noop(0, version_ == 2 ? 0 : keepalive_cookie); }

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

void FrameWriter::encode_headers(const lnd::Send& send, std::span<std::byte> out) const {
  encode_frame_header({.checksum = static_cast<std::uint32_t>(send.scratch[1])}, out);
  const auto lnet = out.subspan(frame_header_bytes);
  if (version_ == 4) {
    wire::encode_header16(send.header, lnet.first<wire::header16_bytes>());
  } else {
    wire::encode_header4(send.header, lnet.first<wire::header4_bytes>());
  }
}

// The stream goes: the rest of a frame that has begun, the urgent bytes, the other frames.
std::size_t FrameWriter::gather(Gather& out, std::size_t limit_bytes) {
  std::size_t copied = 0;
  const lnd::Send* send = queue_.front();
  if (front_sent_bytes_ != 0) {
    if (!gather_frame(*send, front_sent_bytes_, out, limit_bytes, copied)) return copied;
    send = send->next;
  }
  if (!urgent_.empty()) {
    if (!out.has_room(0)) return copied;
    out.refer(urgent_);
  }
  while (send != nullptr && gather_frame(*send, 0, out, limit_bytes, copied)) send = send->next;
  return copied;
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
    payload = payload.from(skip - headers);
  }
  for (const auto piece : payload) {
    if (out.size_bytes() >= limit_bytes || !out.has_room(0)) return false;
    if (piece.size() <= copy_limit_bytes && out.has_room(piece.size())) {
      std::memcpy(out.stage(piece.size()).data(), piece.data(), piece.size());
      copied += piece.size();
    } else if (const std::size_t room = limit_bytes - out.size_bytes(); piece.size() > 2 * room) {
      out.refer(piece.first(room));
      return false;
    } else {
      out.refer(piece);
    }
  }
  return true;
}

std::size_t FrameWriter::advance(std::size_t size_bytes, lnd::Host& host) {
  std::size_t completed = 0;
  if (front_sent_bytes_ != 0 && advance_front(size_bytes, host)) ++completed;
  if (!urgent_.empty()) {
    const std::size_t size = std::min(size_bytes, urgent_.size());
    urgent_.erase(urgent_.begin(), urgent_.begin() + static_cast<std::ptrdiff_t>(size));
    size_bytes -= size;
  }
  while (size_bytes != 0 && advance_front(size_bytes, host)) ++completed;
  return completed;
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

void FrameWriter::fail_all(lnd::Host& host, Errc status, lnd::Health health) {
  while (lnd::Send* send = queue_.pop_front()) {
    const bool begun = std::exchange(front_sent_bytes_, 0) != 0 || position_lost_;
    host.sent(*send, {.status = status, .health = health, .never_left = !begun});
  }
  queued_bytes_ = 0;
  urgent_.clear();
}

}  // namespace ulnet::tcp
