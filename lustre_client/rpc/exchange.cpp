#include "lustre_client/rpc/exchange.hpp"

#include <algorithm>

namespace ulnet::lustre {
namespace {

// The user data of an event. Further pieces of bulk have the numbers after the first.
enum Source : std::uint64_t { request_source, reply_source, first_piece_source };

// Bounds what early replies can add.
constexpr std::chrono::seconds longest_exchange{3600};

std::vector<Fragment> room_for_piece(std::span<const Fragment> bulk, std::size_t index) {
  const std::size_t piece_start = index * max_bulk_bytes, piece_end = piece_start + max_bulk_bytes;
  std::vector<Fragment> room;
  std::size_t at = 0;
  for (const Fragment& fragment : bulk) {
    const std::size_t start = std::max(at, piece_start),
                      end = std::min(at + fragment.size, piece_end);
    if (start < end)
      room.push_back({static_cast<std::byte*>(fragment.data) + (start - at), end - start});
    at += fragment.size;
  }
  return room;
}

}  // namespace

void Exchange::start(const Nid& server, const Request& request, Stamp stamp,
                     std::span<const Fragment> bulk, Done done) {
  done_ = std::move(done);
  opcode_ = request.opcode;
  bulk_ = bulk;
  for (const Fragment& fragment : bulk) bulk_bytes_ += fragment.size;
  if (!request.is_short_io) pieces_.resize(pieces_in(bulk_bytes_));
  if (!pieces_.empty()) stamp.xid += pieces_.size() - 1;
  sent_at_ = worker_.now();
  request_ = encode_request(request, stamp);
  const auto posted = post(server, request, stamp.xid);
  if (!posted) conclude({posted.error(), posted.code() != Errc::no_memory});
  const Duration wait = std::chrono::seconds{stamp.timeout_seconds} + slack_;
  worker_.arm(*this, posted ? sent_at_ + wait : sent_at_);
}

Result<void> Exchange::post(const Nid& server, const Request& request, std::uint64_t xid) {
  auto memory = worker_.node().allocate(request.reply_buffer_bytes);
  if (!memory) return memory.error();
  reply_memory_ = std::move(*memory);
  const auto attach = [&](std::uint32_t portal, std::uint64_t match_bits,
                          std::span<const Fragment> room, std::uint64_t source) {
    return worker_.attach({.portal = portal, .from = {server}, .match_bits = match_bits},
                          {.fragments = room,
                           .accept_put = true,
                           .remote_offset = source == reply_source,
                           .truncate = true,
                           .threshold = source == reply_source ? unlimited : 1,
                           .handler = this,
                           .user_data = source});
  };

  for (std::size_t index = 0; index < pieces_.size(); ++index) {
    const auto buffer = attach(request.bulk_portal, xid + 1 - pieces_.size() + index,
                               room_for_piece(bulk_, index), first_piece_source + index);
    if (!buffer) return buffer.error();
    pieces_[index].buffer = *buffer;
  }
  const Fragment room = reply_memory_.fragment(0, request.reply_buffer_bytes);
  const auto buffer = attach(request.reply_portal(), xid, {&room, 1}, reply_source);
  if (!buffer) return buffer.error();
  reply_buffer_ = *buffer;

  const Fragment text{request_.data(), request_.size()};
  const auto put = worker_.put({.target = {server},
                                .portal = request.portal,
                                .match_bits = xid,
                                .fragments = {&text, 1},
                                .handler = this,
                                .user_data = request_source,
                                .expected_bulk_bytes = bulk_bytes_});
  if (!put) return put.error();
  put_ = *put;
  return {};
}

void Exchange::abort() {
  if (outcome_) return;
  conclude({Errc::cancelled, true});
  worker_.arm(*this, worker_.now());
}

void Exchange::on_event(const Event& event) {
  if (event.released) {
    if (event.user_data == request_source) put_.reset();
    if (event.user_data == reply_source) reply_buffer_.reset();
    if (event.user_data >= first_piece_source)
      pieces_[event.user_data - first_piece_source].buffer.reset();
  }
  if (event.status != Errc::ok) {
    conclude({event.status, true});
  } else if (event.type == EventType::put && !outcome_) {
    event.user_data == reply_source ? take_reply(event) : take_piece(event);
  }
  if (reply_ && !outcome_) {
    // A read of no bytes has no data to wait for.
    const bool has_data = reply_->status > 0 || (reply_->status == 0 && opcode_ != Opcode::read);
    if (bulk_.empty() || !has_data) {
      conclude({Reply{std::move(*reply_)}});
    } else {
      pieces_.empty() ? finish_short_io() : finish_bulk();
    }
  }
  wind_up();
}

void Exchange::expire() {
  conclude({Error{Errc::timed_out, "no reply"}, true});
  wind_up();
}

void Exchange::take_reply(const Event& event) {
  if (event.size_bytes < event.requested_bytes) {
    return conclude({malformed("reply"), false, event.offset + event.requested_bytes});
  }
  if (event.size_bytes == 0) return conclude({malformed("reply")});
  auto message = Message::decode(reply_memory_.bytes().subspan(event.offset, event.size_bytes));
  if (event.offset == 0 && !is_connect(opcode_)) {
    // An early reply says how long the server will take. The next one can overwrite it meanwhile.
    if (!message || !message->has_early_checksum()) return;
    const auto wait = std::min(std::chrono::seconds{message->timeout_seconds}, longest_exchange);
    return worker_.arm(*this, std::max(due, sent_at_ + wait + slack_));
  }
  if (!message) return conclude({message.error()});
  if (!message->is_reply || (message->status >= 0 && message->opcode != opcode_)) {
    return conclude({malformed("reply, of another request")});
  }
  reply_ = std::move(*message);
}

void Exchange::take_piece(const Event& event) {
  if (event.size_bytes < event.requested_bytes) return conclude({malformed("bulk, too long")});
  pieces_[event.user_data - first_piece_source].received_bytes = event.size_bytes;
}

void Exchange::finish_short_io() {
  const ByteView data = reply_->buffer(2);
  if (data.size() > bulk_bytes_) return conclude({malformed("short read, too long")});
  ByteView rest = data;
  for (const Fragment& fragment : bulk_) {
    const std::size_t size = std::min(fragment.size, rest.size());
    std::copy_n(rest.begin(), size, static_cast<std::byte*>(fragment.data));
    rest = rest.subspan(size);
  }
  conclude({Reply{std::move(*reply_), data.size()}});
}

// Routers can let a reply overtake its bulk. Pieces beyond the data come too, and are empty.
void Exchange::finish_bulk() {
  std::size_t total_bytes = 0;
  for (std::size_t index = 0; index < pieces_.size(); ++index) {
    const std::optional<std::size_t> bytes = pieces_[index].received_bytes;
    if (!bytes) return;
    if (*bytes != 0 && total_bytes != index * max_bulk_bytes) {
      return conclude({malformed("bulk, with a gap")});
    }
    total_bytes += *bytes;
  }
  conclude({Reply{std::move(*reply_), total_bytes}});
}

void Exchange::conclude(Outcome outcome) {
  if (!outcome_) outcome_ = std::move(outcome);
}

void Exchange::wind_up() {
  if (!outcome_ || is_withdrawing_) return;
  if (!std::exchange(is_withdrawn_, true)) {
    disarm();
    is_withdrawing_ = true;  // The calls below may deliver a release.
    const bool is_lost = outcome_->is_lost;
    if (put_ && is_lost) worker_.cancel(*put_);
    const auto withdraw = [&](std::optional<BufferId> buffer) {
      // Unlinking fails only for a buffer whose release is on its way.
      if (buffer) is_lost ? worker_.recall(*buffer) : static_cast<void>(worker_.unlink(*buffer));
    };
    withdraw(reply_buffer_);
    for (const Piece& piece : pieces_) withdraw(piece.buffer);
    is_withdrawing_ = false;
  }
  const auto is_attached = [](const Piece& piece) { return piece.buffer.has_value(); };
  if (put_ || reply_buffer_ || std::ranges::any_of(pieces_, is_attached)) return;
  const Done done = std::move(done_);
  done(std::move(*outcome_));
}

}  // namespace ulnet::lustre
