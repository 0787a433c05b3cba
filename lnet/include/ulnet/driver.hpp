// The drivers (LNDs) that come with ulnet. Their settings are the tunables of an interface.
#pragma once

#include <memory>
#include <string>

#include <ulnet/result.hpp>

namespace ulnet {

#pragma GCC visibility push(default)

namespace lnd {
class Driver;
}

// Serves `tcp` nets.
std::shared_ptr<lnd::Driver> tcp_driver();

// Serves `o2ib` nets. It is a module that is loaded now, and fails on a host without rdma-core.
Result<std::shared_ptr<lnd::Driver>> rdma_driver();

// Loads a driver that was built as a module for this release of ulnet. It stays loaded. A name
// without a slash, such as "o2ib", is that of a file NAME.so in ulnet's own module directory.
Result<std::shared_ptr<lnd::Driver>> load_driver(const std::string& name_or_path);

#pragma GCC visibility pop

}  // namespace ulnet
