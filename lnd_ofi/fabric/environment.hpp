// The settings of libfabric that only its environment can give, and only before its first use.
#pragma once

namespace ulnet::ofi {

// Sets those that are not set yet. docs/ofi.md lists them.
void prepare_environment();
bool is_registration_cache_on();

}  // namespace ulnet::ofi
