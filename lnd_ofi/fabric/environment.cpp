#include "lnd_ofi/fabric/environment.hpp"

#include <glob.h>

#include <cstdlib>
#include <string_view>

namespace ulnet::ofi {
namespace {

constexpr const char* cache_variable = "FI_MR_CACHE_MAX_COUNT";

// No other RDMA driver gives its devices a file of this name.
bool has_soft_roce() {
  glob_t found{};
  const bool is_there = ::glob("/sys/class/infiniband/*/parent", 0, nullptr, &found) == 0;
  ::globfree(&found);
  return is_there;
}

}  // namespace

void prepare_environment() {
  // The cache would keep memory readable to a peer after its transfer, and would hook the
  // allocator.
  ::setenv(cache_variable, "0", 0);
  ::setenv("FI_MR_CACHE_MONITOR", "disabled", 0);
  // Within a host efa would use shm, without the care that this driver takes of that provider.
  ::setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 0);
  // Without a shared receive queue, ofi_rxm uses freed memory if it closes a connection on which a
  // message has just arrived. Its own size for that queue would pin 64 MiB for each worker.
  ::setenv("FI_OFI_RXM_USE_SRX", "1", 0);
  ::setenv("FI_OFI_RXM_MSG_RX_SIZE", "256", 0);
  // ofi_rxm asks for 128 completion entries for each of so many peers, and Soft-RoCE has 32,767.
  if (has_soft_roce()) ::setenv("FI_UNIVERSE_SIZE", "250", 0);
}

bool is_registration_cache_on() {
  const char* count = std::getenv(cache_variable);
  return count == nullptr || std::string_view{count} != "0";
}

}  // namespace ulnet::ofi
