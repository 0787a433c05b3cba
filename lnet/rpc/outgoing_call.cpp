// A call at its client: from exposing its buffers, through copies of the request, to its end.
#include "lnet/rpc/outgoing_call.hpp"

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/support/errno_range.hpp>

#include "lnet/rpc/access.hpp"
#include "lnet/rpc/caller.hpp"
#include "lnet/rpc/checksum.hpp"

namespace ulnet::rpc {
namespace {

using namespace std::chrono_literals;

constexpr unsigned max_failures_in_a_row = 3;
constexpr Duration cancellation_timeout = 5s;
// A call with so much bulk gains nothing if other bulk makes way for its request.
constexpr std::uint64_t much_bulk_bytes = 256 << 10;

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
      id_{0, wire::call_number(slot, 0)},
      request_(1),
      reply_(1) {}

void OutgoingCall::return_to_pool() { caller_.slots.give(*this); }

Errc OutgoingCall::prepare(const Call& call, const Extras& extras) {
  const bool to_client = extras.session != nullptr;
  if ((call.server.is_any() && !to_client) || !wire::is_service_portal(call.portal) ||
      call.timeout < Duration{} || call.priority > Priority::low) {
    return Errc::invalid_argument;
  }
  // The first fragment of each is the library's own.
  request_.erase(request_.begin() + 1, request_.end());
  reply_.erase(reply_.begin() + 1, reply_.end());
  reply_[0] = memory_.fragment(wire::long_header_bytes, call.checksum ? wire::checksum_bytes : 0);
  std::uint64_t request_bytes = 0, reply_bytes = 0;
  Errc status = append_fragments(request_, call.request.fragments(), request_bytes);
  if (status == Errc::ok) status = append_fragments(reply_, call.reply.fragments(), reply_bytes);
  if (status == Errc::ok) status = prepare_bulk(call);
  if (status != Errc::ok) return status;
  if (request_bytes > max_body_bytes || std::max(request_.size(), reply_.size()) > max_fragments) {
    return Errc::too_large;
  }
  ++id_.call;
  path_ = {{call.server}, Nid{}};
  portal_ = call.portal;
  header_ = {.opcode = call.opcode,
             .timeout = timeout_or_default(call.timeout),
             .reply_bytes = static_cast<std::uint32_t>(std::min(reply_bytes, max_body_bytes)),
             .checksum = call.checksum,
             .source = source_.shape(),
             .sink = sink_.shape(),
             .waits = call.wait_for_server,
             .takes_details = true,
             .sends_heartbeats = !to_client,
             .priority = call.priority,
             .is_long = call.trace_id != 0 || extras.source_grows,
             .trace_id = call.trace_id,
             .missing_bytes = extras.source_grows ? source_.shape().size_bytes : 0};
  progress_ = {};
  buffers_.clear();
  if (call.checksum) {
    if (status = prepare_checksums(); status != Errc::ok) return status;
  }
  buffers_.reserve(1 + source_.window_count() + sink_.window_count() +
                   (call.checksum ? source_checksums_.window_count() : 0));
  if (to_client) session_ = *extras.session;
  return Errc::ok;
}

Errc OutgoingCall::prepare_bulk(const Call& call) {
  for (const bool is_sink : {false, true}) {
    ExposedBulk& bulk = is_sink ? sink_ : source_;
    const auto fragments = is_sink ? call.bulk_sink.fragments() : call.bulk_source.fragments();
    if (fragments.size() == 1 && fragments[0].size == 0) [[likely]] {
      bulk.clear();
    } else if (const Errc status = bulk.assign(fragments); status != Errc::ok) {
      return status;
    } else if (!caller_.node.is_device_memory(bulk.fragments()) &&
               !can_use_end(bulk.fragments(), is_sink)) {
      return Errc::bad_address;
    }
  }
  return Errc::ok;
}

Errc OutgoingCall::prepare_checksums() {
  const Node& node = caller_.node;
  if (node.is_device_memory(std::span{request_}.subspan(1)) || node.is_device_memory(reply_) ||
      node.is_device_memory(source_.fragments()) || node.is_device_memory(sink_.fragments())) {
    return Errc::not_supported;
  }
  if (!can_read_all(source_.fragments())) return Errc::bad_address;
  const std::uint64_t size = header_.source.size_bytes;
  checksum_table_.resize((size + wire::checksum_block_bytes - 1) / wire::checksum_block_bytes);
  checksum_source(0, size - header_.missing_bytes);
  const Fragment table{checksum_table_.data(), checksum_table_.size() * sizeof(le32)};
  return source_checksums_.assign({&table, 1});
}

// A REPLY has no room for a checksum, so the server reads those of the blocks that it wants. A
// block that the range covers only in part is summed again when the source has grown.
void OutgoingCall::checksum_source(std::uint64_t from_bytes, std::uint64_t to_bytes) {
  constexpr std::uint64_t block = wire::checksum_block_bytes;
  Cursor cursor{source_.fragments().data()};
  cursor.skip(from_bytes / block * block);
  for (std::uint64_t offset = from_bytes / block * block; offset < to_bytes; offset += block) {
    checksum_table_[offset / block] =
        Checksum{offset}.add(cursor, std::min(to_bytes - offset, block)).value();
  }
}

Pending<Reply> OutgoingCall::launch() {
  Pending<Reply> pending{begin(caller_)};
  run_on(worker_, [this] { start(); });
  return pending;
}

void OutgoingCall::start() {
  started_ = worker_.now();
  deadline_ = after(started_, header_.timeout);
  caller_.add_running(*this);
  ++progress_.uses;
  Errc status = Errc::ok;
  if (session_ == nullptr) [[likely]] {
    id_.client = caller_.id_for(server());
    status = expose_all();
  } else {
    id_.client = session_->secret;
    exposed_to_.clear();
  }
  if (caller_.is_closed()) status = session_ != nullptr ? Errc::connection_lost : Errc::cancelled;
  status == Errc::ok ? send() : settle(status);
  end_use();
}

Errc OutgoingCall::expose_all() {
  Errc status = attach(wire::match_bits(id_, wire::Channel::reply), reply_, Use::reply, true);
  if (header_.source.size_bytes == 0 && header_.sink.size_bytes == 0) [[likely]] {
    return status;
  }
  if (status == Errc::ok) status = expose(source_, wire::Channel::source);
  if (status == Errc::ok) status = expose(sink_, wire::Channel::sink);
  if (status == Errc::ok && header_.checksum) {
    status = expose(source_checksums_, wire::Channel::source_checksums);
  }
  return status;
}

// A client that does not listen may have another name on another rail or connection.
Errc OutgoingCall::follow_session() try {
  path_ = session_->path().widened(worker_);
  if (std::find(exposed_to_.begin(), exposed_to_.end(), path_.client) != exposed_to_.end()) {
    return Errc::ok;
  }
  if (!exposed_to_.empty())
    buffers_.reserve(buffers_.size() + buffers_.size() / exposed_to_.size());
  exposed_to_.push_back(path_.client);
  return expose_all();
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

void OutgoingCall::check_session() {
  if (session_->has_ended()) worker_.arm(*this, worker_.now());
}

Errc OutgoingCall::attach(std::uint64_t match_bits, std::span<const Fragment> fragments, Use use,
                          bool put) {
  const auto buffer =
      worker_.attach({.portal = client_portal, .from = path_.client, .match_bits = match_bits},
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
  if (progress_.short_header_only && header_.missing_bytes != 0) [[unlikely]] {
    return worker_.arm(*this, deadline_);  // grow_source() goes on once the source is whole.
  }
  if (session_ != nullptr) [[unlikely]] {
    if (const Errc status = follow_session(); status != Errc::ok) return settle(status);
  }
  TimePoint now = started_;
  if (progress_.sends++ != 0) [[unlikely]] {
    now = worker_.now();
    if (deadline_ != TimePoint::max()) header_.timeout = deadline_ - now;
    if (progress_.refusal == Errc::ok) header_.resent = true;
    if (progress_.refusal != Errc::ok || progress_.failures != 0) progress_.queued = now - started_;
    progress_.refusal = Errc::ok;
  }
  request_[0] = memory_.fragment(0, header_.size_bytes());
  wire::encode_header(header_, id_, std::span{request_}.subspan(1), memory_.bytes());
  const std::uint64_t bulk_bytes = header_.source.size_bytes + header_.sink.size_bytes;
  const auto operation =
      worker_.put({.target = path_.client,
                   .portal = portal_,
                   .match_bits = id_.call,
                   .fragments = request_,
                   .offset = bulk_bytes >= much_bulk_bytes ? ulnet::wire::bulk_request_offset : 0,
                   .header_data = id_.client,
                   .ack = true,
                   .source = path_.local,
                   .handler = this,
                   .user_data = static_cast<std::uint64_t>(Use::request),
                   .expected_bulk_bytes = bulk_bytes,
                   .urgent = header_.priority == Priority::high,
                   .needs_service = true});
  if (!operation) return settle(operation.code());
  operation_ = *operation;
  progress_.sending = true;
  ++progress_.uses;
  worker_.arm(*this, std::min(deadline_, now + doubled(1s, progress_.silences, 8s)));
}

void OutgoingCall::send_again_after(Duration wait) {
  worker_.arm(*this, std::min(deadline_, worker_.now() + wait));
}

void OutgoingCall::grow_source(std::uint64_t ready_bytes) {
  if (progress_.settled) return;
  const std::uint64_t size = header_.source.size_bytes;
  if (header_.checksum) checksum_source(size - header_.missing_bytes, ready_bytes);
  header_.missing_bytes = size - ready_bytes;
  if (progress_.server_awaits_source) send_ready_bytes();
  if (progress_.short_header_only && header_.missing_bytes == 0) send_again_after({});
}

// If this is lost, the next copy of the request says the same.
void OutgoingCall::send_ready_bytes() {
  le64 ready_bytes{header_.source.size_bytes - header_.missing_bytes};
  const Fragment payload{&ready_bytes, sizeof ready_bytes};
  (void)worker_.inject({.target = path_.client,
                        .portal = portal_,
                        .match_bits = id_.call | wire::cancel_bit,
                        .fragments = {&payload, 1},
                        .header_data = id_.client,
                        .urgent = true});
}

void OutgoingCall::expire() {
  ++progress_.uses;
  const bool was_refused = progress_.refusal != Errc::ok;
  if (session_ != nullptr && session_->has_ended()) {
    stop(Errc::connection_lost);
  } else if (worker_.now() >= deadline_) {
    give_up(was_refused && !header_.resent ? progress_.refusal : Errc::timed_out);
  } else if (!progress_.sending) {
    send();
  } else if (worker_.has_left(operation_)) {
    if (!was_refused) ++progress_.silences;
    progress_.failures = 0;
    worker_.forgo_response(operation_);
    progress_.sending ? send_again_after(1ms) : send();
  } else {
    send_again_after(was_refused ? 1ms : 1s);  // It keeps its place in the queue.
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
  if (status == Errc::no_service) {
    // An earlier copy may be a request that has outlived its service, and will still be answered.
    return header_.waits || header_.resent ? refused(status) : settle(status);
  }
  const bool goes_on = header_.waits || session_ != nullptr;
  if (++progress_.failures >= max_failures_in_a_row && !goes_on) return settle(status);
  send_again_after(doubled(1ms, 3 * (progress_.failures - 1), 1s));
}

void OutgoingCall::refused(Errc why) {
  progress_.refusal = why;
  progress_.failures = 0;
  // Clients that were refused together do not come back together.
  const Duration wait = doubled(500us, progress_.refusals++, 100ms);
  send_again_after(wait + wait * (wire::mix((id_.client ^ id_.call) + progress_.sends) % 64) / 64);
}

void OutgoingCall::answered(const Event& event) {
  if (progress_.settled) return answered_again(event);
  const auto answer = wire::Answer::from_bits(event.header_data);
  if (answer.kind == wire::Answer::Kind::busy) [[unlikely]] {
    if (Errc{answer.status} != Errc::no_service) return refused(Errc::busy);
    if (header_.waits) return refused(Errc::no_service);
    return settle(header_.resent ? Errc::connection_lost : Errc::no_service);
  }
  if (answer.kind == wire::Answer::Kind::awaits_source) [[unlikely]] {
    progress_.server_awaits_source = true;
    return send_ready_bytes();
  }
  progress_.at_server = answer.time_at_server();
  progress_.failures = 0;
  if (answer.is_followed() && session_ == nullptr) caller_.note_followed(server(), portal_);
  if (answer.kind == wire::Answer::Kind::failure) {
    if (header_.is_long && !answer.has_details()) {
      header_.is_long = false;
      progress_.short_header_only = true;
      return refused(Errc::timed_out);
    }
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
  const auto answer = wire::Answer::from_bits(event.header_data);
  const bool same = answer.kind == wire::Answer::Kind::reply &&
                    answer.status == progress_.reply.status &&
                    event.size_bytes == reply_.front().size + progress_.reply.size_bytes;
  if (progress_.result == Errc::ok && event.size_bytes != 0 && !same) {
    progress_.result = Errc::protocol_error;
  }
}

bool OutgoingCall::is_reply_intact() const {
  Cursor body{reply_.data() + 1};
  Checksum sum{wire::Answer{.status = progress_.reply.status}.bits()};
  return sum.add(body, progress_.reply.size_bytes).value() ==
         load<le32>(memory_.bytes(), wire::long_header_bytes);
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

void OutgoingCall::stop(Errc result) {
  if (progress_.settled) return;
  ++progress_.uses;
  give_up(result);
  end_use();
}

// The server's transfers would otherwise wait for buffers that are gone.
void OutgoingCall::send_cancellation() {
  (void)worker_.put({.target = path_.client,
                     .portal = portal_,
                     .match_bits = id_.call | wire::cancel_bit,
                     .header_data = id_.client,
                     .source = path_.local,
                     .timeout = cancellation_timeout,
                     .handler = &unheeded});
}

void OutgoingCall::give_up(Errc status) {
  progress_.has_given_up = true;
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

void OutgoingCall::finish() {
  const TimePoint now = worker_.now();
  // A connection that was closed to free the memory may have taken the cancellation with it.
  if (progress_.has_given_up && now - progress_.gave_up >= lnd::release_grace) send_cancellation();
  // Only now can no other copy of the reply arrive.
  const bool corrupt = header_.checksum && progress_.result == Errc::ok && !is_reply_intact();
  const Errc result = corrupt ? Errc::corrupt : progress_.result;
  caller_.meter.add(portal_, header_.opcode, now - started_, result, [&] { return describe(now); });
  session_.reset();
  end({result, progress_.from_handler}, progress_.reply);
}

CallRecord OutgoingCall::describe(TimePoint now) const {
  const Duration total = now - started_;
  const bool is_waiting = progress_.refusal != Errc::ok || progress_.failures != 0;
  const Duration handler = std::min(total, progress_.at_server);
  // A copy that follows a failure may have found its request running.
  const Duration queued = std::min(total - handler, is_waiting ? total : progress_.queued);
  return {.side = Side::client,
          .peer = path_.client,
          .portal = portal_,
          .opcode = header_.opcode,
          .priority = header_.priority,
          .trace_id = header_.trace_id,
          .bulk_bytes = header_.source.size_bytes + header_.sink.size_bytes,
          .copies = progress_.sends,
          .started = started_,
          .total = total,
          .queued = queued,
          .handler = handler,
          .network = total - queued - handler};
}

}  // namespace ulnet::rpc
