#pragma once

#include <ulnet/lnd/nid_ranges.hpp>

namespace ulnet::config {
using lnd::NidRanges;
}  // namespace ulnet::config
