#include "lnd_rdma/driver.hpp"

extern "C" [[gnu::visibility("default")]] ulnet::lnd::Driver* ulnet_make_driver() {
  return ulnet::rdma::make_driver().release();
}
