#pragma once

#include <string>
#include <string_view>

#include <ulnet/result.hpp>

namespace ulnet {

// Replaces a file whole, or leaves it as it was, even if the disk is full or the host crashes. The
// file keeps its mode, and its owner where that is allowed; a symbolic link is followed. A device,
// a pipe and /dev/stdout are written in place.
Result<void> save_file(const std::string& path, std::string_view text);

}  // namespace ulnet
