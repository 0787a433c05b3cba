// An interface's slow side: it listens, dials, makes links for the workers and destroys them, and
// follows the life of the device. It waits for nothing but firmware; one thread calls step().
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "lnd_rdma/connect/admission.hpp"
#include "lnd_rdma/connect/anchor.hpp"
#include "lnd_rdma/connect/known_limits.hpp"
#include "lnd_rdma/shared.hpp"

namespace ulnet::rdma {

class Connector {
 public:
  // The interface is listening when this returns.
  static Result<std::unique_ptr<Connector>> open(Shared& shared, std::uint64_t incarnation);
  ~Connector();

  // Returns when to call it again, unless one of wait_fds() is readable sooner.
  TimePoint step(TimePoint now);
  // Some may be -1.
  std::array<int, 3> wait_fds() const;

 private:
  enum class Stage : std::uint8_t {
    pausing,     // Between two tries of a dial.
    resolving,   // The address, then the route.
    requesting,  // Our request is out.
    accepting,   // From here on, the worker has the link.
    connected,
    broken,  // Until the worker releases it.
  };

  // One connection, from its first try to its release.
  struct Contact {
    std::uint32_t id = 0;
    ProcessId peer{};
    unsigned worker = 0;
    Stage stage = Stage::pausing;
    TimePoint deadline = TimePoint::max();
    unsigned tries = 0;
    std::uint64_t peer_incarnation = 0;
    std::optional<Proposal> proposal{};
    std::optional<std::uint32_t> admitted_from{};  // A caller's address.
    std::shared_ptr<Link> link{};
    Owned<rdma_cm_id> cm_id{};

    bool is_dialling() const { return stage < Stage::accepting; }
    bool is_open() const { return stage == Stage::accepting || stage == Stage::connected; }
  };

  struct KnownPeer {
    std::vector<Contact*> contacts;
    unsigned races_lost = 0;
  };

  // A copy, since an id cannot be destroyed while one of its events is unacknowledged.
  struct CmEvent {
    rdma_cm_event_type type;
    int status;
    rdma_cm_id* cm_id;
    Bytes private_data;
  };

  Connector(Shared& shared, std::uint64_t incarnation);

  // connector.cpp
  void take_cm_events();
  void handle(const CmEvent& event);
  void handle(Contact& contact, const CmEvent& event);
  void expire(Contact& contact);
  Contact& add_contact(const ProcessId& peer, unsigned worker);
  Contact* find_contact(const void* context);
  void remove_contact(Contact& contact);
  void enter(Contact& contact, Stage stage, TimePoint deadline = TimePoint::max());
  Result<void> make_link(Contact& contact, unsigned queue_depth);
  void hand_over(Contact& contact, const Terms& terms);
  void establish(Contact& contact);
  void break_off(Contact& contact, Cause cause);
  void break_off_earlier_incarnations(const ProcessId& peer, std::uint64_t incarnation);
  void serve(const request::Stop& request);
  void serve(const request::Release& request);
  void serve(const request::MakeWindows& request);
  void release(std::uint32_t link_id);
  rdma_conn_param parameters(Link& link, const std::vector<std::byte>& private_data) const;
  bool on_iwarp() const { return device_->capabilities().transport == Transport::iwarp; }

  // dial.cpp
  void serve(const request::Dial& request);
  void try_dial(Contact& contact);
  Result<void> bind_source(rdma_cm_id& cm_id);
  Result<void> advance_dial(Contact& contact, const CmEvent& event);
  Result<void> send_request(Contact& contact);
  Result<void> take_accept(Contact& contact, const CmEvent& event);
  void take_reject(Contact& contact, const CmEvent& event);
  void end_dial(Contact& contact, Cause cause);

  // accept.cpp
  void answer_request(Owned<rdma_cm_id> cm_id, Bytes private_data);
  Result<ProcessId> identify(const Hello& request, const sockaddr_in& origin) const;
  Requester describe(const ProcessId& peer) const;
  void accept(Owned<rdma_cm_id> cm_id, const ProcessId& peer, const Terms& terms);
  void refuse(rdma_cm_id& cm_id, const Refusal& refusal);

  // device_life.cpp
  Result<void> open_device();
  void take_device_events();
  void handle(ibv_event_type type, int port, const void* queue_pair_context);
  void set_link(bool up);
  void lose_device(std::string_view why);
  void reopen_device();
  Cause link_down_cause() const;

  Shared& shared_;
  const Settings& settings_;
  Tally& tally_;
  Identity identity_;
  Admission admission_{settings_};
  KnownLimits known_limits_;
  TimePoint now_{};
  TimePoint reopen_at_ = TimePoint::max();
  bool link_checked_ = false;
  bool may_bind_privileged_;
  std::uint32_t last_id_ = 0;

  // Destroyed bottom up.
  Owned<rdma_event_channel> channel_;
  std::shared_ptr<Device> device_;
  std::vector<std::shared_ptr<WorkerQueues>> queues_;  // Each is made for its first connection.
  Owned<rdma_cm_id> anchor_;  // Bound to our address. It listens, unless we accept nothing.
  std::unordered_map<std::uint32_t, Contact> contacts_;
  std::unordered_map<ProcessId, KnownPeer> peers_;
  std::set<std::pair<TimePoint, std::uint32_t>> deadlines_;
  std::vector<Owned<rdma_cm_id>> awaiting_link_;  // Ended; destroying one tells its peer.
};

}  // namespace ulnet::rdma
