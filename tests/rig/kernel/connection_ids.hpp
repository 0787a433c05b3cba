// The ids of rdma_cm, their event channels, and the ports that they hold. Only IPv4 is known.
#pragma once

#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include <deque>
#include <map>

#include "tests/rig/device/adapter.hpp"

namespace rig {

// The values of rdma_cm_event_type, whose header clashes with the kernel's.
enum class CmEvent : std::uint32_t {
  address_resolved = 0,
  address_error = 1,
  route_resolved = 2,
  connect_request = 4,
  connect_response = 5,
  unreachable = 7,
  rejected = 8,
  established = 9,
  disconnected = 10,
  device_removal = 11,
};

// In host order. The address 0 is the wildcard.
struct Endpoint {
  std::uint32_t address = 0;
  std::uint16_t port = 0;
};

// What one side says in its request or its reply.
struct Offer {
  rdma_ucm_conn_param parameters{};
  rdma_ucm_ece ece{};
  std::uint32_t psn = 0;
};

struct ConnectionId {
  enum class State {
    idle,
    bound,
    listening,
    address_resolved,
    route_resolved,
    request_sent,
    request_received,
    reply_sent,
    reply_received,
    connected,
    disconnect_sent,
    disconnect_received,
    ended,
  };

  std::uint32_t handle = 0;
  int channel = -1;
  std::uint64_t user_handle = 0;  // An incoming request has none until it is accepted.
  unsigned events_read = 0;
  State state = State::idle;
  Adapter* adapter = nullptr;
  bool lost_device = false;
  Endpoint local, remote;
  bool shares_port = false;
  Descriptor listening_claim;
  std::uint8_t traffic_class = 0;  // The caller's holds for both sides.
  std::uint8_t ack_timeout = 19;
  bool is_caller = false;
  unsigned peer_process = 0;
  std::uint32_t peer_handle = 0;
  std::optional<Offer> own, theirs;
};

class ConnectionIds {
 public:
  ConnectionIds(std::string folder, unsigned process)
      : folder_(std::move(folder)), process_(process) {}

  // The descriptor is readable while the channel has events.
  int open_channel();
  bool has_channel(int fd) const { return channels_.contains(fd); }
  void close_channel(int fd) { channels_.erase(fd); }

  ConnectionId& add(int channel);
  ConnectionId& at(std::uint32_t handle);
  std::map<std::uint32_t, ConnectionId>& all() { return ids_; }
  // Returns the ids of the connection requests that had come for it and were not yet read.
  std::vector<std::uint32_t> remove(std::uint32_t handle);
  void migrate(ConnectionId& id, int channel);

  // `owner` is the id itself, or the listener for a connection request.
  void post(const ConnectionId& owner, rdma_ucm_event_resp event);
  // Refuses with EAGAIN if there is none.
  rdma_ucm_event_resp take_event(int channel);

  void bind(ConnectionId& id, Endpoint wanted);
  void listen(ConnectionId& id);
  // The process that listens there, or 0.
  unsigned find_listening_process(Endpoint endpoint) const;
  ConnectionId* find_listener(Endpoint endpoint);

 private:
  struct Queued {
    std::uint32_t owner;
    rdma_ucm_event_resp event;
  };

  std::vector<Queued> withdraw(const ConnectionId& id);
  bool is_taken(const ConnectionId& id, Endpoint wanted) const;
  std::string claim_path(Endpoint endpoint) const;

  std::string folder_;
  unsigned process_;
  std::map<int, std::deque<Queued>> channels_;
  std::map<std::uint32_t, ConnectionId> ids_;
  std::uint32_t last_handle_ = 0;
  unsigned ports_given_ = 0;
};

}  // namespace rig
