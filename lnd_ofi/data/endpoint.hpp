#pragma once

#include <ulnet/lnd/endpoint.hpp>

#include "lnd_ofi/site.hpp"

namespace ulnet::ofi {

// One worker's side of an interface. It has a Fabric, and the connections whose home it is.
Result<std::unique_ptr<lnd::Endpoint>> open_fabric_endpoint(Site& site, unsigned worker,
                                                            lnd::Host& host);

}  // namespace ulnet::ofi
