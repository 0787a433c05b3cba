#include "lnd_ofi/data/connection.hpp"

#include <rdma/fi_errno.h>
#include <sys/epoll.h>

#include <ulnet/support/format.hpp>

namespace ulnet::ofi {
namespace {

using namespace std::chrono_literals;

constexpr Duration max_fabric_stall = 20s;
constexpr unsigned checks_per_second = 1s / lnd::check_interval;
constexpr unsigned max_errors_in_a_row = 2 * checks_per_second;
// More would fill the socket of a peer that stands still, which would then look unreachable.
constexpr unsigned max_unanswered_pings = 64;

}  // namespace

Connection::Connection(WorkerState& worker, Agenda& agenda, const ProcessId& peer,
                       std::uint32_t slot)
    : worker_(worker), agenda_(agenda), session_{*this, peer}, token_{random_secret(), slot} {
  max_copy_bytes = max_copied_bytes;
}

void Connection::dial() {
  const Settings& settings = worker_.site.settings;
  schedule();
  if (is_user_process(peer())) {
    return fail({Errc::unreachable, lnd::Health::remote_error, "it does not listen"});
  }
  if (!settings.admission.allowed_nids.contains(peer().nid)) {
    return fail({Errc::permission_denied, lnd::Health::remote_error, "it is not in allow_nids"});
  }
  auto line = Line::dial(settings, peer().nid);
  if (!line) return line_failed(line.error());
  line_ = *std::move(line);
  ++worker_.tally.connections_dialled;
  watch_line(EPOLL_CTL_ADD, EPOLLOUT);
}

void Connection::answer(Call call) {
  hang_up();
  line_ = std::move(call.line);
  permit_ = std::move(call.permit);
  peer_hello_ = call.hello;
  session_.peer_token = call.hello.token;
  session_.progressed = true;
  state_ = State::open;
  ++worker_.tally.connections_accepted;
  if (watch_line(EPOLL_CTL_ADD, EPOLLIN)) learn_address(call.hello);
  tell_address(NoticeType::hello);
  tell({.type = NoticeType::ready, .generation = call.hello.generation});
}

bool Connection::watch_line(int operation, std::uint32_t events) {
  epoll_event event{events, {this}};
  if (::epoll_ctl(agenda_.lines.get(), operation, line_.fd(), &event) == 0) return true;
  const Error error = fail_errno(errno, "cannot wait for its control socket");
  fail({error.code, lnd::Health::local_error, error.message()});
  return false;
}

void Connection::line_is_ready() {
  if (!line_) return;
  if (state_ == State::dialling) {
    const auto dialled = line_.dial_result(worker_.site.settings.port);
    if (!dialled) return line_failed(dialled.error());
    state_ = State::greeting;
    if (watch_line(EPOLL_CTL_MOD, EPOLLIN)) tell_address(NoticeType::hello);
    return;
  }
  constexpr int most_notices = 8;  // So that one peer cannot keep the worker.
  for (int count = 0; count < most_notices && line_; ++count) {
    const auto notice = line_.read();
    if (!notice) return line_failed(notice.error());
    if (!*notice) return;
    hear(**notice);
  }
}

void Connection::tell(const Notice& notice) {
  if (!line_) return;
  if (const auto written = line_.write(notice); !written) line_failed(written.error());
}

void Connection::tell_address(NoticeType type) {
  if (!line_) return;
  Site& site = worker_.site;
  Fabric& fabric = worker_.fabric;
  if (site.provider.is_shm) {
    const auto exposed =
        fabric.expose(guard_registration_, std::as_writable_bytes(std::span{&guard_, 1}));
    if (!exposed)
      return fail({exposed.code(), lnd::Health::local_error, exposed.error().message()});
  }
  tell({.type = type,
        .listens = site.settings.listens,
        .source = site.settings.nid,
        .destination = peer().nid,
        .incarnation = site.incarnation,
        .serial = ++site.hellos_sent,
        .token = token_,
        .generation = fabric.generation(),
        .guard = guard_registration_.remote(),
        .protocol = site.provider.protocol,
        .address = fabric.handles().address});
}

void Connection::hear(const Notice& notice) {
  if (state_ == State::greeting) return hear_hello(notice);
  switch (notice.type) {
    case NoticeType::moved:
      learn_address(notice);
      return tell({.type = NoticeType::ready, .generation = notice.generation});
    case NoticeType::ready:
      is_known_ = notice.generation == worker_.fabric.generation();
      return schedule();
    case NoticeType::ping:
      return tell({.type = NoticeType::pong});
    case NoticeType::pong:
      unanswered_pings_ = 0;
      return;
    default:
      return breach("it sent a notice out of turn");
  }
}

void Connection::hear_hello(const Notice& notice) {
  const std::string& protocol = worker_.provider.protocol;
  if (notice.type == NoticeType::refusal) return line_failed(explain_refusal(notice, protocol));
  if (notice.type != NoticeType::hello || notice.source != peer().nid ||
      notice.protocol != protocol) {
    return breach("it answered with the hello of another interface");
  }
  next_call.reset();  // The peer has given that dial up for this one.
  peer_hello_ = notice;
  session_.peer_token = notice.token;
  session_.progressed = true;
  state_ = State::open;
  learn_address(notice);
  tell({.type = NoticeType::ready, .generation = notice.generation});
}

void Connection::learn_address(const Notice& notice) {
  const auto index = worker_.fabric.learn(peer().nid, notice.address);
  if (!index) {
    if (address_in_use_.empty()) worker_.site.refuse(line_, Refusal::no_fabric);
    if (index.code() == Errc::protocol_error) return breach(index.error().message());
    worker_.site.node.log(LogLevel::warning,
                          fmt::format("{}: cannot use the fabric address of {}: {}",
                                      worker_.site.settings.nid, peer(), index.error().message()));
    return fail({index.code(), lnd::Health::remote_error, index.error().message()});
  }
  if (!next_address_.empty()) worker_.fabric.forget(next_address_);
  next_address_ = notice.address;
  next_index_ = *index;
  peer_place_ = notice;
  must_restart_ = true;
  error_ = 0;
  schedule();
}

void Connection::line_failed(const Error& error) {
  const bool was_open = is_open();
  fail({error.code, was_open ? lnd::Health::remote_error : lnd::Health::remote_dropped,
        error.message()});
  if (was_open) state_ = State::draining;
}

void Connection::breach(std::string why) {
  ++worker_.tally.protocol_errors;
  worker_.site.node.log(LogLevel::warning, fmt::format("{}: closing the connection to {}: {}",
                                                       worker_.site.settings.nid, peer(), why));
  fail({Errc::protocol_error, lnd::Health::remote_error, std::move(why)});
}

void Connection::schedule() {
  if (!ready_hook.is_linked()) agenda_.ready.push_back(*this);
  if (!checked_hook.is_linked()) agenda_.checked.push_back(*this);
}

void Connection::send(lnd::Send& send) {
  send.scratch[0] = reinterpret_cast<std::uintptr_t>(this);
  outbox_.push(send);
  schedule();
}

bool Connection::send_copy(const wire::Header& header, const lnd::Payload& payload) {
  if (is_blocked_ || !may_post() || !outbox_.copy(header, payload)) return false;
  schedule();
  return true;
}

void Connection::resume(lnd::Receive& receive) {
  reader_.resume(receive);
  schedule();
}

void Connection::abort(lnd::Send& send, bool expired) {
  const bool blames_path = expired && is_blocked_;
  schedule();
  if (outbox_.abort(send,
                    blames_path ? lnd::Health::network_timeout : lnd::Health::local_aborted)) {
    return;
  }
  if (expired) {
    fail({Errc::timed_out, lnd::Health::network_timeout, "it did not give a send's memory back"});
  }
}

void Connection::abort_receive(lnd::Receive& receive) {
  reader_.abort(receive);
  schedule();
}

void Connection::probe() {
  if (!is_open() || !frames_.is_idle()) return;
  frames_.with_room(0)->wants_ack = true;
  schedule();
}

void Connection::take_frame(const FrameHeader& header, std::span<const std::byte> records) {
  if (!is_open() && !is_draining()) return;
  ++worker_.tally.frames_received;
  schedule();
  if (!inbox_.take(header, records, *this)) breach("it sent a frame that breaks the protocol");
}

void Connection::completed(Operation& operation, int error) {
  operation.posted = false;
  --session_.in_flight;
  if (operation.kind == Operation::read) {
    reader_.completed(static_cast<Arrival&>(operation), error == 0);
    schedule();
  } else {
    frames_.completed(static_cast<Frame&>(operation));
  }
  if (error != 0) provider_failed(error);
  if (must_restart_) schedule();
}

// The usual cause is a peer that has reopened its Fabric, and is about to say so.
void Connection::provider_failed(int error) {
  ++worker_.tally.provider_errors;
  if (!must_restart_) error_ = error;
  must_restart_ = true;
  schedule();
}

void Connection::restart() {
  if (!next_address_.empty()) {
    if (!address_in_use_.empty()) worker_.fabric.forget(address_in_use_);
    address_in_use_ = std::exchange(next_address_, {});
    session_.address = next_index_;
    session_.peer_generation = peer_place_.generation;
    session_.peer_guard = peer_place_.guard;
  }
  must_restart_ = false;
  frames_.repeat_unacknowledged();
  session_.ack_wanted |= session_.taken != 0;
}

void Connection::pump(bool acks_now) {
  later_hook.unlink();
  if (must_restart_ && is_open() && error_ == 0 && session_.in_flight == 0) [[unlikely]] {
    restart();
  }
  if (!may_post()) return;
  const std::uint64_t sent_before = worker_.tally.frames_sent.get();
  // A read that is refused must not keep back the frames, which may bring what it needs.
  const Posted read = reader_.has_reads() ? reader_.pump() : 0;
  Posted result = outbox_.pump();
  const bool owes_much = session_.taken - session_.told_taken >= frame_window / 4 ||
                         session_.released - session_.told_released >= credit_window / 8;
  if (result == 0 && (owes_much || (session_.ack_wanted && acks_now))) result = frames_.post_ack();
  if (result != 0 || worker_.tally.frames_sent.get() != sent_before) is_blocked_ = result != 0;
  if (result == 0) result = read;
  if (result == -FI_EAGAIN) {
    ++worker_.tally.provider_busy;
    agenda_.blocked.push_back(*this);
  } else if (result != 0) {
    provider_failed(static_cast<int>(result));
  } else if (session_.ack_wanted) {
    agenda_.owing.push_back(*this);
  }
}

void Connection::check() {
  if (std::exchange(session_.progressed, false)) {
    quiet_checks_ = errors_in_a_row_ = 0;
    stall_.reset();
  }
  const Settings& settings = worker_.site.settings;
  if (is_dialling()) {
    const bool is_stalled = stall_.check();
    if (stall_.waited() >= settings.handshake_time) {
      return fail({Errc::timed_out, lnd::Health::network_timeout,
                   state_ == State::dialling
                       ? fmt::format("its host does not answer on TCP port {}", settings.port)
                       : "it accepted the connection, but sent no hello"});
    }
    if (is_stalled && state_ == State::dialling) worker_.host.peer_stalled(peer());
    return;
  }
  if (!is_open()) return;
  if (error_ != 0 && ++errors_in_a_row_ > max_errors_in_a_row) {
    return fail({Errc::connection_lost, lnd::Health::remote_error,
                 fabric_error("the provider failed an operation", error_).message()});
  }
  error_ = 0;
  frames_.release_older_than(worker_.now - lnd::check_interval);
  const bool owes =
      session_.taken != session_.told_taken || session_.released != session_.told_released;
  session_.ack_wanted |= owes;
  if (!frames_.is_idle() || reader_.has_reads() || !may_post()) {
    check_progress();
  } else if (!session_.ack_wanted) {
    quiet_checks_ = 0;
    stall_.reset();
    return checked_hook.unlink();
  }
  schedule();
}

// Most providers move nothing while the peer's worker stands still, so silence alone proves little.
// The path is at fault if the peer's host does not acknowledge a ping, or if its worker answers one
// and yet the fabric delivers nothing.
void Connection::check_progress() {
  constexpr unsigned first_ping = 3;  // A peer may delay an acknowledgement for two checks.
  const bool is_path_at_fault =
      ++quiet_checks_ <= first_ping || unanswered_pings_ == 0 || line_.has_unacknowledged_bytes();
  if (is_path_at_fault && stall_.check()) worker_.host.peer_stalled(peer());
  if (stall_.waited() >= max_fabric_stall) {
    return fail({Errc::timed_out, lnd::Health::network_timeout,
                 unanswered_pings_ != 0
                     ? "its host has stopped answering"
                     : fmt::format("it answers on TCP, but the provider {} does not reach it",
                                   worker_.provider.name)});
  }
  if (quiet_checks_ % checks_per_second != first_ping) return;
  // A provider that has lost a connection of its own may have lost frames without an error.
  if (quiet_checks_ > first_ping && unanswered_pings_ == 0 && session_.in_flight == 0) {
    must_restart_ = true;
  }
  if (unanswered_pings_ < max_unanswered_pings) {
    ++unanswered_pings_;
    tell({.type = NoticeType::ping});
  }
}

void Connection::acknowledge_all() {
  if (may_post() && session_.taken != session_.told_taken) frames_.post_ack();
}

void Connection::fabric_was_shut() {
  session_.in_flight = 0;
  frames_.forget_posted();
  reader_.forget_posted();
  address_in_use_.clear();
  next_address_.clear();
  is_known_ = false;
  is_blocked_ = true;
}

void Connection::fabric_was_opened() {
  if (is_open()) {
    outbox_.renew_offers();
    learn_address(Notice{peer_place_});
  }
  if (state_ != State::dialling) tell_address(NoticeType::moved);
}

void Connection::fail(lnd::Failure failure) {
  if (ending_hook.is_linked()) return stop_draining();
  state_ = State::failed;
  failure_ = std::move(failure);
  failed_at_ = worker_.now;
  agenda_.ending.push_back(*this);
  hang_up();
}

void Connection::hang_up() {
  // A forked child may have the socket too, so closing it does not take it out of the epoll.
  if (line_) ::epoll_ctl(agenda_.lines.get(), EPOLL_CTL_DEL, line_.fd(), nullptr);
  line_ = {};
}

void Connection::forget_addresses() {
  for (std::string* each : {&address_in_use_, &next_address_}) {
    if (!each->empty()) worker_.fabric.forget(std::exchange(*each, {}));
  }
}

void Connection::end() {
  std::atomic_ref{guard_} = 0;
  // A peer that reads what the application writes to the memory released below must also find the
  // guard cleared. The store alone does not keep later writes behind it on Arm.
  std::atomic_thread_fence(std::memory_order_release);
  forget_addresses();
  frames_.end(failure_.status, failure_.health);
  outbox_.fail_offers(failure_.status, failure_.health);
  outbox_.fail_queued(failure_.status, failure_.health);
  reader_.end(failure_.status);
  ++worker_.tally.connections_closed;
}

void Connection::close() {
  failure_.status = Errc::network_down;
  failure_.health = lnd::Health::local_aborted;
  end();
}

}  // namespace ulnet::ofi
