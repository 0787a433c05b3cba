// Copies between a bounce buffer and memory that nobody has pinned. The kernel does the copying, so
// that a page that is missing, protected or beyond the end of its file is an error and no signal.
#pragma once

#include <cstddef>

#include <ulnet/lnd/payload.hpp>
#include <ulnet/result.hpp>

namespace ulnet::rdma {

Errc guarded_copy(const lnd::Payload& from, std::byte* to);
Errc guarded_copy(const std::byte* from, const lnd::Payload& to);

}  // namespace ulnet::rdma
