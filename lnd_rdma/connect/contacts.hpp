// The connector's record of each connection, from its first try to its release, and the steps that
// dialled and accepted connections have in common.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include <ulnet/lnd/waiting_room.hpp>

#include "lnd_rdma/connect/known_limits.hpp"
#include "lnd_rdma/connect/port.hpp"

namespace ulnet::rdma {

struct Contact {
  enum class Stage : std::uint8_t {
    pausing,     // Between two tries of a dial.
    resolving,   // The address, then the route.
    requesting,  // Our request is out.
    accepting,   // From here on, the worker has the queues.
    connected,
    broken,  // Until the worker releases it.
  };

  std::uint32_t id = 0;
  ProcessId peer{};
  unsigned worker = 0;
  bool at_home = false;  // `worker` is the peer's home.
  bool uses_dc = false;
  Stage stage = Stage::pausing;
  TimePoint deadline = TimePoint::max();
  unsigned tries = 0;
  std::uint64_t peer_incarnation = 0;
  std::optional<Proposal> proposal{};
  lnd::Admission::Permit permit{};  // A caller's, as is its place in the waiting room.
  std::optional<lnd::WaitingRoom<std::uint32_t>::Ticket> ticket{};
  std::shared_ptr<ConnectionQueues> queues{};
  Owned<rdma_cm_id> cm_id{};

  bool is_dialling() const { return stage < Stage::accepting; }
  bool is_open() const { return stage == Stage::accepting || stage == Stage::connected; }
};

class Contacts {
 public:
  struct OfPeer {
    std::vector<Contact*> contacts;
    unsigned races_lost = 0;
  };

  Contacts(Shared& shared, Port& port) : shared_(shared), port_(port) {}
  Contacts(const Contacts&) = delete;
  ~Contacts();

  Contact& add(const ProcessId& peer, unsigned worker);
  Contact* find(std::uint32_t id);
  OfPeer* of(const ProcessId& peer);
  // The peer's open connections on that worker.
  std::size_t count_open(const ProcessId& peer, unsigned worker);
  void remove(Contact& contact);
  void disconnect(Contact& contact);
  // Disconnects and removes a contact whose queues its worker has given up.
  void release(Contact& contact);

  // The stage ends in failure, or for a pause in the next try, after `limit`.
  void enter(Contact& contact, Contact::Stage stage, std::optional<Duration> limit = {});
  TimePoint next_deadline() const;
  Contact* next_expired();
  // Gives a caller a place among `max_handshakes`, if need be that of another.
  void await_handshake(Contact& contact, const Nid& address);

  Result<void> make_queues(Contact& contact, unsigned queue_depth);
  Result<void> make_dc_queues(Contact& contact);
  void hand_over(Contact& contact, const Terms& terms);
  void establish(Contact& contact);
  // Removes a contact that is still dialling; with status ok, its dial has become needless.
  void break_off(Contact& contact, Cause cause);
  void break_off_earlier_incarnations(const ProcessId& peer, std::uint64_t incarnation);
  // Its worker has closed the connection.
  void stopped(Contact& contact, bool peer_misbehaved);
  // With `forget`, the device is gone and no worker will release anything.
  void break_off_all(const Cause& cause, bool forget);

  TimePoint now{};
  KnownLimits known_limits;

 private:
  template <class Doomed>
  void break_off_if(ProcessId peer, const Cause& cause, Doomed doomed);

  Shared& shared_;
  Port& port_;
  std::uint32_t last_index_ = 0;
  std::deque<std::uint32_t> free_ids_;
  std::unordered_map<std::uint32_t, Contact> contacts_;
  std::unordered_map<ProcessId, OfPeer> peers_;
  std::set<std::pair<TimePoint, std::uint32_t>> deadlines_;
  lnd::WaitingRoom<std::uint32_t> handshakes_;
};

}  // namespace ulnet::rdma
