#include "lnet/rpc/exchange.hpp"

#include <ulnet/support/errno_range.hpp>

#include "lnet/rpc/checksum.hpp"
#include "lnet/rpc/dispatcher.hpp"

namespace ulnet::rpc {
namespace {

// An idle exchange keeps no more than this for its request, and as much for its reply.
constexpr std::size_t kept_bytes = 8192;
// How long a call with bulk outlasts its client's silence, without and with `wait_for_server`.
constexpr std::chrono::seconds bulk_patience{30};
constexpr std::chrono::minutes waiting_bulk_patience{10};

}  // namespace

void Exchange::begin(const Event& event, const RequestId& id, const wire::Header& header) {
  owner_ = &dispatcher_;
  id_ = id;
  header_ = header;
  client_ = event.initiator;
  first_path_ = path_ = Path::of(event);
  arrived_ = dispatcher_.worker.now();
  deadline_ = after(arrived_, header.timeout);
  holds_.store(1, std::memory_order_relaxed);
  cancellation_.store(Cancellation::none, std::memory_order_relaxed);
  is_answered_.store(false, std::memory_order_relaxed);
  failure_.store(Errc::ok, std::memory_order_relaxed);
  failed_by_handler_ = false;
  has_place_ = true;
  source_ready_bytes_ = header.source.size_bytes - header.missing_bytes;
  copies_ = 1;
  handler_started_.set(TimePoint::max());
  bulk_time_ = {};
  payload_bytes_ = 0;
}

bool Exchange::is_cancelled() const {
  const SessionState* session = session_.load(std::memory_order_acquire);
  return cancellation_.load(std::memory_order_relaxed) != Cancellation::none ||
         (session != nullptr && session->stage == SessionState::Stage::client_gone);
}

void Exchange::set_on_cancel(std::function<void()> function) {
  const auto set =
      with_reserve([&] { return std::make_shared<std::function<void()>>(std::move(function)); });
  post_to(dispatcher_.worker, [this, set, owner = owner_, generation = generation_] {
    if (generation != generation_) return;
    on_cancel_ = std::move(*set);
    if (cancellation_ != Cancellation::none) cancel(cancellation_);
  });
}

const std::shared_ptr<SessionState>& Exchange::join_session() {
  if (session_.load(std::memory_order_acquire) != nullptr) return session_reference_;
  auto session = with_reserve([&] {
    return dispatcher_.shared->sessions->join(
        {id_.client, client_, first_path_, header_.sends_heartbeats});
  });
  const std::lock_guard lock{session_lock_};
  if (session_reference_ == nullptr) {
    session_reference_ = std::move(session);
    session_.store(session_reference_.get(), std::memory_order_release);
  }
  return session_reference_;
}

Pending<> Exchange::transfer(wire::Channel channel, std::span<const Fragment> fragments,
                             std::uint64_t offset) {
  Pool<Transfer>& pool = dispatcher_.transfers;
  Transfer* transfer = pool.take();
  Errc status = Errc::ok;
  try {
    if (transfer == nullptr) transfer = &pool.adopt(std::make_unique<Transfer>(dispatcher_));
    status = transfer->prepare(*this, channel, fragments, offset);
  } catch (const std::bad_alloc&) {
    status = Errc::no_memory;
  }
  if (status == Errc::ok) return transfer->launch();
  if (transfer != nullptr) pool.give(*transfer);
  note_failure(status);
  return detail::refused(status);
}

void Exchange::add_transfer(Transfer& transfer) {
  transfers_.push_back(transfer);
  if (transfer_count_++ == 0) bulk_started_ = dispatcher_.node.now();
}

void Exchange::remove_transfer(Transfer& transfer) {
  transfer.running_hook.unlink();
  if (--transfer_count_ == 0) bulk_time_ += dispatcher_.node.now() - bulk_started_;
}

// A transfer that ends here runs the application's callback, which may start or stop others.
void Exchange::advance_transfers() {
  hold();
  for (unsigned left = transfer_count_; left != 0 && !transfers_.empty(); --left) {
    Transfer& transfer = transfers_.front();
    transfers_.pop_front();
    transfers_.push_back(transfer);
    transfer.advance();
  }
  end_hold();
}

void Exchange::stop_transfers() {
  for (Transfer& transfer : transfers_) transfer.stop(Errc::cancelled);
  // Only a transfer that waits for its source has no piece whose end would end it.
  if (source_ready_bytes_ != header_.source.size_bytes) advance_transfers();
}

Path Exchange::bulk_path() const { return path_.widened(dispatcher_.worker); }

void Exchange::grow_source(std::uint64_t ready_bytes) {
  if (ready_bytes <= source_ready_bytes_ || ready_bytes > header_.source.size_bytes) return;
  source_ready_bytes_ = ready_bytes;
  advance_transfers();
}

// If this is lost, the next copy of the request brings it about again.
void Exchange::ask_for_growth() {
  if (source_ready_bytes_ == header_.source.size_bytes) return;
  (void)dispatcher_.worker.inject(
      {.target = path_.client,
       .portal = client_portal,
       .match_bits = wire::match_bits(id_, wire::Channel::reply),
       .header_data = wire::Answer{wire::Answer::Kind::awaits_source}.bits(),
       .source = path_.local,
       .urgent = true});
}

void Exchange::note_copy(const Path& path, std::uint64_t missing_bytes) {
  ++copies_;
  path_ = path;
  if (SessionState* session = session_) session->heard(path);
  ask_for_growth();
  grow_source(header_.source.size_bytes - missing_bytes);
}

void Exchange::note_client_heard() {
  if (SessionState* session = session_) session->heard();
}

// An application that has not asked to hear of its clients is better served by a transfer that
// outlasts an outage than by one that is broken off early.
bool Exchange::has_lost_client(TimePoint now) {
  if (cancellation_ == Cancellation::by_service || now - arrived_ < tick_period) return false;
  const SessionState& session = *join_session();
  if (session.stage == SessionState::Stage::client_gone) return true;
  if (session.silence() < dispatcher_.shared->sessions->patience_for(session)) return false;
  const bool has_bulk = header_.source.size_bytes != 0 || header_.sink.size_bytes != 0;
  if (!has_bulk || on_cancel_ || now >= deadline_) return true;
  return session.silence() >= (header_.waits ? waiting_bulk_patience : bulk_patience);
}

void Exchange::cancel() {
  if (cancellation_ == Cancellation::none) cancel(Cancellation::by_client);
}

void Exchange::abandon() {
  if (has_place_ && dispatcher_.free_place_early(client_)) has_place_ = false;
  cancel(Cancellation::by_service);
}

void Exchange::cancel(Cancellation how) {
  cancellation_ = how;
  hold();
  if (const auto function = std::exchange(on_cancel_, nullptr); function && !is_answered_) {
    function();
  }
  stop_transfers();
  end_hold();
}

Errc Exchange::make_room(std::size_t payload_bytes) {
  payload_bytes_ = payload_bytes;
  if (payload_bytes <= payload_.size()) return Errc::ok;
  auto memory = dispatcher_.node.allocate(std::bit_ceil(payload_bytes));
  if (!memory) return memory.code();
  payload_ = *std::move(memory);
  return Errc::ok;
}

void Exchange::reply(std::span<const Fragment> body, std::int32_t status) {
  is_answered_.store(true, std::memory_order_relaxed);
  const std::size_t room = std::min<std::size_t>(header_.reply_bytes, max_body_bytes);
  std::size_t size = 0;
  for (const Fragment& each : body) {
    if (each.size > room - size) return fail(Errc::too_large);
    if (each.size != 0 && each.data == nullptr) return fail(Errc::invalid_argument);
    size += each.size;
  }
  if (size != 0 && dispatcher_.node.is_device_memory(body)) return fail(Errc::not_supported);
  const std::size_t prefix_bytes = header_.checksum ? wire::checksum_bytes : 0;
  if (const Errc error = make_room(prefix_bytes + size); error != Errc::ok) return fail(error);
  std::byte* out = payload_.data() + prefix_bytes;
  for (const Fragment& each : body) {
    out = std::copy_n(static_cast<const std::byte*>(each.data), each.size, out);
  }
  answer_ = {wire::Answer::Kind::reply, status};
  if (header_.checksum) {
    const auto copied = payload_.bytes().subspan(prefix_bytes, size);
    store(payload_.bytes(), le32{Checksum{answer_.bits()}.add(copied).value()});
  }
  run_on(dispatcher_.worker, [this] { end_hold(); });
}

void Exchange::fail_for_handler(Errc error) {
  is_answered_.store(true, std::memory_order_relaxed);
  const Errc given = exact_errc(static_cast<int>(error));
  // A handler that only passes on the error of its transfer has not caused it.
  failed_by_handler_ = failure_.exchange(given) != given;
  fail(given);
}

void Exchange::fail(Errc error) {
  note_failure(error);
  run_on(dispatcher_.worker, [this] {
    stop_transfers();
    end_hold();
  });
}

void Exchange::keep_payload(std::span<const std::byte> payload) {
  if (const Errc error = make_room(payload.size()); error != Errc::ok) return note_failure(error);
  std::copy(payload.begin(), payload.end(), payload_.data());
}

void Exchange::answer_unhandled(wire::Answer answer) {
  answer_ = answer;
  run_on(dispatcher_.worker, [this] { end_hold(); });
}

void Exchange::note_failure(Errc error) {
  Errc none = Errc::ok;
  failure_.compare_exchange_strong(none, error);
}

void Exchange::end_hold() {
  if (holds_.fetch_sub(1, std::memory_order_acq_rel) == 1) send_answer();
}

// It goes back the way that the latest copy of the request came. If that path breaks the client
// knows, and asks again.
void Exchange::send_answer() {
  const Cancellation cancellation = cancellation_.load(std::memory_order_relaxed);
  Errc failure = failure_.load(std::memory_order_relaxed);
  bool is_broken_off = false;
  if (failure != Errc::ok) [[unlikely]] {
    // These are what a handler gives when it only heeds the cancellation.
    is_broken_off = cancellation != Cancellation::by_client && is_cancelled() &&
                    (failure == Errc::cancelled || failure == Errc::io_error);
    if (is_broken_off) failure = Errc::connection_lost;
    answer_ = wire::Answer::failure(failure, failed_by_handler_ && !is_broken_off);
    payload_bytes_ = 0;
  }
  const bool may_run_again = is_broken_off && header_.waits;
  ++generation_;
  if (running_hook.is_linked()) [[likely]] {
    account(answer_.kind == wire::Answer::Kind::busy ? Errc::busy : failure);
    if (auto slot = dispatcher_.shared->history.slot(id_);
        slot.record() != nullptr && slot.record()->running == this) {
      slot.finish(answer_, payload_.bytes().first(payload_bytes_), may_run_again);
    }
  }
  if (payload_bytes_ >= kept_bytes)
    dispatcher_.places.take(client_.nid, payload_bytes_ / kept_bytes);
  if (cancellation == Cancellation::by_client || may_run_again ||
      !dispatcher_.answer(path_, id_, answer_, payload_.fragment(0, payload_bytes_), *this,
                          header_.priority)) {
    recycle();
  }
}

void Exchange::account(Errc result) {
  running_hook.unlink();
  const TimePoint now = std::max(dispatcher_.read_clock(), arrived_);
  if (header_.takes_details) {
    const SessionState* session = session_.load(std::memory_order_acquire);
    answer_.set_details(session != nullptr && session->is_followed, now - arrived_);
  }
  dispatcher_.meter.add(dispatcher_.shared->options.portal, header_.opcode, now - arrived_, result,
                        [&] { return describe(now); });
}

CallRecord Exchange::describe(TimePoint now) const {
  const Duration total = now - arrived_;
  const Duration queued = std::min(handler_started_.get(), now) - arrived_;
  const Duration bulk = std::min(
      total - queued, bulk_time_ + (transfer_count_ != 0 ? now - bulk_started_ : Duration{}));
  return {.side = Side::server,
          .peer = client_,
          .portal = dispatcher_.shared->options.portal,
          .opcode = header_.opcode,
          .priority = header_.priority,
          .trace_id = header_.trace_id,
          .bulk_bytes = header_.source.size_bytes + header_.sink.size_bytes,
          .copies = copies_,
          .started = arrived_,
          .total = total,
          .queued = queued,
          .handler = total - queued - bulk,
          .bulk = bulk};
}

void Exchange::on_event(const Event& event) {
  if (event.released) recycle();
}

void Exchange::recycle() {
  if (payload_.size() > kept_bytes) payload_ = {};
  if (body_.capacity() > kept_bytes) body_ = decltype(body_){};
  if (session_reference_ != nullptr) {
    session_ = nullptr;
    session_reference_.reset();
  }
  on_cancel_ = nullptr;
  const auto last_to_go = std::move(owner_);
  dispatcher_.end_exchange(*this, has_place_, payload_bytes_ / kept_bytes);
}

}  // namespace ulnet::rpc
