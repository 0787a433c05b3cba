// The checksums that a server can put on the data of a read.
#pragma once

#include <ulnet/memory.hpp>

#include "lustre_client/wire/structs.hpp"

namespace ulnet::lustre {

// Of the first `size_bytes` of the bulk, whose fragments are whole pages for the T10 type. `type`
// is the flag of RawObdo. Nothing, if the client does not know the type.
std::optional<std::uint32_t> checksum_of(std::uint32_t type, std::span<const Fragment> bulk,
                                         std::size_t size_bytes);

}  // namespace ulnet::lustre
