// Reads configuration files of every kind.
#pragma once

#include "lnet/config/file_text.hpp"
#include "lnet/config/model.hpp"

namespace ulnet::config {

enum class Syntax : std::uint8_t { yaml, modprobe, route_table };

// The first line that is neither blank nor a comment, or nothing.
std::string_view first_statement(std::string_view plain);

// Lustre's own YAML file is named lnet.conf, so the first line counts for more than the name.
Syntax syntax_of(std::string_view name, std::string_view plain);

// Module options add up across the files.
void read_files(Reading& reading, const std::vector<ConfigFile>& files);

struct DriverModule {
  Place place;
  std::string name_or_path;
};

// What the `drivers` sections name, which must be known before there is a node to read the rest
// for. Faults are left for read_files() to report.
std::vector<DriverModule> read_driver_modules(const std::vector<ConfigFile>& files);

// These take what text_of() returns.
void read_yaml(Reading& reading, const std::string& name, std::string_view text);
void read_route_table(Reading& reading, const std::string& name, std::string_view text);

struct ModuleOption {
  Place place;
  std::string module, key, value;
};

std::vector<ModuleOption> parse_modprobe(Diagnostics& diagnostics, const std::string& name,
                                         std::string_view text);
void read_module_options(Reading& reading, const std::vector<ModuleOption>& options);

// The values of the module options of these names. Interfaces start from `shape`.
void read_networks(Reading& reading, const InterfaceRequest& shape, std::string_view text);
void read_ip2nets(Reading& reading, const InterfaceRequest& shape, std::string_view text);
void read_routes(Reading& reading, const Place& place, std::string_view text);

Error no_rule_applies(const Host& host);

}  // namespace ulnet::config
