#include <ulnet/lnd/module.hpp>

#include "lnd_rdma/driver.hpp"

ULNET_DRIVER_MODULE(ulnet::rdma::make_driver())
