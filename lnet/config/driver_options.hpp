// Matches the keys of files with the tunables that drivers declare.
#pragma once

#include <string_view>

#include "lnet/config/model.hpp"

namespace ulnet::config {

// Under any name that a module or lnetctl has for it. Null if the driver has no such tunable.
const lnd::Tunable* declared_tunable(std::span<const lnd::Tunable> declared, std::string_view key);

// Checks one key and its value, and stores them under the driver's name. A key that only the
// kernel's driver has is noted and left out.
void request_tunable(Reading& reading, const Place& place, NetType type, std::string_view key,
                     std::string_view text, TunableValues& values);

// Whether this is a tunable of any driver, ours or the kernel's.
bool is_tunable(const Environment& environment, NetType type, std::string_view key);

}  // namespace ulnet::config
