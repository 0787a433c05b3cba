#include "lnet/rpc/transfer.hpp"

#include "lnet/rpc/access.hpp"
#include "lnet/rpc/checksum.hpp"
#include "lnet/rpc/dispatcher.hpp"

namespace ulnet::rpc {
namespace {

// A piece that is lost beyond a router shows only by its timeout, which doubles with each try.
constexpr std::chrono::seconds first_piece_timeout{10};
constexpr unsigned max_timeout_doublings = 3;
constexpr std::chrono::seconds overdue_check_period{1};
// So many tries follow one another at once. Any more have a pause between them.
constexpr unsigned prompt_piece_tries = 4;
constexpr std::chrono::milliseconds piece_pause{100};
// A client that cannot be dialled gets this long to connect again and resend its request.
constexpr std::chrono::seconds anonymous_client_patience{10};
// A client that waits without a deadline may have died, and must not hold memory for ever.
constexpr std::chrono::minutes endless_call_patience{10};

bool may_pass_at_once(Errc status) {
  return status == Errc::timed_out || status == Errc::connection_lost || status == Errc::no_match;
}

bool is_outage(Errc status) {
  return status == Errc::timed_out || status == Errc::connection_lost ||
         status == Errc::connection_refused || status == Errc::unreachable ||
         status == Errc::no_route || status == Errc::network_down;
}

}  // namespace

void Transfer::return_to_pool() { dispatcher_.transfers.give(*this); }

Errc Transfer::prepare(Exchange& exchange, wire::Channel channel,
                       std::span<const Fragment> fragments, std::uint64_t offset) {
  const wire::Header& header = exchange.header();
  const wire::BulkShape& shape = channel == wire::Channel::sink ? header.sink : header.source;
  fragments_.clear();
  std::uint64_t size = 0;
  if (const Errc status = append_fragments(fragments_, fragments, size); status != Errc::ok) {
    return status;
  }
  if (offset > shape.size_bytes || size > shape.size_bytes - offset) return Errc::too_large;
  const bool is_source = channel == wire::Channel::sink;
  if (dispatcher_.node.is_device_memory(fragments_)) {
    if (header.checksum) return Errc::not_supported;
  } else if (header.checksum && is_source ? !can_read_all(fragments_)
                                          : !can_use_end(fragments_, !is_source)) {
    return Errc::bad_address;
  }
  exchange_ = &exchange;
  result_ = Errc::ok;
  data_ = {channel, shape.window_shift, {}, offset, size};
  unsent_ = {};
  checksums_.clear();
  if (header.checksum && channel == wire::Channel::source && size != 0) widen_to_blocks();
  data_.cursor = Cursor{fragments_.data()};
  unsent_[0] = data_;
  return Errc::ok;
}

// The client has checksums of whole blocks, so the rest of the first and last is read too.
void Transfer::widen_to_blocks() {
  constexpr std::uint64_t block = wire::checksum_block_bytes;
  const std::uint64_t end = data_.offset + data_.size_bytes;
  const std::uint64_t head = data_.offset % block;
  const std::uint64_t tail =
      std::min((block - end % block) % block, exchange_->header().source.size_bytes - end);
  block_edges_.resize(head + tail);
  if (head != 0) fragments_.insert(fragments_.begin(), {block_edges_.data(), head});
  if (tail != 0) fragments_.push_back({block_edges_.data() + head, tail});
  data_.offset -= head;
  data_.size_bytes += head + tail;
  checksums_.resize((data_.size_bytes + block - 1) / block);
  checksums_fragment_ = {checksums_.data(), checksums_.size() * sizeof(le32)};
  unsent_[1] = {wire::Channel::source_checksums, wire::largest_window_shift,
                Cursor{&checksums_fragment_}, data_.offset / block * sizeof(le32),
                checksums_fragment_.size};
}

bool Transfer::is_intact() const {
  Cursor cursor = data_.cursor;
  std::uint64_t done = 0;
  for (const le32 expected : checksums_) {
    const auto block = std::min<std::uint64_t>(data_.size_bytes - done, wire::checksum_block_bytes);
    if (Checksum{data_.offset + done}.add(cursor, block).value() != expected) return false;
    done += block;
  }
  return true;
}

Pending<> Transfer::launch() {
  Pending<> pending{begin(dispatcher_)};
  exchange_->hold();
  run_on(dispatcher_.worker, [this] { start(); });
  return pending;
}

void Transfer::start() {
  exchange_->add_transfer(*this);
  if (exchange_->is_cancelled()) result_ = Errc::cancelled;
  Worker& worker = dispatcher_.worker;
  worker.arm(*this, worker.now() + overdue_check_period);
  advance();
}

// A source that grows can be read as far as the client has said, and its checksums only after that.
std::uint64_t Transfer::sendable_bytes(const Range& unsent) const {
  const std::uint64_t ready = exchange_->source_ready_bytes();
  if (unsent.channel == wire::Channel::source) {
    return std::min(unsent.size_bytes, ready - std::min(ready, unsent.offset));
  }
  const bool waits =
      unsent.channel == wire::Channel::source_checksums && ready < data_.offset + data_.size_bytes;
  return waits ? 0 : unsent.size_bytes;
}

void Transfer::advance() {
  const bool is_low = exchange_->header().priority == Priority::low;
  for (Range& unsent : unsent_) {
    for (Piece& piece : std::span{pieces_}.first(is_low ? 1 : pieces_.size())) {
      const std::uint64_t sendable = sendable_bytes(unsent);
      if (sendable == 0 || result_ != Errc::ok) break;
      if (piece.busy) continue;
      const std::uint64_t window_bytes = std::uint64_t{1} << unsent.window_shift;
      piece = {unsent};
      unsent.cursor.take(std::min({sendable, std::uint64_t{max_message_bytes},
                                   window_bytes - unsent.offset % window_bytes}),
                         dispatcher_.run);
      piece.range.size_bytes = dispatcher_.run.size_bytes;
      unsent.offset += dispatcher_.run.size_bytes;
      unsent.size_bytes -= dispatcher_.run.size_bytes;
      post(piece);
    }
  }
  if (busy_pieces_ != 0) return;
  if (result_ == Errc::ok && unsent_[0].size_bytes + unsent_[1].size_bytes != 0) {
    if (dispatcher_.can_receive()) return;  // The client will say when its source has grown.
    result_ = Errc::shut_down;
  }
  if (result_ == Errc::ok && !is_intact()) result_ = Errc::corrupt;
  disarm();
  Exchange& exchange = *exchange_;
  exchange.remove_transfer(*this);
  if (result_ != Errc::ok) exchange.note_failure(result_);
  end({result_});
  exchange.end_hold();
}

// The piece's fragments are in the dispatcher's run.
void Transfer::post(Piece& piece) {
  Worker& worker = dispatcher_.worker;
  piece.posted = worker.now();
  const Duration timeout = exchange_->deadline() - piece.posted;
  if (timeout <= Duration{}) return abandon(Errc::timed_out);
  const Range& range = piece.range;
  const Path path = exchange_->bulk_path();
  const std::uint64_t window = range.offset >> range.window_shift;
  const std::uint64_t match_bits = wire::match_bits(exchange_->id(), range.channel, window);
  const auto offset = static_cast<std::uint32_t>(range.offset - (window << range.window_shift));
  const auto index = static_cast<std::uint64_t>(&piece - pieces_.data());
  const auto fragments = dispatcher_.run.fragments();
  const bool urgent = exchange_->header().priority == Priority::high;
  const auto operation =
      range.channel == wire::Channel::sink
          ? worker.put({.target = path.client,
                        .portal = client_portal,
                        .match_bits = match_bits,
                        .fragments = fragments,
                        .offset = offset,
                        .header_data = exchange_->header().checksum
                                           ? Checksum{range.offset}.add(fragments).value()
                                           : 0,
                        .ack = true,
                        .source = path.local,
                        .timeout = timeout,
                        .handler = this,
                        .user_data = index,
                        .urgent = urgent})
          : worker.get({.target = path.client,
                        .portal = client_portal,
                        .match_bits = match_bits,
                        .fragments = fragments,
                        .offset = offset,
                        .exact_size = true,
                        .source = path.local,
                        .timeout = timeout,
                        .handler = this,
                        .user_data = index,
                        .urgent = urgent});
  if (!operation) return abandon(operation.code());
  piece.operation = *operation;
  piece.busy = true;
  ++busy_pieces_;
}

// The timer ends a pause, but never expires once the node stops. So the piece holds a buffer that
// no message asks for, whose release comes in either case.
void Transfer::pause(Piece& piece) {
  Worker& worker = dispatcher_.worker;
  const auto buffer =
      worker.attach({.portal = client_portal,
                     .from = {Nid::loopback()},
                     .match_bits = wire::match_bits(exchange_->id(), wire::Channel::reply)},
                    {.accept_get = true,
                     .handler = this,
                     .user_data = static_cast<std::uint64_t>(&piece - pieces_.data())});
  if (!buffer) return abandon(buffer.code());
  if (!is_armed() || due > worker.now() + piece_pause)
    worker.arm(*this, worker.now() + piece_pause);
  piece.pause = *buffer;
  piece.busy = piece.pausing = true;
  ++busy_pieces_;
}

// Makes a busy piece end soon.
void Transfer::interrupt(const Piece& piece) {
  Worker& worker = dispatcher_.worker;
  piece.pausing ? (void)worker.unlink(piece.pause) : worker.cancel(piece.operation);
}

void Transfer::on_event(const Event& event) {
  Piece& piece = pieces_[event.user_data];
  if (event.type != EventType::unlink) {
    const bool is_short = event.status == Errc::ok && event.size_bytes != piece.range.size_bytes;
    piece.result = is_short ? Errc::protocol_error : event.status;
  }
  if (!event.released) return;
  piece.busy = false;
  --busy_pieces_;
  if (std::exchange(piece.overdue, false) && piece.result == Errc::cancelled) {
    piece.result = Errc::timed_out;
  }
  if (piece.result == Errc::ok) [[likely]] {
    flow().piece_arrived(piece.posted, dispatcher_.worker.now());
    exchange_->note_client_heard();
  } else if (result_ == Errc::ok) {
    recover(piece);
  }
  advance();
}

Flow& Transfer::flow() const {
  return dispatcher_.flows.of(exchange_->client(), data_.channel == wire::Channel::sink);
}

// Ends the pauses, and cancels the pieces that seem lost, so that they are tried again.
void Transfer::expire() {
  Worker& worker = dispatcher_.worker;
  if (busy_pieces_ == 0 && worker.now() >= exchange_->deadline()) {
    stop(Errc::timed_out);
    return advance();
  }
  for (Piece& piece : pieces_) {
    const Duration timeout =
        first_piece_timeout * (1 << std::min(piece.timeouts, max_timeout_doublings));
    if (!piece.busy) continue;
    if (!piece.pausing && flow().lateness(piece.posted, worker.now()) >= timeout) {
      piece.overdue = true;
    }
    if (piece.pausing || piece.overdue) interrupt(piece);
  }
  worker.arm(*this, worker.now() + overdue_check_period);
}

// Tries a piece again that has failed or paused, or gives the transfer up.
void Transfer::recover(Piece& piece) {
  if (piece.result == Errc::shut_down) return abandon(piece.result);
  if (!std::exchange(piece.pausing, false)) {
    const TimePoint now = dispatcher_.worker.now();
    if (piece.failures++ == 0) piece.first_failure = now;
    if (piece.result == Errc::timed_out) ++piece.timeouts;
    if (!may_pass_at_once(piece.result) || piece.failures >= prompt_piece_tries) {
      const bool goes_on = now - piece.first_failure < patience(piece.result);
      return goes_on ? pause(piece) : abandon(piece.result);
    }
  }
  Cursor{piece.range.cursor}.take(piece.range.size_bytes, dispatcher_.run);
  post(piece);
}

// How long a piece may go on failing in this way. The call's deadline ends it in any case.
Duration Transfer::patience(Errc status) const {
  if (exchange_->header().waits && is_outage(status)) {
    return exchange_->deadline() == TimePoint::max() ? endless_call_patience : Duration::max();
  }
  const bool is_anonymous = (exchange_->client().pid & user_pid_flag) != 0;
  return is_anonymous && status == Errc::unreachable ? anonymous_client_patience : Duration{};
}

void Transfer::abandon(Errc status) {
  result_ = status;
  for (const Piece& piece : pieces_) {
    if (piece.busy) interrupt(piece);
  }
}

void Transfer::stop(Errc status) {
  if (result_ == Errc::ok) abandon(status);
}

void Transfer::cancel() {
  stop(Errc::cancelled);
  advance();
}

}  // namespace ulnet::rpc
