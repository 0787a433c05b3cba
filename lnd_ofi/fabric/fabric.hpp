// One worker's reliable datagram endpoint, with its addresses and its registered memory.
//
// libfabric cannot take back an operation that has begun, nor close the way to one peer. Only
// shut() makes a provider let go of memory, so a Fabric can be shut and opened again.
#pragma once

#include <map>
#include <optional>
#include <span>

#include <ulnet/support/list.hpp>

#include "lnd_ofi/fabric/handles.hpp"
#include "lnd_ofi/site.hpp"

namespace ulnet::ofi {

// Memory that a Fabric has registered. It is empty again once the Fabric is shut.
class Registration {
 public:
  explicit operator bool() const { return region_ != nullptr; }
  void* descriptor() const { return region_ ? fi_mr_desc(region_.get()) : nullptr; }
  const RemoteMemory& remote() const { return remote_; }
  void reset() {
    region_.reset();
    hook_.unlink();
  }

 private:
  friend class Fabric;

  Fid<fid_mr> region_;
  RemoteMemory remote_;
  ListHook hook_;
};

class Fabric {
 public:
  Fabric(const Site& site, Tally& tally) : site_(site), provider_(site.provider), tally_(tally) {}
  ~Fabric() { shut(); }

  Result<void> open();
  // Afterwards the provider touches no memory, and no operation completes.
  void shut();
  bool is_open() const { return handles_ != nullptr; }

  // The rest is for an open Fabric.
  const Handles& handles() const { return *handles_; }
  fid_ep* endpoint() const { return handles_->endpoint.get(); }
  std::uint32_t generation() const { return generation_; }

  // Each success is ended by one forget(), or by shut().
  Result<fi_addr_t> learn(const Nid& peer, const std::string& address);
  void forget(const std::string& address);
  // Whether so many addresses are forgotten but not removed that the Fabric should be reopened.
  bool is_cluttered() const;

  // Whether the provider wants the memory of sends, receives and reads registered.
  bool needs_descriptors() const { return needs_descriptors_; }
  // For this node's own operations. It does nothing if the provider needs no descriptors.
  Result<void> register_local(Registration& into, std::span<std::byte> bytes);
  // Lets whoever has the key read exactly these bytes.
  Result<void> expose(Registration& into, std::span<std::byte> bytes);

  // Whether the bytes lie in one region that the node has registered.
  bool is_in_region(std::span<std::byte> bytes) { return region_of(bytes) != regions_.end(); }
  // Empty if the provider needs a descriptor for the bytes, and no region gives one.
  std::optional<void*> descriptor_of(std::span<std::byte> bytes) {
    return needs_descriptors_ ? descriptor_in_region(bytes) : nullptr;
  }
  // Lets go of the regions that the node has given up.
  void follow_regions() {
    if (regions_version_ != site_.regions.version()) [[unlikely]]
      copy_regions();
  }

 private:
  struct KnownAddress {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    unsigned users = 0;
  };
  struct KnownRegion {
    RegionTable::Entry entry;
    Registration registration;
  };
  using Regions = std::map<std::byte*, KnownRegion>;

  Result<void> register_memory(Registration& into, std::span<std::byte> bytes,
                               std::uint64_t access);
  bool is_full() const;
  void drop_registrations();
  void copy_regions();
  Regions::iterator region_of(std::span<std::byte> bytes);
  std::optional<void*> descriptor_in_region(std::span<std::byte> bytes);

  const Site& site_;
  const Provider& provider_;
  Tally& tally_;
  const bool needs_descriptors_ = provider_.has_mode(FI_MR_LOCAL);
  std::shared_ptr<Handles> handles_;
  std::uint32_t generation_ = 0;
  std::map<std::string, KnownAddress> addresses_;
  std::size_t unused_addresses_ = 0;
  std::size_t aliases_ = 0;  // Addresses that take a second place in shm's table.
  List<Registration, &Registration::hook_> registrations_;
  Regions regions_;
  std::uint64_t regions_version_ = 0;
};

}  // namespace ulnet::ofi
