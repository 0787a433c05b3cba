#include "lustre_client/rpc/exchange.hpp"

#include <algorithm>

namespace ulnet::lustre {
namespace {

enum Source : std::uint64_t { request_source, reply_source, bulk_source };

// Bounds what early replies can add.
constexpr std::chrono::seconds longest_exchange{3600};

}  // namespace

void Exchange::start(const Nid& server, const Request& request, const Stamp& stamp,
                     std::span<const Fragment> bulk, Done done) {
  done_ = std::move(done);
  opcode_ = request.opcode;
  expects_bulk_ = !bulk.empty();
  sent_at_ = worker_.now();
  request_ = encode_request(request, stamp);
  const auto posted = post(server, request, stamp.xid, bulk);
  if (!posted) conclude({posted.error(), posted.code() != Errc::no_memory});
  const Duration wait = std::chrono::seconds{stamp.timeout_seconds} + slack_;
  worker_.arm(*this, posted ? sent_at_ + wait : sent_at_);
}

Result<void> Exchange::post(const Nid& server, const Request& request, std::uint64_t xid,
                            std::span<const Fragment> bulk) {
  auto memory = worker_.node().allocate(request.reply_buffer_bytes);
  if (!memory) return memory.error();
  reply_memory_ = std::move(*memory);
  const auto attach = [&](std::uint32_t portal, std::span<const Fragment> room, Source source) {
    return worker_.attach({.portal = portal, .from = {server}, .match_bits = xid},
                          {.fragments = room,
                           .accept_put = true,
                           .remote_offset = source == reply_source,
                           .truncate = true,
                           .threshold = source == reply_source ? unlimited : 1,
                           .handler = this,
                           .user_data = source});
  };

  std::uint64_t bulk_bytes = 0;
  if (expects_bulk_) {
    const auto buffer = attach(request.bulk_portal, bulk, bulk_source);
    if (!buffer) return buffer.error();
    bulk_buffer_ = *buffer;
    for (const Fragment& fragment : bulk) bulk_bytes += fragment.size;
  }
  const Fragment room = reply_memory_.fragment(0, request.reply_buffer_bytes);
  const auto buffer = attach(request.reply_portal(), {&room, 1}, reply_source);
  if (!buffer) return buffer.error();
  reply_buffer_ = *buffer;

  const Fragment text{request_.data(), request_.size()};
  const auto put = worker_.put({.target = {server},
                                .portal = request.portal,
                                .match_bits = xid,
                                .fragments = {&text, 1},
                                .handler = this,
                                .user_data = request_source,
                                .expected_bulk_bytes = bulk_bytes});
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
    if (event.user_data == bulk_source) bulk_buffer_.reset();
  }
  if (event.status != Errc::ok) {
    conclude({event.status, true});
  } else if (event.type == EventType::put && !outcome_) {
    event.user_data == reply_source ? take_reply(event) : take_bulk(event);
  }
  if (reply_ && !outcome_) {
    // Routers can let a reply overtake its bulk. A read of no bytes has none to wait for.
    const bool has_data = reply_->status > 0 || (reply_->status == 0 && opcode_ != Opcode::read);
    if (!expects_bulk_ || !has_data || bulk_bytes_) {
      conclude({Reply{std::move(*reply_), bulk_bytes_.value_or(0)}});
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

void Exchange::take_bulk(const Event& event) {
  if (event.size_bytes < event.requested_bytes) return conclude({malformed("bulk, too long")});
  bulk_bytes_ = event.size_bytes;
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
    for (const auto* buffer : {&reply_buffer_, &bulk_buffer_}) {
      if (!*buffer) continue;
      // Unlinking fails only for a buffer whose release is on its way.
      is_lost ? worker_.recall(**buffer) : static_cast<void>(worker_.unlink(**buffer));
    }
    is_withdrawing_ = false;
  }
  if (put_ || reply_buffer_ || bulk_buffer_) return;
  const Done done = std::move(done_);
  done(std::move(*outcome_));
}

}  // namespace ulnet::lustre
