// What ties an interface to its device: the rdma_cm channel, the id that is bound to its address,
// the device itself and each worker's queues on it. The device can be closed and opened again.
#pragma once

#include <netinet/in.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lnd_rdma/shared.hpp"

namespace ulnet::rdma {

// A copy, since an id cannot be destroyed while one of its events is unacknowledged.
struct CmEvent {
  rdma_cm_event_type type;
  int status;
  rdma_cm_id* cm_id;
  Bytes private_data;
};

sockaddr_in socket_address(in_addr address, std::uint16_t port);
std::string to_text(const sockaddr_in& address);
// Returns an errno.
int bind_to(rdma_cm_id& cm_id, in_addr address, std::uint16_t port);
Result<void> set_type_of_service(rdma_cm_id& cm_id, std::optional<unsigned> tos);
Result<Owned<rdma_event_channel>> open_cm_channel(const Nid& nid);
// Fails as Port::open() would if no device has the address. It leaves the service port alone.
Result<void> find_device(const Nid& nid, in_addr address);

class Port {
 public:
  Port(Shared& shared, std::uint64_t incarnation, Owned<rdma_event_channel> channel);

  // The interface is listening when this returns, unless it accepts nothing.
  Result<void> open();
  // Tells the workers to leave the device.
  void close();

  rdma_event_channel& channel() const { return *channel_; }
  Device* device() const { return device_.get(); }  // Null while it is closed.
  const Identity& identity() const { return identity_; }
  bool on_iwarp() const { return device_->capabilities().transport == Transport::iwarp; }
  Cause link_down_cause() const;

  Result<Owned<rdma_cm_id>> make_id(std::uint32_t context = 0) const;
  // Destroys an id, which tells its peer. While the link is down that waits for link_returned().
  void end_id(Owned<rdma_cm_id> cm_id);
  void link_returned() { awaiting_link_.clear(); }
  Result<std::unique_ptr<ConnectionQueues>> make_queues(unsigned worker, std::uint32_t id,
                                                        unsigned queue_depth);
  // Whether a connection with this route can use DC.
  bool suits_dc(const rdma_cm_id& cm_id) const;
  // For a DC connection whose request or answer has come.
  Result<std::unique_ptr<ConnectionQueues>> make_dc_queues(unsigned worker, std::uint32_t id,
                                                           rdma_cm_id& cm_id);
  void make_windows(const request::MakeWindows& request);
  void make_initiators(const request::MakeInitiators& request);
  rdma_conn_param parameters(std::uint32_t queue_pair_number, Bytes private_data) const;

 private:
  Result<void> keep_off_kernels_nid() const;
  Result<Owned<rdma_cm_id>> bind_anchor() const;
  Result<void> make_worker_queues(unsigned worker);

  Shared& shared_;
  const Settings& settings_;
  Identity identity_;
  std::optional<DcLink> dc_link_;  // That of the first DC connection.
  // Destroyed bottom up.
  Owned<rdma_event_channel> channel_;
  std::shared_ptr<Device> device_;
  std::vector<std::shared_ptr<WorkerQueues>> queues_;  // Each is made for its first connection.
  Owned<rdma_cm_id> anchor_;                           // Bound to our address.
  std::vector<Owned<rdma_cm_id>> awaiting_link_;
};

}  // namespace ulnet::rdma
