// Matches the keys of files with the tunables that drivers declare.
#pragma once

#include <string_view>

#include "lnet/config/model.hpp"

namespace ulnet::config {

// Under any name that a module or lnetctl has for it. Null if the driver has no such tunable.
const lnd::Tunable* declared_tunable(std::span<const lnd::Tunable> declared, std::string_view key);

// Whether the tunable's value is a list of NID ranges.
bool lists_nids(std::string_view name);

// Whether the tunable limits who may talk to the node, how, or what of its memory a peer can reach.
bool is_protection(std::string_view name);

// Whether the tunable is a port, which all nodes of a net must agree on.
bool is_port(std::string_view name);

// The keys and values of "KEY=VALUE,...", where a list of NID ranges may have commas of its own.
std::vector<std::pair<std::string, std::string>> split_tunables(std::string_view text);

// Checks one key and its value, and stores them under the driver's name. A key that only the
// kernel's driver has is noted, and stored under its own name for backups.
void request_tunable(Reading& reading, const Place& place, NetType type, std::string_view key,
                     std::string_view text, TunableValues& values);

// The same for a module option, where a value that our driver refuses is an error only if a net
// uses the driver.
void request_driver_option(Reading& reading, const Place& place, NetType type, std::string_view key,
                           std::string_view text);

// Whether the key means nothing on this type of net, but does in the kernel on another. It is
// left over when an o2ib net is rewritten as tcp.
bool is_other_drivers_tunable(const Environment& environment, NetType type, std::string_view key);

}  // namespace ulnet::config
