#include "lnd_tcp/endpoint/pump.hpp"

#include <algorithm>
#include <cerrno>
#include <functional>

namespace ulnet::tcp {
namespace {

constexpr std::size_t shared_buffer_bytes = 512 << 10;
constexpr std::size_t max_entries_per_call = 1024;  // The system's IOV_MAX.
constexpr std::size_t shared_entries = 4 * max_entries_per_call;
constexpr std::size_t read_ahead_bytes = 128 << 10;
// A write of this size whose queue has more leaves its last packet for the next to fill.
constexpr std::size_t corked_write_bytes = 192 << 10;
constexpr std::size_t small_batch_bytes = 256 << 10;
// After a payload of this size we read only headers ahead, so that the next one is not copied.
constexpr std::size_t direct_payload_bytes = 32 << 10;
// ACKs that a peer asks for and does not read.
constexpr std::size_t max_unread_ack_bytes = 1 << 20;
constexpr std::size_t max_spare_surplus = 16;
// Connections beyond these, in one turn, send their small messages the general way.
constexpr std::size_t max_copy_batches = 256;
constexpr unsigned max_drain_reads = 1024;

// Reads in a row that make a favourite, and turns and time for which it may hide the others.
constexpr unsigned streak_to_favour = 4;
constexpr unsigned streak_to_mute = 64;
constexpr unsigned max_blind_turns = 32;
constexpr Duration max_blind_time = std::chrono::microseconds{20};

template <class List>
Connection& take_one(List& list) {
  Connection& first = list.front();
  list.pop_front();
  return first;
}

template <class List>
std::span<Connection* const> take_batch(List& list, std::span<Connection*> room) {
  std::size_t count = 0;
  while (count < room.size() && !list.empty()) room[count++] = &take_one(list);
  return room.first(count);
}

// A held message keeps us from reading on to the end of the stream. The peer may well have ended a
// connection that is being replaced.
bool is_lost_while_held(const Connection& connection) {
  return connection.hung_up && connection.reader.held() && !connection.retiring;
}

bool would_block(std::ptrdiff_t result) { return result == -EAGAIN || result == -EINTR; }

}  // namespace

Pump::Pump(Engine& engine, lnd::Host& host, PeerTable& peers, WorkerCounters& counters,
           std::size_t slice_bytes)
    : engine_(engine),
      host_(host),
      peers_(peers),
      counters_(counters),
      batch_size_(engine.batch_size()),
      pace_(slice_bytes),
      buffer_(new std::byte[shared_buffer_bytes]),
      entries_(batch_size_ == 1 ? max_entries_per_call : shared_entries) {
  spare_batches_.reserve(max_copy_batches);
  engine_.trust({buffer_.get(), shared_buffer_bytes});
}

Result<void> Pump::add(Connection& connection) {
  const auto index = static_cast<std::size_t>(connection.stream);
  if (index >= by_stream_.size()) by_stream_.resize(index + 1);
  if (auto adopted = engine_.adopt(connection.stream); !adopted) return adopted;
  by_stream_[index] = &connection;
  connection.peer.small.pump = this;
  ++counters_.connections;
  return {};
}

Result<void> Pump::add_bell(StreamId bell) {
  with_reserve([&] { by_stream_.resize(std::max<std::size_t>(by_stream_.size(), bell + 1)); });
  auto adopted = with_reserve([&] { return engine_.adopt(bell); });
  if (adopted) bell_ = bell;
  return adopted;
}

void Pump::remove(Connection& connection, bool reset) {
  if (favourite_ == &connection) forget_favourite();
  by_stream_[connection.stream] = nullptr;
  connection.to_read.unlink();
  connection.to_write.unlink();
  engine_.close(connection.stream, reset);
  --counters_.connections;
  if (connection.writer.batch) --copy_batches_;
}

[[gnu::flatten]] bool SmallMessages::send_copy(const wire::Header& header,
                                               const lnd::Payload& payload) {
  if (link != nullptr) return poller->send_copy(*link, header, payload);
  return connection != nullptr && pump->send_copy(*connection, header, payload);
}

bool Pump::send_copy(Connection& connection, const wire::Header& header,
                     const lnd::Payload& payload) {
  FrameWriter& writer = connection.writer;
  if (!writer.takes_copies()) return false;
  if (!writer.batch) {
    if (!spare_batches_.empty()) {
      writer.batch.swap(spare_batches_.back());
      spare_batches_.pop_back();
    } else if (copy_batches_ < max_copy_batches) {
      writer.batch.reset(new (std::nothrow) CopyBatch);
      copy_batches_ += writer.batch ? 1 : 0;
    }
    if (!writer.batch) return false;
    has_output(connection);
  }
  if (is_urgent(header)) has_small_payload();
  counters_.payload_bytes_copied += header.payload_bytes;
  writer.push_copy(header, payload);
  return true;
}

void Pump::send_keepalive(Peer& peer, TimePoint now) {
  Connection* connection = peer.connection_for_noop();
  peer.last_keepalive = now;
  if (connection == nullptr || connection->writer.urgent_bytes() != 0) return;
  connection->writer.push_keepalive();
  has_output(*connection);
  ++counters_.keepalives_sent;
}

// The visit dials the connections that a busy peer lacks.
void Pump::count_bulk(Peer& peer, std::size_t size_bytes, TimePoint now) {
  if (peer.bulk_bytes >= Peer::busy_bulk_bytes) return;
  peer.bulk_bytes += size_bytes;
  if (peer.bulk_bytes >= Peer::busy_bulk_bytes) peers_.visit_by(peer, now);
}

void Pump::resume(Connection& connection) {
  connection.reader.resume();
  connection.resumed = true;
  has_input(connection);
}

bool Pump::prepare_wait() {
  blind_turns_left_ = 0;
  favourite_streak_ = std::min(favourite_streak_, streak_to_favour);
  if (std::exchange(favourite_muted_, false)) engine_.mute(favourite_->stream, false);
  return !has_work() && !bell_has_rung_ && engine_.prepare_wait();
}

bool Pump::sleep(int bell_fd, TimePoint deadline) {
  if (!engine_.sleep(bell_fd, deadline)) return false;
  collect();
  collected_asleep_ = true;
  return true;
}

// The part of the shared space that goes to one of `count` transfers.
Gather Pump::share(std::size_t index, std::size_t count) {
  if (count == 1) [[likely]] {
    return {std::span{entries_}.first(max_entries_per_call), {buffer_.get(), shared_buffer_bytes}};
  }
  const std::size_t entries = std::min(entries_.size() / count, max_entries_per_call);
  const std::size_t bytes = shared_buffer_bytes / count;
  return {std::span{entries_}.subspan(index * entries, entries),
          {buffer_.get() + index * bytes, bytes}};
}

bool Pump::poll(TimePoint now) {
  small_payload_read_ = false;
  bulk_read_bytes_ = bulk_written_bytes_ = 0;
  const bool progress = read(now);
  bulk_has_waited_ = bulk_must_wait();
  if (bulk_has_waited_ || to_go_on_.empty()) return progress;
  write_listed(to_go_on_, now);
  return true;
}

bool Pump::read(TimePoint now) {
  if (favourite_streak_ >= streak_to_favour && blind_turns_left_ != 0 && now < blind_until_) {
    --blind_turns_left_;
    if (to_read_.empty()) return read_some<1>(std::array{favourite_}, now);
    has_input(*favourite_);
  } else {
    if (!std::exchange(collected_asleep_, false)) collect();
    blind_turns_left_ = max_blind_turns;
    blind_until_ = now + max_blind_time;
    if (favourite_muted_) has_input(*favourite_);
    if (to_read_.empty()) return false;
  }
  const bool is_alone = &to_read_.front() == &to_read_.back();
  return is_alone ? read_some<1>(std::array{&take_one(to_read_)}, now) : read_in_turn(now);
}

bool Pump::read_in_turn(TimePoint now) {
  bool progress = false;
  ReadList turn;
  turn.swap(to_read_);
  while (!turn.empty()) {
    if (turn.front().is_bulk_in() && (bulk_must_wait() || pace_.is_spent(bulk_read_bytes_, now))) {
      // Ahead of the bulk that has had its turn.
      to_read_.splice(
          std::find_if(to_read_.begin(), to_read_.end(), std::mem_fn(&Connection::is_bulk_in)),
          turn);
      break;
    }
    std::array<Connection*, Engine::max_batch> room;
    const auto batch = take_batch(turn, std::span{room}.first(batch_size_));
    progress |=
        batch.size() == 1 ? read_some<1>(batch, now) : read_some<Engine::max_batch>(batch, now);
  }
  return progress;
}

void Pump::collect() {
  for (const auto& event : engine_.collect()) {
    Connection* connection = by_stream_[event.stream];
    if (connection == nullptr) {
      bell_has_rung_ |= event.stream == bell_;
      continue;
    }
    connection->hung_up |= event.hung_up;
    if (is_lost_while_held(*connection)) {
      peers_.broke(connection->peer, Errc::connection_lost, "it closed the connection");
    }
    if (event.readable || event.hung_up) has_input(*connection);
    if ((event.writable || event.hung_up) && std::exchange(connection->full, false)) {
      has_output(*connection);
    }
  }
}

void Pump::has_input(Connection& connection) {
  if (connection.to_read.is_linked() || connection.reader.held()) return;
  connection.is_bulk_in() ? to_read_.push_back(connection) : to_read_.push_front(connection);
}

void Pump::drain(Connection& connection, TimePoint now) {
  for (unsigned reads = 0; reads < max_drain_reads; ++reads) {
    // A held message can wait no longer, but those behind it may have buffers.
    while (connection.reader.held()) {
      connection.reader.skip_held(Errc::connection_lost);
      deliver_surplus(connection, now);
    }
    if (!read_some<1>(std::array{&connection}, now)) return;
  }
}

template <std::size_t Most>
bool Pump::read_some(std::span<Connection* const> connections, TimePoint now) {
  if (Most == 1) connections = connections.first(1);  // So that the compiler drops the loops.
  std::array<Plan, Most> plans;
  std::array<Engine::Transfer, Most> transfers;
  std::size_t count = 0;
  bool progress = false;
  for (Connection* connection : connections) {
    if (connection->resumed) [[unlikely]] {
      deliver_surplus(*connection, now);
      progress = true;
    }
    if (connection->reader.held() || connection->reader.failed()) continue;
    Gather space = share(count, connections.size());
    plans[count] = plan_read(*connection, space, now);
    transfers[count++] = {connection->stream, space.entries(), 0};
  }
  if (count != 0) engine_.read(std::span{transfers}.first(count));
  for (std::size_t i = 0; i < count; ++i) {
    progress |= finish_read(plans[i], transfers[i].result, now);
  }
  return progress;
}

Pump::Plan Pump::plan_read(Connection& connection, Gather& space, TimePoint now) {
  const FrameReader& reader = connection.reader;
  bool to_the_end = true;
  if (const lnd::Payload wanted = reader.destination(); !wanted.empty()) [[unlikely]] {
    const std::size_t limit = pace_.call_bytes(now);
    to_the_end = wanted.size() <= limit + limit / 2;
    for (const auto piece : to_the_end ? wanted : wanted.slice(0, limit)) {
      if (space.has_room(0)) space.refer(piece);
    }
  }
  Plan plan{&connection, 0, space.size_bytes(), nullptr};
  if (to_the_end && space.has_room(0)) {
    const bool bulk = reader.last_payload_bytes() >= direct_payload_bytes ||
                      (connection.is_bulk_in() && reader.last_payload_bytes() == 0);
    const std::size_t ahead =
        bulk && !reader.discarding() ? reader.headers_wanted() : read_ahead_bytes;
    plan.buffer = space.stage(std::min(ahead, space.staging_left())).data();
  }
  plan.size_bytes = space.size_bytes();
  return plan;
}

void Pump::transfer_failed(Peer& peer, std::ptrdiff_t result) {
  if (result == 0) return peers_.broke(peer, Errc::connection_lost, "it closed the connection");
  const int error = static_cast<int>(-result);
  peers_.broke(peer, errc_from_errno(error), errno_text(error));
}

// Returns whether the connection goes on.
bool Pump::read_failed(const Plan& plan, std::ptrdiff_t result) {
  Connection& connection = *plan.connection;
  if (result == -EFAULT && plan.direct_bytes != 0) {
    connection.reader.discard_rest(Errc::bad_address);
    has_input(connection);
    return true;
  }
  const bool retired = connection.farewell_heard && connection.retiring && result == 0;
  if (!retired) transfer_failed(connection.peer, result);
  return false;
}

void Pump::write_failed(const Plan& plan, const Engine::Transfer& transfer) {
  Connection& connection = *plan.connection;
  if (transfer.result != -EFAULT) {
    if (transfer.may_have_moved_bytes()) connection.writer.lose_position();
    transfer_failed(connection.peer, transfer.result);
  } else if (connection.writer.survive_fault(plan.size_bytes - plan.direct_bytes, host_)) {
    has_output(connection);
  } else {
    peers_.broke(connection.peer, Errc::connection_lost,
                 "the buffer of a half-sent message became unreadable");
  }
}

bool Pump::finish_read(const Plan& plan, std::ptrdiff_t result, TimePoint now) {
  if (would_block(result)) return false;
  Connection& connection = *plan.connection;
  if (result <= 0) [[unlikely]] {
    return read_failed(plan, result);
  }
  const auto size = static_cast<std::size_t>(result);
  counters_.bytes_received += size;
  connection.peer.signs->heard.set(now);
  connection.bytes_read_of_late += size;
  if (connection.is_bulk_in()) {
    bulk_read_bytes_ += size;
    count_bulk(connection.peer, size, now);
    connection.peer.signs->bulk.set(now);
  }
  const std::size_t direct = std::min(size, plan.direct_bytes);
  if (direct != 0) connection.reader.placed(direct, harvest_);
  const std::span buffered{plan.buffer, size - direct};
  const std::size_t used = buffered.empty() ? 0 : connection.reader.consume(buffered, harvest_);
  if (connection.reader.held() && used != buffered.size())
    keep_surplus(connection, buffered.subspan(used));
  settle(connection, now);
  note_activity(connection);
  // A short read has emptied the socket, unless it stopped at a bad address in the message's
  // buffer. An end of stream may wait behind it.
  if (size == plan.size_bytes || size < plan.direct_bytes || connection.hung_up)
    has_input(connection);
  return true;
}

void Pump::keep_surplus(Connection& connection, std::span<const std::byte> bytes) {
  if (!spare_surplus_.empty()) {
    connection.surplus = std::move(spare_surplus_.back());
    spare_surplus_.pop_back();
  }
  connection.surplus.assign(bytes.begin(), bytes.end());
}

void Pump::deliver_surplus(Connection& connection, TimePoint now) {
  connection.resumed = false;
  Bytes& surplus = connection.surplus;
  connection.surplus_used +=
      connection.reader.consume(std::span{surplus}.subspan(connection.surplus_used), harvest_);
  if (!surplus.empty() && connection.surplus_used == surplus.size()) {
    Bytes spent = std::exchange(surplus, {});
    connection.surplus_used = 0;
    if (spare_surplus_.size() < max_spare_surplus) spare_surplus_.push_back(std::move(spent));
  }
  settle(connection, now);
}

// Acts on what the reader has just been through.
void Pump::settle(Connection& connection, TimePoint now) {
  Peer& peer = connection.peer;
  const FrameReader& reader = connection.reader;
  connection.last_read = now;
  connection.frames_read += harvest_.frames;
  counters_.frames_received += std::exchange(harvest_.frames, 0);
  counters_.received_bytes_copied += std::exchange(harvest_.payload_bytes_copied, 0);
  if (std::exchange(harvest_.small_payload, false)) {
    pace_.saw_small_payload();
    small_payload_read_ = true;
  }
  if (!harvest_.cookies.empty()) acknowledge_cookies(peer);
  if (harvest_.noop) take_signals(connection, now);
  if (reader.failed()) [[unlikely]] {
    peers_.broke(peer, Errc::protocol_error, reader.problem());
  } else if (reader.held()) {
    ++counters_.messages_held;
    if (is_lost_while_held(connection))
      peers_.broke(peer, Errc::connection_lost, "it closed the connection");
    peers_.visit_by(peer, now + lnd::check_interval);
  } else if (reader.mid_frame()) {
    peers_.visit_by(peer, now + lnd::check_interval);
  }
}

void Pump::take_signals(Connection& connection, TimePoint now) {
  Peer& peer = connection.peer;
  harvest_.noop = false;
  if (std::exchange(harvest_.keepalive, false)) peer.signs->probed.set(now);
  if (harvest_.stalled || harvest_.farewell || harvest_.shortcut_signal != 0)
    peers_.visit_by(peer, now);
  if (harvest_.shortcut_signal != 0)
    peer.shortcut_signal = std::exchange(harvest_.shortcut_signal, 0);
  peer.peer_has_stalled |= std::exchange(harvest_.stalled, false);
  connection.farewell_heard |= std::exchange(harvest_.farewell, false);
}

void Pump::acknowledge_cookies(Peer& peer) {
  Connection* const best = peer.connection_for_noop();
  if (best == nullptr) return harvest_.cookies.clear();  // The connections are about to close.
  Connection& acks = *best;
  acks.writer.push_acks(harvest_.cookies);
  has_output(acks);
  counters_.zero_copy_acks += harvest_.cookies.size();
  harvest_.cookies.clear();
  if (acks.writer.urgent_bytes() > max_unread_ack_bytes) {
    peers_.broke(peer, Errc::protocol_error, "it asks for zero-copy ACKs and does not read them");
  }
}

void Pump::note_activity(Connection& connection) {
  if (favourite_ != &connection || connection.reader.held()) {
    forget_favourite();
    favourite_ = &connection;
  } else if (favourite_streak_ < streak_to_mute) {
    ++favourite_streak_;
  } else if (!favourite_muted_ && !connection.wants_writable) {
    favourite_muted_ = true;
    engine_.mute(connection.stream, true);
  }
}

void Pump::forget_favourite() {
  if (std::exchange(favourite_muted_, false)) engine_.mute(favourite_->stream, false);
  favourite_ = nullptr;
  favourite_streak_ = 0;
}

void Pump::write_listed(WriteList& list, TimePoint now) {
  if (list.empty()) return;
  const bool is_simple = &list.front() == &list.back() && !list.front().is_bulk_out();
  if (!is_simple) return write_in_turn(list, now);
  Connection& connection = take_one(list);
  connection.writer.takes_copies() ? write_copies(connection, now)
                                   : write_some<1>(std::array{&connection}, now);
}

void Pump::write_in_turn(WriteList& list, TimePoint now) {
  WriteList turn;
  turn.swap(list);
  while (!turn.empty()) {
    if (turn.front().is_bulk_out() && pace_.is_spent(bulk_written_bytes_, now)) {
      // Those that were waiting already stay ahead of the bulk that has had its turn.
      return to_go_on_.splice(&list == &to_go_on_ ? to_go_on_.begin() : to_go_on_.end(), turn);
    }
    std::array<Connection*, Engine::max_batch> room;
    const auto batch = take_batch(turn, std::span{room}.first(batch_size_));
    batch.size() == 1 ? write_some<1>(batch, now) : write_some<Engine::max_batch>(batch, now);
  }
}

void Pump::write_copies(Connection& connection, TimePoint now) {
  if (!connection.writer.batch || connection.peer.failure) return;
  const auto unsent = connection.writer.batch->unsent();
  iovec entry{unsent.data(), unsent.size()};
  Engine::Transfer transfer{connection.stream, {&entry, 1}, 0, false, false, true};
  engine_.write({&transfer, 1});
  finish_write({&connection, unsent.size(), unsent.size(), nullptr}, transfer, now);
}

Pump::Plan Pump::plan_write(Connection& connection, Gather& space, TimePoint now) {
  const bool bulk = connection.writer.front_payload_bytes() >= direct_payload_bytes;
  const std::size_t limit = bulk ? pace_.call_bytes(now) : small_batch_bytes;
  if (connection.writer.batch) space.refer(connection.writer.batch->unsent());
  const std::size_t copies_bytes = space.size_bytes();
  // While a bad address is sought, a write must not fail for the sake of what comes behind.
  if (copies_bytes == 0 || !connection.writer.seeks_fault()) {
    counters_.payload_bytes_copied += connection.writer.gather(space, limit);
  }
  return {&connection, space.size_bytes(), copies_bytes, nullptr};
}

template <std::size_t Most>
void Pump::write_some(std::span<Connection* const> connections, TimePoint now) {
  if (Most == 1) connections = connections.first(1);
  std::array<Plan, Most> plans;
  std::array<Engine::Transfer, Most> transfers;
  std::size_t count = 0;
  for (Connection* connection : connections) {
    if (connection->writer.empty() || connection->peer.failure) continue;
    Gather space = share(count, connections.size());
    const Plan& plan = plans[count] = plan_write(*connection, space, now);
    const bool more = plan.size_bytes >= corked_write_bytes &&
                      plan.size_bytes < connection->writer.queued_bytes();
    transfers[count++] = {connection->stream,    space.entries(), 0, more, false,
                          plan.direct_bytes != 0};
  }
  if (count != 0) engine_.write(std::span{transfers}.first(count));
  for (std::size_t i = 0; i < count; ++i) finish_write(plans[i], transfers[i], now);
}

void Pump::finish_write(const Plan& plan, const Engine::Transfer& transfer, TimePoint now) {
  Connection& connection = *plan.connection;
  const std::ptrdiff_t result = transfer.result;
  if (result < 0 && !would_block(result)) [[unlikely]] {
    return write_failed(plan, transfer);
  }
  const auto size = static_cast<std::size_t>(std::max<std::ptrdiff_t>(result, 0));
  counters_.bytes_sent += size;
  if (connection.is_bulk_out()) {
    bulk_written_bytes_ += size;
    count_bulk(connection.peer, size, now);
  }
  const std::size_t copies_bytes = std::min(size, plan.direct_bytes);
  if (auto& batch = connection.writer.batch; copies_bytes != 0) {
    batch->sent_bytes += copies_bytes;
    if (batch->sent_bytes == batch->size_bytes) {
      counters_.frames_sent += std::exchange(batch->frames, 0);
      batch->sent_bytes = batch->size_bytes = 0;
      batch->blocked_since = TimePoint::max();
      spare_batches_.push_back(std::move(batch));
    }
  }
  counters_.frames_sent += connection.writer.advance(size - copies_bytes, host_);
  connection.last_write = now;
  if (!std::exchange(connection.unconfirmed, true)) {
    connection.last_progress = now;
    peers_.visit_by(connection.peer, now + lnd::check_interval);
  }

  connection.full = size < plan.size_bytes;
  if (!connection.writer.empty() && !connection.full) {
    // On any other connection, small messages may be waiting behind the bulk.
    const bool bulk =
        connection.is_bulk_out() && connection.writer.front_payload_bytes() >= direct_payload_bytes;
    bulk && !connection.to_write.is_linked() ? to_go_on_.push_back(connection)
                                             : has_output(connection);
  }
  if (connection.full || connection.wants_writable)
    watch_for_room(connection, connection.full && size != 0, now);
}

// A write that was cut short by a bad address has left room, which is reported only if we ask anew.
void Pump::watch_for_room(Connection& connection, bool cut_short, TimePoint now) {
  if (auto& batch = connection.writer.batch)
    batch->blocked_since = std::min(batch->blocked_since, now);
  const bool wanted = connection.full || !connection.writer.empty();
  if (wanted == connection.wants_writable && !cut_short) return;
  if (favourite_ == &connection) forget_favourite();
  connection.wants_writable = wanted;
  engine_.want_writable(connection.stream, wanted);
}

}  // namespace ulnet::tcp
