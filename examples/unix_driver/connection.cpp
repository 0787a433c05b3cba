#include "connection.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace unix_driver {

std::size_t Connection::send_pieces(std::span<iovec> pieces) {
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  const auto count = ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
  if (count >= 0) return count;
  // After EPIPE, read() delivers what the peer has left us, and then sees the end.
  if (errno != EAGAIN && (errno != EPIPE || held_)) failure_ = Errc::connection_lost;
  return 0;
}

bool Connection::write() {
  bool moved = false;
  while (!rest_.empty()) {
    iovec piece{rest_.data(), rest_.size()};
    const auto count = static_cast<std::ptrdiff_t>(send_pieces({&piece, 1}));
    if (count == 0) return moved;
    moved = true;
    rest_.erase(rest_.begin(), rest_.begin() + count);
  }
  while (!queue_.empty() && failure_ == Errc::ok) {
    lnd::Send& send = *queue_.front();
    std::array<std::byte, wire::header16_bytes> header;
    wire::encode_header(send.header, header);
    // A GET's payload is its sink, which this driver leaves to the REPLY.
    const lnd::Payload payload = send.payload.slice(0, send.header.payload_bytes);

    std::array<iovec, 1 + max_fragments> pieces;
    std::size_t used = 0;
    const std::size_t of_header = std::min(written_, header.size());
    pieces[used++] = {header.data() + of_header, header.size() - of_header};
    for (const auto piece : payload.from(written_ - of_header)) {
      pieces[used++] = {piece.data(), piece.size()};
    }
    const std::size_t count = send_pieces(std::span{pieces}.first(used));
    if (count == 0) break;
    moved = true;
    written_ += count;
    if (written_ < header.size() + payload.size()) continue;
    written_ = 0;
    queue_.pop_front();
    host_.sent(send, {});
  }
  return moved;
}

bool Connection::read() {
  constexpr int most_steps = 64;  // So that one peer cannot keep the worker.
  int steps = 0;
  while (steps < most_steps && !held_ && failure_ == Errc::ok &&
         (header_read_ < header_.size() ? read_header() : read_payload())) {
    ++steps;
  }
  return steps > 0;
}

std::size_t Connection::read_into(std::span<std::byte> room) {
  const auto count = ::recv(socket_.get(), room.data(), room.size(), 0);
  if (count > 0) return count;
  if (count == 0 || errno != EAGAIN) failure_ = Errc::connection_lost;
  return 0;
}

bool Connection::read_header() {
  const std::size_t count = read_into(std::span{header_}.subspan(header_read_));
  header_read_ += count;
  if (header_read_ < header_.size()) return count > 0;

  wire::Header header;
  failure_ = wire::decode_header(header_, header);
  if (failure_ != Errc::ok) return false;
  const lnd::Verdict verdict = host_.arrived(header, peer_);
  if (verdict.kind == lnd::Verdict::protocol_error) failure_ = Errc::protocol_error;
  held_ = verdict.kind == lnd::Verdict::hold;
  receive_ = verdict.receive;
  payload_bytes_ = header.payload_bytes;
  payload_read_ = 0;
  return true;
}

bool Connection::read_payload() {
  if (payload_read_ < payload_bytes_) {
    std::array<std::byte, 4096> waste;
    const bool wanted = receive_ != nullptr && payload_read_ < receive_->payload.size();
    const std::size_t count = read_into(
        wanted ? *receive_->payload.from(payload_read_).begin()
               : std::span{waste}.first(std::min(waste.size(), payload_bytes_ - payload_read_)));
    payload_read_ += count;
    if (payload_read_ < payload_bytes_) return count > 0;
  }
  header_read_ = 0;
  if (receive_ != nullptr) host_.received(*std::exchange(receive_, nullptr), Errc::ok);
  return true;
}

void Connection::resume(const lnd::Receive& receive) {
  if (&receive == receive_) held_ = false;
}

void Connection::abort(lnd::Send& send, bool expired) {
  const auto found = std::find(queue_.begin(), queue_.end(), &send);
  if (found == queue_.end()) return;
  if (found != queue_.begin() || written_ == 0) {
    queue_.erase(found);
    host_.sent(send, {Errc::cancelled, lnd::Health::local_aborted, true});
  } else if (copy_rest(send)) {
    queue_.pop_front();
    host_.sent(send, {Errc::cancelled});
  } else if (expired) {
    failure_ = Errc::timed_out;
  }
}

// A stream cannot take back half a message, so it finishes the message from a copy.
bool Connection::copy_rest(const lnd::Send& send) {
  try {
    rest_.resize(wire::header16_bytes + send.header.payload_bytes);
  } catch (const std::bad_alloc&) {
    return false;
  }
  wire::encode_header(send.header, std::span{rest_}.first<wire::header16_bytes>());
  send.payload.slice(0, send.header.payload_bytes).copy_to(rest_.data() + wire::header16_bytes);
  rest_.erase(rest_.begin(), rest_.begin() + static_cast<std::ptrdiff_t>(written_));
  written_ = 0;
  return true;
}

void Connection::abort_receive(const lnd::Receive& receive) {
  if (&receive == receive_) host_.received(*std::exchange(receive_, nullptr), Errc::cancelled);
}

void Connection::end(Errc status, lnd::Health health) {
  if (receive_ != nullptr) host_.received(*std::exchange(receive_, nullptr), status);
  for (lnd::Send* send : queue_) {
    host_.sent(*send, {status, health, std::exchange(written_, 0) == 0});
  }
  queue_.clear();  // A new deque would allocate, which close() must not.
}

}  // namespace unix_driver
