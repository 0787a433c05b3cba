#include "lnet/rpc/heartbeat.hpp"

namespace ulnet::rpc {
namespace {

// The user data of a heartbeat is its place in the ring.
constexpr std::uint64_t buffer_user_data = heartbeats_per_patience;

}  // namespace

Heartbeat::Heartbeat(WorkOwner& owner, Listener& listener, const Nid& server, std::uint32_t portal,
                     std::uint64_t key, Duration patience)
    : owner_(owner),
      listener_(listener),
      server_(server),
      portal_(portal),
      key_(key),
      own_patience_(patience),
      servers_patience_(patience) {}

void Heartbeat::note_followed() {
  is_followed_ = true;
  sent_before_followed_ = latest_sent_;
  quiet_ticks_ = 0;
}

bool Heartbeat::tick() {
  const bool has_slow_call = std::exchange(has_slow_call_, false);
  const Duration silence = silence_of(++quiet_ticks_);
  if (silence > std::max(own_patience_, servers_patience_)) is_followed_ = false;
  if (!is_watched_ && !is_followed_ && !(has_slow_call && is_understood_)) {
    for (const Beat& beat : beats_) {
      if (beat.operation) owner_.worker.cancel(*beat.operation);
    }
    quiet_ticks_ = ticks_until_beat_ = 0;
    is_present_.reset();
    is_understood_ |= !has_slow_call;  // The server may be upgraded before the next call.
    return has_slow_call;
  }
  if (ticks_until_beat_ == 0) {
    ticks_until_beat_ = ticks_between_heartbeats(std::min(own_patience_, servers_patience_));
    send();
  }
  --ticks_until_beat_;
  if (silence >= own_patience_) note_gone();
  return true;
}

bool Heartbeat::attach_buffer() {
  const Fragment room{answers_.data(), sizeof answers_};
  const auto buffer =
      owner_.worker.attach({.portal = client_portal,
                            .from = {server_},
                            .match_bits = wire::heartbeat_answer_bits(key_, portal_)},
                           {.fragments = {&room, 1},
                            .accept_put = true,
                            .remote_offset = true,
                            .handler = this,
                            .user_data = buffer_user_data});
  if (!buffer) return false;
  buffer_ = *buffer;
  intrusive_ptr_add_ref(&owner_);
  return true;
}

// Like a request, a heartbeat asks for an ACK that never comes, so that the core watches its path.
// Several can be under way, so that a silent rail holds up only those that took it.
void Heartbeat::send() {
  if (is_closed_ || (!buffer_ && !attach_buffer())) return;
  const std::uint32_t place = ++latest_sent_ % heartbeats_per_patience;
  Beat& beat = beats_[place];
  if (beat.operation) {
    ticks_until_beat_ = 1;
    --latest_sent_;
    return owner_.worker.cancel(*beat.operation);
  }
  beat = {latest_sent_, owner_.worker.now(), std::nullopt, false,
          wire::encode(wire::Heartbeat{owner_.node_state->instance | 1, latest_sent_})};
  const Fragment payload{beat.bytes.data(), beat.bytes.size()};
  const auto operation = owner_.worker.put({.target = {server_},
                                            .portal = portal_,
                                            .match_bits = wire::heartbeat_call(portal_),
                                            .fragments = {&payload, 1},
                                            .header_data = key_,
                                            .ack = true,
                                            .handler = this,
                                            .user_data = place,
                                            .urgent = true,
                                            .needs_service = true});
  if (!operation) return;
  beat.operation = *operation;
  intrusive_ptr_add_ref(&owner_);
}

void Heartbeat::on_event(const Event& event) {
  const boost::intrusive_ptr<WorkOwner> reference_of_event{event.released ? &owner_ : nullptr,
                                                           false};
  if (event.user_data == buffer_user_data) {
    if (event.released) buffer_.reset();
    if (event.type == EventType::put && event.status == Errc::ok) take_answer(event);
    return;
  }
  Beat& beat = beats_[event.user_data];
  beat.has_result = true;
  if (event.released) beat.operation.reset();
  const bool is_absent =
      event.status == Errc::connection_refused || event.status == Errc::no_service;
  if (is_absent && beat.number > latest_answered_) note_gone();
}

void Heartbeat::take_answer(const Event& event) {
  const auto kind = wire::Answer::from_bits(event.header_data).kind;
  if (kind == wire::Answer::Kind::probe) return;
  is_understood_ = kind != wire::Answer::Kind::failure;
  const auto bytes = std::as_bytes(std::span{answers_}).subspan(event.offset, event.size_bytes);
  const auto answer = kind == wire::Answer::Kind::heartbeat
                          ? wire::decode_heartbeat_answer(bytes)
                          : wire::HeartbeatAnswer{0, 0, latest_sent_, own_patience_};
  if (!answer) return;
  Beat& beat = beats_[answer->number % heartbeats_per_patience];
  if (beat.number != answer->number) return;
  if (beat.operation && !beat.has_result) owner_.worker.forgo_response(*beat.operation);
  if (answer->number <= latest_answered_) return;
  latest_answered_ = answer->number;
  servers_patience_ = std::clamp<Duration>(answer->patience, least_patience, most_patience);
  ticks_until_beat_ = std::min(ticks_until_beat_, ticks_between_heartbeats(servers_patience_) - 1);
  if (answer->session != 0 || answer->number > sent_before_followed_) {
    is_followed_ = answer->session != 0;
  }
  if (!latest_answer_ || answer->service_instance != latest_answer_->service_instance ||
      answer->session != latest_answer_->session) {
    assured_until_ = TimePoint::min();
    ++session_number_;
  }
  if (answer->session != 0) assured_until_ = beat.sent + servers_patience_ / 2;
  note_alive(*answer);
}

void Heartbeat::note_alive(const wire::HeartbeatAnswer& answer) {
  quiet_ticks_ = 0;
  const auto before = std::exchange(latest_answer_, answer);
  const bool was_present = std::exchange(is_present_, true).value_or(false);
  if (!is_watched_) return;
  if (before && before->service_instance != answer.service_instance) {
    listener_.presence_changed({server_, portal_, Presence::restarted});
  } else if (before && before->session != 0 && before->session != answer.session) {
    listener_.presence_changed({server_, portal_, Presence::evicted});
  } else if (!was_present) {
    listener_.presence_changed({server_, portal_, Presence::arrived});
  }
}

void Heartbeat::note_gone() {
  if (std::exchange(is_present_, false).value_or(true) && is_watched_) {
    listener_.presence_changed({server_, portal_, Presence::gone});
  }
}

std::uint64_t Heartbeat::session(TimePoint now) const {
  const std::uint64_t number = session_number_;
  return now < assured_until_.load() && number == session_number_ ? number : 0;
}

void Heartbeat::close() {
  is_closed_ = true;
  for (const Beat& beat : beats_) {
    if (beat.operation) owner_.worker.cancel(*beat.operation);
  }
  if (buffer_) owner_.worker.recall(*buffer_);
  if (!is_followed_ || is_present_ == false) return;
  (void)owner_.worker.inject({.target = {server_},
                              .portal = portal_,
                              .match_bits = wire::heartbeat_call(portal_) | wire::cancel_bit,
                              .header_data = key_});
}

}  // namespace ulnet::rpc
