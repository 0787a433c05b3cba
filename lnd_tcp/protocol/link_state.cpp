#include "lnd_tcp/protocol/link_state.hpp"

#include <algorithm>

#include "lnd_tcp/protocol/handshake.hpp"

namespace ulnet::tcp {

LinkState::Admission LinkState::judge_offer(const Hello& offer, unsigned bulk_connections) const {
  if (dialling_ && wins_races_) return Admission::lost_race;
  if (shows_restart(offer)) return Admission::restarted;
  const ConnectionType type = inverse(offer.type);
  const unsigned limit = type == ConnectionType::control ? 1 : bulk_connections;
  return count(type) < limit ? Admission::accept : Admission::enough;
}

bool LinkState::shows_restart(const Hello& hello) const {
  return is_connected() && (hello.source_incarnation != incarnation_ || hello.version != version_);
}

void LinkState::connected(const Hello& hello) {
  if (!is_connected()) setbacks_ = refusals_ = 0;
  ++counts_[static_cast<std::size_t>(inverse(hello.type))];
  incarnation_ = hello.source_incarnation;
  version_ = hello.version;
  round_start_.reset();
}

void LinkState::retired(ConnectionType type) {
  --counts_[static_cast<std::size_t>(type)];
  refusals_ = 0;
}

void LinkState::disconnected() {
  if (is_connected()) {
    setbacks_ = 0;
    dial_time_ = TimePoint::min();
  }
  counts_ = {};
  incarnation_.reset();
  version_ = 0;
  dialling_ = completes_set_ = false;
  round_start_.reset();
}

std::optional<ConnectionType> LinkState::missing(bool has_messages,
                                                 unsigned bulk_connections) const {
  if (dialling_ || is_user_process(peer_)) return std::nullopt;
  if (!is_connected()) return has_messages ? std::optional{ConnectionType::control} : std::nullopt;
  if (!completes_set_ || refusals_ >= max_refusals || count(ConnectionType::any) != 0) {
    return std::nullopt;
  }
  if (count(ConnectionType::control) == 0) return ConnectionType::control;
  const unsigned in = count(ConnectionType::bulk_in), out = count(ConnectionType::bulk_out);
  if (std::min(in, out) >= bulk_connections) return std::nullopt;
  return in <= out ? ConnectionType::bulk_in : ConnectionType::bulk_out;
}

void LinkState::dial_started(TimePoint now) {
  dialling_ = true;
  if (!round_start_) round_start_ = now;
}

void LinkState::dial_accepted(bool anonymous) {
  dialling_ = false;
  completes_set_ = settings_.typed_connections && !anonymous;
  setbacks_ = refusals_ = 0;
}

bool LinkState::dial_refused(const Hello& answer, TimePoint now) {
  dialling_ = false;
  ++refusals_;
  const bool counter_offer = !is_connected() && answer.version != version();
  if (counter_offer) version_ = answer.version;
  back_off(now);
  // Only the first is taken up at once, so that a peer that keeps changing cannot spin us.
  if (counter_offer && setbacks_ == 1) dial_time_ = now;
  return is_connected() || now - round_start_.value_or(now) < settings_.sock_timeout;
}

void LinkState::dial_failed(TimePoint now) {
  dialling_ = false;
  back_off(now);
}

void LinkState::back_off(TimePoint now) {
  const Duration pause = settings_.min_reconnect * (1 << std::min(setbacks_++, 20U));
  const Duration longest = is_connected() ? max_pause_while_connected : Duration{};
  dial_time_ = now + std::min(pause, std::max(longest, settings_.max_reconnect));
}

}  // namespace ulnet::tcp
