// What the home worker knows and decides about a peer: who wins a race, when it has restarted, and
// which connection to dial next and when. It sees HELLOs and the time, and no socket.
#pragma once

#include <array>
#include <optional>

#include "lnd_tcp/protocol/wire.hpp"
#include "lnd_tcp/settings.hpp"

namespace ulnet::tcp {

class PeerState {
 public:
  // We stop asking for more connections after so many refusals in a row, since the peer allows
  // fewer. Dials that fail may do better later, so they go on, but the pause grows to this.
  static constexpr unsigned max_refusals = 3;
  static constexpr Duration max_pause_while_connected = std::chrono::seconds{30};
  // The largest conns_per_peer of a kernel. Lustre 2.15 redials for ever if it gets fewer than its
  // own.
  static constexpr unsigned max_connections_of_a_type = 127;

  PeerState(const Settings& settings, const Nid& local, const ProcessId& peer)
      : settings_(settings),
        is_user_process_(is_user_process(peer)),
        wins_races_(peer.nid < local) {}

  enum class Verdict : std::uint8_t {
    accept,
    not_now,    // Refuse: our own dial stands, or the caller has not proved its name.
    restarted,  // Refuse, and close the peer's connections: they lead to an earlier run.
    spare,      // Refuse: the connections that we have leave no place for this one.
  };
  Verdict judge_offer(const Hello& offer) const;
  bool shows_restart(const Hello& answer) const;

  // `hello` is the peer's, in an offer or an answer.
  void connected(const Hello& hello);
  // A connection of this type, by our name for it, is to be replaced.
  void retired(ConnectionType type);
  // All connections are gone, and so is any dial.
  void disconnected();
  bool is_connected() const { return incarnation_.has_value(); }
  // The peer knows us by our port.
  bool is_anonymous() const { return secret_ != 0; }

  // The connection to dial once dial_time() has come, if any.
  std::optional<ConnectionType> missing(bool has_messages, unsigned bulk_connections) const;
  TimePoint dial_time() const { return dial_time_; }
  std::uint32_t version() const { return version_ != 0 ? version_ : settings_.offered_version; }

  // Completes the offer.
  void dial_started(Hello& offer, TimePoint now);
  // `secret` is the incarnation of an offer that named us by our port, and otherwise 0.
  void dial_accepted(const Hello& answer, std::uint64_t secret);
  // Returns whether to go on trying: refusals are routine, but not for longer than sock_timeout.
  bool dial_refused(const Hello& answer, TimePoint now);
  void dial_failed(TimePoint now);

 private:
  unsigned count(ConnectionType type) const { return counts_[static_cast<std::size_t>(type)]; }

  const Settings& settings_;
  bool is_user_process_, wins_races_;

  std::array<unsigned, 4> counts_{};
  std::optional<std::uint64_t> incarnation_;
  std::uint32_t version_ = 0;
  std::uint32_t own_name_ = 0;  // Our PID, if the peer has told us one.
  std::uint64_t secret_ = 0;
  bool takes_more_ = false;  // The peer is known by its port, and its incarnation is a secret.

  bool dialling_ = false;
  bool completes_set_ = false;  // The side that dials opens all the types; the other opens none.
  unsigned setbacks_ = 0, refusals_ = 0;
  TimePoint dial_time_ = TimePoint::min();
  std::optional<TimePoint> round_start_;
};

}  // namespace ulnet::tcp
