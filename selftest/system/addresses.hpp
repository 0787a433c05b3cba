// Finding a NID for this host, or for another. Nothing here sends to the NID.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include <ulnet/nid.hpp>

namespace ulnet::selftest {

// From a NID, an address, or the name of an interface.
Result<Nid> nid_of_interface(const std::string& text, Net net);
// The first interface that is up: of an active RDMA port for o2ib, and not loopback for tcp.
Result<Nid> default_nid(Net net);
enum class Reach : std::uint8_t { any_subnet, own_subnets };
// With the address that the routing table would send from. It is the peer's own if that is local.
Result<Nid> nid_towards(const Nid& peer, Reach reach = Reach::any_subnet);

// The node whose net this host should join first: another host, if possible on a subnet of this
// one. If `interface` is not empty, as for nid_of_interface(), only its subnet counts.
Nid nearest_of(std::span<const ProcessId> nodes, const std::string& interface);

// In 127.0.0.0/8, where every address is local. On an shm net, which has no other host, every NID
// counts as such an address.
Nid random_loopback_nid(Net net);

bool is_loopback(const Nid& nid);
bool is_local(const Nid& nid);
std::string address_text(const Nid& nid);

// Where sysfs lists the RDMA devices, found as libibverbs finds it.
std::filesystem::path rdma_devices_folder();

}  // namespace ulnet::selftest
