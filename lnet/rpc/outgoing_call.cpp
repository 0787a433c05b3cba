// A call at its client: from exposing its buffers, through copies of the request, to its end.
#include <ulnet/support/errno_range.hpp>

#include "lnet/rpc/access.hpp"
#include "lnet/rpc/caller.hpp"
#include "lnet/rpc/checksum.hpp"

namespace ulnet::rpc {
namespace {

using namespace std::chrono_literals;

constexpr unsigned max_failures_in_a_row = 3;
constexpr Duration cancellation_timeout = 5s;

Duration doubled(Duration first, unsigned times, Duration longest) {
  return std::min(first * (1 << std::min(times, 16U)), longest);
}

// Another try cannot go better.
bool is_final(Errc status) {
  return status == Errc::shut_down || status == Errc::invalid_argument ||
         status == Errc::not_supported || status == Errc::bad_address;
}

struct Unheeded final : EventHandler {
  void on_event(const Event& /*event*/) override {}
} unheeded;

}  // namespace

OutgoingCall::OutgoingCall(Caller& caller, std::uint32_t slot, RegisteredMemory memory)
    : caller_(caller),
      worker_(caller.worker),
      memory_(std::move(memory)),
      id_{0, wire::call_number(slot, 0)} {}

void OutgoingCall::return_to_pool() { caller_.slots.give(*this); }

Errc OutgoingCall::prepare(const Call& call) {
  if (call.server.is_any() || call.portal == 0 || call.portal >= client_portal ||
      call.timeout <= Duration{}) {
    return Errc::invalid_argument;
  }
  request_.assign(1, memory_.fragment(0, wire::header_bytes));
  reply_.assign(1, memory_.fragment(wire::header_bytes, call.checksum ? wire::checksum_bytes : 0));
  const auto request_bytes = append_fragments(request_, call.request.fragments());
  const auto reply_bytes = append_fragments(reply_, call.reply.fragments());
  for (const Errc status :
       {request_bytes.code(), reply_bytes.code(), source_.assign(call.bulk_source.fragments()),
        sink_.assign(call.bulk_sink.fragments())}) {
    if (status != Errc::ok) return status;
  }
  if (*request_bytes > max_body_bytes || std::max(request_.size(), reply_.size()) > max_fragments) {
    return Errc::too_large;
  }
  const Node& node = worker_.node();
  for (const ExposedBulk* bulk : {&source_, &sink_}) {
    if (!node.is_device_memory(bulk->fragments()) &&
        !can_use_end(bulk->fragments(), bulk == &sink_)) {
      return Errc::bad_address;
    }
  }
  ++id_.call;
  server_ = call.server;
  portal_ = call.portal;
  header_ = {.opcode = call.opcode,
             .timeout = call.timeout,
             .reply_bytes = static_cast<std::uint32_t>(std::min(*reply_bytes, max_body_bytes)),
             .checksum = call.checksum,
             .source = source_.shape(),
             .sink = sink_.shape(),
             .waits = call.wait_for_server};
  progress_ = {};
  buffers_.clear();
  if (!call.checksum) {
    buffers_.reserve(1 + source_.window_count() + sink_.window_count());
    return Errc::ok;
  }
  if (node.is_device_memory(request_) || node.is_device_memory(reply_) ||
      node.is_device_memory(source_.fragments()) || node.is_device_memory(sink_.fragments())) {
    return Errc::not_supported;
  }
  if (!can_read_all(source_.fragments())) return Errc::bad_address;
  checksum_source();
  const Fragment table{checksum_table_.data(), checksum_table_.size() * sizeof(le32)};
  const Errc status = source_checksums_.assign({&table, 1});
  buffers_.reserve(1 + source_.window_count() + sink_.window_count() +
                   source_checksums_.window_count());
  return status;
}

// A REPLY has no room for a checksum, so the server reads those of the blocks that it wants.
void OutgoingCall::checksum_source() {
  checksum_table_.clear();
  Cursor cursor{source_.fragments().data()};
  const std::uint64_t size = source_.shape().size_bytes;
  for (std::uint64_t offset = 0; offset < size; offset += wire::checksum_block_bytes) {
    const auto block = std::min<std::uint64_t>(size - offset, wire::checksum_block_bytes);
    checksum_table_.emplace_back(Checksum{offset}.add(cursor, block).value());
  }
}

Pending<Reply> OutgoingCall::launch() {
  Pending<Reply> pending{begin(caller_)};
  run_on(worker_, [this] { start(); });
  return pending;
}

void OutgoingCall::start() {
  deadline_ = after(worker_.now(), header_.timeout);
  id_.client = caller_.id_for(server_);
  caller_.running.push_back(*this);
  ++progress_.uses;
  Errc status = attach(wire::match_bits(id_, wire::Channel::reply), reply_, Use::reply, true);
  if (status == Errc::ok) status = expose(source_, wire::Channel::source);
  if (status == Errc::ok) status = expose(sink_, wire::Channel::sink);
  if (status == Errc::ok && header_.checksum) {
    status = expose(source_checksums_, wire::Channel::source_checksums);
  }
  status == Errc::ok ? send() : settle(status);
  end_use();
}

Errc OutgoingCall::attach(std::uint64_t match_bits, std::span<const Fragment> fragments, Use use,
                          bool put) {
  const auto buffer =
      worker_.attach({.portal = client_portal, .from = {server_}, .match_bits = match_bits},
                     {.fragments = fragments,
                      .accept_put = put,
                      .accept_get = !put,
                      .remote_offset = true,
                      .handler = this,
                      .user_data = static_cast<std::uint64_t>(use)});
  if (!buffer) return buffer.code();
  buffers_.push_back(*buffer);
  ++progress_.uses;
  return Errc::ok;
}

Errc OutgoingCall::expose(const ExposedBulk& bulk, wire::Channel channel) {
  const bool sink = channel == wire::Channel::sink;
  for (std::uint64_t window = 0; window < bulk.window_count(); ++window) {
    bulk.window_start(window).take(bulk.window_bytes(window), caller_.run);
    const Errc status = attach(wire::match_bits(id_, channel, window), caller_.run.fragments(),
                               sink && header_.checksum ? Use::checked_sink : Use::bulk, sink);
    if (status != Errc::ok) return status;
  }
  return Errc::ok;
}

// The request asks for an ACK that the server never gives. The core then watches the path until
// the answer has come back along it, and that costs no message.
void OutgoingCall::send() {
  if (deadline_ != TimePoint::max()) header_.timeout = deadline_ - worker_.now();
  if (progress_.sends++ != 0 && !progress_.refused) header_.resent = true;
  progress_.refused = false;
  wire::encode_header(header_, id_, std::span{request_}.subspan(1), memory_.bytes());
  const auto operation =
      worker_.put({.target = {server_},
                   .portal = portal_,
                   .match_bits = id_.call,
                   .fragments = request_,
                   .header_data = id_.client,
                   .ack = true,
                   .handler = this,
                   .user_data = static_cast<std::uint64_t>(Use::request),
                   .expected_bulk_bytes = source_.shape().size_bytes + sink_.shape().size_bytes});
  if (!operation) return settle(operation.code());
  operation_ = *operation;
  progress_.sending = true;
  ++progress_.uses;
  send_again_after(doubled(1s, progress_.silences, 8s));
}

void OutgoingCall::send_again_after(Duration wait) {
  worker_.arm(*this, std::min(deadline_, worker_.now() + wait));
}

void OutgoingCall::expire() {
  ++progress_.uses;
  if (worker_.now() >= deadline_) {
    give_up(progress_.refused && !header_.resent ? Errc::busy : Errc::timed_out);
  } else if (!progress_.sending) {
    send();
  } else if (worker_.has_left(operation_)) {
    if (!progress_.refused) ++progress_.silences;
    progress_.failures = 0;
    worker_.forgo_response(operation_);
    progress_.sending ? send_again_after(1ms) : send();
  } else {
    send_again_after(progress_.refused ? 1ms : 1s);  // It keeps its place in the queue.
  }
  end_use();
}

void OutgoingCall::on_event(const Event& event) {
  const auto use = static_cast<Use>(event.user_data);
  ++progress_.uses;
  if (event.released) --progress_.uses;
  if (use == Use::request) {
    if (event.released) progress_.sending = false;
    if (event.status != Errc::ok && !progress_.settled) request_ended(event.status);
  } else if (event.type == EventType::put && event.status == Errc::ok) {
    if (use == Use::reply) answered(event);
    if (use == Use::checked_sink) check_piece(event);
  } else if (event.status != Errc::ok) [[unlikely]] {
    message_failed(event, use);
  }
  if (use != Use::request && event.released && !progress_.settled) settle(Errc::shut_down);
  end_use();
}

// A message into or out of one of the call's buffers. The server makes up for one that was lost.
void OutgoingCall::message_failed(const Event& event, Use use) {
  if (!progress_.settled) {
    if (event.status == Errc::bad_address) give_up(event.status);
  } else if (use == Use::reply) {
    answered_again(event);  // Part of it may have landed.
  } else if (use == Use::checked_sink) {
    check_piece(event);
  }
}

void OutgoingCall::request_ended(Errc status) {
  if (is_final(status)) return settle(status);
  if (++progress_.failures >= max_failures_in_a_row && !header_.waits) return settle(status);
  send_again_after(doubled(1ms, 3 * (progress_.failures - 1), 1s));
}

void OutgoingCall::answered(const Event& event) {
  if (progress_.settled) return answered_again(event);
  const auto answer = wire::Answer::from_bits(event.header_data);
  if (answer.kind == wire::Answer::Kind::busy) {
    progress_.refused = true;
    progress_.failures = 0;
    // Clients that were refused together do not come back together.
    const Duration wait = doubled(500us, progress_.refusals++, 100ms);
    return send_again_after(wait +
                            wait * (wire::mix(event.match_bits + progress_.sends) % 64) / 64);
  }
  if (answer.kind == wire::Answer::Kind::failure) {
    progress_.from_handler = answer.from_handler;
    return settle(exact_errc(answer.status));
  }
  const std::size_t prefix_bytes = reply_.front().size;
  if (answer.kind != wire::Answer::Kind::reply || event.offset != 0 ||
      event.size_bytes < prefix_bytes) {
    return settle(Errc::protocol_error);
  }
  progress_.reply = {answer.status, event.size_bytes - prefix_bytes};
  settle(Errc::ok);
}

// Another run of the handler has written over the reply that was taken.
void OutgoingCall::answered_again(const Event& event) {
  const bool same = event.header_data == wire::Answer{.status = progress_.reply.status}.bits() &&
                    event.size_bytes == reply_.front().size + progress_.reply.size_bytes;
  if (progress_.result == Errc::ok && event.size_bytes != 0 && !same) {
    progress_.result = Errc::protocol_error;
  }
}

bool OutgoingCall::is_reply_intact() const {
  Cursor body{reply_.data() + 1};
  Checksum sum{wire::Answer{.status = progress_.reply.status}.bits()};
  return sum.add(body, progress_.reply.size_bytes).value() ==
         load<le32>(memory_.bytes(), wire::header_bytes);
}

void OutgoingCall::check_piece(const Event& event) {
  const std::uint64_t window = (event.match_bits - wire::match_bits(id_, wire::Channel::sink)) / 4;
  Cursor cursor = sink_.window_start(window);
  cursor.skip(event.offset);
  Checksum sum{(window << sink_.shape().window_shift) + event.offset};
  if (sum.add(cursor, event.size_bytes).value() == event.header_data) return;
  // Even after the reply: this may be a second copy, which has overwritten a good one.
  if (progress_.settled && progress_.result == Errc::ok) progress_.result = Errc::corrupt;
  if (!progress_.settled) give_up(Errc::corrupt);
}

void OutgoingCall::cancel() {
  if (progress_.settled) return;
  ++progress_.uses;
  give_up(Errc::cancelled);
  end_use();
}

// The server's transfers would otherwise wait for buffers that are gone.
void OutgoingCall::send_cancellation() {
  (void)worker_.put({.target = {server_},
                     .portal = portal_,
                     .match_bits = id_.call | wire::cancel_bit,
                     .header_data = id_.client,
                     .timeout = cancellation_timeout,
                     .handler = &unheeded});
}

void OutgoingCall::give_up(Errc status) {
  progress_.gave_up = worker_.now();
  send_cancellation();
  if (progress_.sending) worker_.cancel(operation_);
  settle(status);
}

void OutgoingCall::settle(Errc status) {
  progress_.settled = true;
  progress_.result = status;
  running_hook.unlink();
  disarm();
  for (const BufferId buffer : buffers_) worker_.recall(buffer);
  if (!progress_.sending) return;
  // An only copy that was answered has left, though its driver may not have said so yet.
  if (progress_.sends == 1 || worker_.has_left(operation_)) {
    worker_.forgo_response(operation_);
  } else {
    worker_.cancel(operation_);
  }
}

void OutgoingCall::end_use() {
  if (--progress_.uses != 0) return;
  // A connection that was closed to free the memory may have taken the cancellation with it.
  if (progress_.gave_up && worker_.now() - *progress_.gave_up >= lnd::release_grace) {
    send_cancellation();
  }
  // Only now can no other copy of the reply arrive.
  const bool corrupt = header_.checksum && progress_.result == Errc::ok && !is_reply_intact();
  end({corrupt ? Errc::corrupt : progress_.result, progress_.from_handler}, progress_.reply);
}

}  // namespace ulnet::rpc
