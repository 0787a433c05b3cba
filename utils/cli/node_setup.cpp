#include "utils/cli/node_setup.hpp"

#include <ulnet/shm.hpp>

#include "lnet/config/words.hpp"

namespace ulnet::cli {

Result<void> add_drivers(NodeOptions& options) {
  options.drivers.push_back(tcp_driver());
  options.drivers.push_back(shm_driver());
  const auto rdma = rdma_driver();
  if (!rdma) return rdma.error();
  options.drivers.push_back(*rdma);
  return {};
}

Result<AdminOptions> port_overrides(const admin::OptionValues& options) {
  AdminOptions overrides;
  for (const auto& [name, text] : options) {
    if (name != "port" && name != "rdma-port") continue;
    const auto port = config::parse_integer("--" + name, text, 1, UINT16_MAX);
    if (!port) return port.error();
    if (name == "port") {
      overrides.forced_tunables[NetType::tcp] = {{"accept_port", text}, {"accept_port_bulk", "0"}};
    } else {
      overrides.forced_tunables[NetType::o2ib] = {{"service", text}};
    }
  }
  return overrides;
}

}  // namespace ulnet::cli
