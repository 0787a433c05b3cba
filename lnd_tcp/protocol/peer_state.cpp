#include "lnd_tcp/protocol/peer_state.hpp"

#include <algorithm>

namespace ulnet::tcp {

PeerState::Verdict PeerState::judge_offer(const Hello& offer) const {
  if (dialling_ && wins_races_) return Verdict::not_now;
  if (is_user_process_ && gives_name(offer) &&
      (!takes_more_ || incarnation_ != offer.source_incarnation)) {
    return Verdict::not_now;
  }
  if (!is_connected()) return Verdict::accept;
  if (offer.source_incarnation != incarnation_) return Verdict::restarted;
  // When both ends dial at once, each in its own version, the loser's offer may come late.
  const ConnectionType type = inverse(offer.type);
  const unsigned limit = type == ConnectionType::control ? 1 : max_connections_of_a_type;
  return offer.version == version_ && count(type) < limit ? Verdict::accept : Verdict::spare;
}

bool PeerState::shows_restart(const Hello& answer) const {
  const bool other_version = answer.type != ConnectionType::none && answer.version != version_;
  return is_connected() && (answer.source_incarnation != incarnation_ || other_version);
}

void PeerState::connected(const Hello& hello) {
  if (!is_connected()) {
    setbacks_ = refusals_ = 0;
    takes_more_ = asks_for_name(hello);
  }
  ++counts_[static_cast<std::size_t>(inverse(hello.type))];
  incarnation_ = hello.source_incarnation;
  version_ = hello.version;
  round_start_.reset();
}

void PeerState::retired(ConnectionType type) {
  if (count(type) != 0) --counts_[static_cast<std::size_t>(type)];
  refusals_ = 0;
}

void PeerState::disconnected() {
  if (is_connected()) {
    setbacks_ = 0;
    dial_time_ = TimePoint::min();
  }
  counts_ = {};
  incarnation_.reset();
  secret_ = version_ = own_name_ = 0;
  dialling_ = completes_set_ = false;
  round_start_.reset();
}

std::optional<ConnectionType> PeerState::missing(bool has_messages,
                                                 unsigned bulk_connections) const {
  if (dialling_ || is_user_process_) return std::nullopt;
  if (!is_connected()) return has_messages ? std::optional{ConnectionType::control} : std::nullopt;
  if (!completes_set_ || refusals_ >= max_refusals || count(ConnectionType::any) != 0) {
    return std::nullopt;
  }
  if (count(ConnectionType::control) == 0) return ConnectionType::control;
  const unsigned in = count(ConnectionType::bulk_in), out = count(ConnectionType::bulk_out);
  if (std::min(in, out) >= bulk_connections) return std::nullopt;
  return in <= out ? ConnectionType::bulk_in : ConnectionType::bulk_out;
}

void PeerState::dial_started(Hello& offer, TimePoint now) {
  dialling_ = true;
  if (!round_start_) round_start_ = now;
  if (own_name_ == 0) return;
  offer.source.pid = offer.destination.pid = own_name_;
  offer.source_incarnation = secret_;
}

void PeerState::dial_accepted(const Hello& answer, std::uint64_t secret) {
  dialling_ = false;
  if (secret != 0) {
    secret_ = secret;
    own_name_ = gives_name(answer) ? answer.destination.pid : 0;
  }
  // A peer that tells us no name would take each further connection for another process.
  completes_set_ = settings_.typed_connections && (secret_ == 0 || own_name_ != 0);
  setbacks_ = refusals_ = 0;
}

bool PeerState::dial_refused(const Hello& answer, TimePoint now) {
  ++refusals_;
  const bool counter_offer = !is_connected() && answer.version != version();
  if (counter_offer) version_ = answer.version;
  dial_failed(now);
  // Only the first is taken up at once, so that a peer that keeps changing cannot spin us.
  if (counter_offer && setbacks_ == 1) dial_time_ = now;
  return is_connected() || now - round_start_.value_or(now) < settings_.sock_timeout;
}

void PeerState::dial_failed(TimePoint now) {
  dialling_ = false;
  const Duration pause = settings_.min_reconnect * (1 << std::min(setbacks_++, 20U));
  const Duration longest = is_connected() ? max_pause_while_connected : Duration{};
  dial_time_ = now + std::min(pause, std::max(longest, settings_.max_reconnect));
}

}  // namespace ulnet::tcp
