// What with-rig has set up for all its processes: a folder, the devices, and their sysfs entries.
#pragma once

#include <string>

#include "tests/rig/device/adapter.hpp"

namespace rig {

inline constexpr unsigned uverbs_major = 231, first_uverbs_minor = 192;

// Null if the process does not run under with-rig.
const char* site_folder();
// Throws std::runtime_error if the list is not valid.
std::vector<Adapter> listed_adapters();
// Writes the device's entries under SYSFS_PATH.
void publish(const Adapter& adapter);

}  // namespace rig
