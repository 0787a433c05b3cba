// The o2ib driver, for programs that link its objects. Others load the module: ulnet/driver.hpp.
#pragma once

#include <memory>

#include <ulnet/lnd/driver.hpp>

namespace ulnet::rdma {

std::unique_ptr<lnd::Driver> make_driver();

}  // namespace ulnet::rdma
