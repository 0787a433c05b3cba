// What one link knows and decides: who wins a race, when a peer has restarted, which connection
// to dial next and when. It sees HELLOs and the time, and no socket.
#pragma once

#include <array>
#include <optional>

#include "lnd_tcp/protocol/wire.hpp"
#include "lnd_tcp/settings.hpp"

namespace ulnet::tcp {

class LinkState {
 public:
  // A live link stops asking for more connections after so many refusals in a row: the peer allows
  // fewer. Dials that fail may do better later, so they go on, but the pause grows to this.
  static constexpr unsigned max_refusals = 3;
  static constexpr Duration max_pause_while_connected = std::chrono::seconds{30};

  LinkState(const Settings& settings, const Nid& local, const ProcessId& peer)
      : settings_(settings), peer_(peer), wins_races_(peer.nid < local) {}

  enum class Admission : std::uint8_t {
    accept,
    lost_race,  // Refuse: our own dial stands.
    restarted,  // Refuse, and close the link's connections: they lead to an earlier run.
    enough,     // Refuse: there are as many of this type as we allow.
  };
  Admission judge_offer(const Hello& offer, unsigned bulk_connections) const;
  bool shows_restart(const Hello& hello) const;

  // `hello` is the peer's, in an offer or an answer.
  void connected(const Hello& hello);
  // A connection of this type, by our name for it, is to be replaced.
  void retired(ConnectionType type);
  // All connections are gone, and so is any dial.
  void disconnected();
  bool is_connected() const { return incarnation_.has_value(); }

  // The connection to dial once dial_time() has come, if any.
  std::optional<ConnectionType> missing(bool has_messages, unsigned bulk_connections) const;
  TimePoint dial_time() const { return dial_time_; }
  std::uint32_t version() const { return version_ != 0 ? version_ : settings_.offered_version; }

  void dial_started(TimePoint now);
  // An anonymous caller is a new peer on each connection, so it keeps to one.
  void dial_accepted(bool anonymous);
  // Returns whether to go on trying: refusals are routine, but not for longer than sock_timeout.
  bool dial_refused(const Hello& answer, TimePoint now);
  void dial_failed(TimePoint now);

 private:
  unsigned count(ConnectionType type) const { return counts_[static_cast<std::size_t>(type)]; }
  void back_off(TimePoint now);

  const Settings& settings_;
  ProcessId peer_;
  bool wins_races_;

  std::array<unsigned, 4> counts_{};
  std::optional<std::uint64_t> incarnation_;
  std::uint32_t version_ = 0;

  bool dialling_ = false;
  bool completes_set_ = false;  // The side that dials opens all the types; the other opens none.
  unsigned setbacks_ = 0, refusals_ = 0;
  TimePoint dial_time_ = TimePoint::min();
  std::optional<TimePoint> round_start_;
};

}  // namespace ulnet::tcp
