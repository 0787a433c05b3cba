// The drivers (LNDs) that come with ulnet. Their settings are the tunables of an interface.
#pragma once

#include <memory>
#include <string>

#include <ulnet/result.hpp>

namespace ulnet {

namespace lnd {
class Driver;
}

// Serves `tcp` nets.
std::shared_ptr<lnd::Driver> tcp_driver();

// Serves `o2ib` nets. It is a module that is loaded now, and fails on a host without rdma-core.
Result<std::shared_ptr<lnd::Driver>> rdma_driver();

}  // namespace ulnet
