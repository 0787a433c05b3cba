// The libfabric objects of one worker, from the fabric down to the endpoint.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <memory>
#include <vector>

#include "lnd_ofi/fabric/provider.hpp"

namespace ulnet::ofi {

struct CloseFid {
  template <class Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
};
template <class Object>
using Fid = std::unique_ptr<Object, CloseFid>;

struct Handles {
  static Result<std::shared_ptr<Handles>> open(const Provider& provider);

  // Destroyed bottom up.
  std::shared_ptr<fi_info> info;
  Fid<fid_fabric> fabric;
  Fid<fid_domain> domain;
  Fid<fid_av> addresses;
  Fid<fid_cq> completions;
  Fid<fid_ep> endpoint;

  int wait_fd = -1;  // The completion queue's; -1 if the provider has none.
  std::string address;

  // Of shm, within one process, and guarded by a mutex of all such endpoints.
  std::vector<std::shared_ptr<Handles>> neighbours;
};

// shm reaches an endpoint of its own process through that endpoint's mapping, and would crash if
// the endpoint were closed. So two such endpoints keep each other open, though never polled again,
// until both have been retired. These four are for shm alone.
bool is_in_process(const Handles& own, const std::string& address);
void announce_in_process(const std::shared_ptr<Handles>& own);
// False if the endpoint with this address has been retired.
bool pair_in_process(const std::shared_ptr<Handles>& own, const std::string& address);
void retire_in_process(Handles& own);

}  // namespace ulnet::ofi
