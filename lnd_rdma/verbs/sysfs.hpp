// What the driver reads from sysfs. Like libibverbs, it looks under SYSFS_PATH if that is set.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ulnet::rdma {

// The port on which Lustre's ko2iblnd listens, if that module is loaded.
std::optional<unsigned> kernel_lnet_service();
// The links that share a device port's traffic: more than one only on a bond that balances load.
unsigned links_of_port(const std::string& device, std::uint8_t port);

}  // namespace ulnet::rdma
