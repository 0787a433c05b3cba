// The names that lnetctl and the lnet module give to a node's settings.
#pragma once

#include <span>
#include <string_view>

#include <ulnet/control/setting_ranges.hpp>

#include "lnet/config/model.hpp"

namespace ulnet::config {

struct SettingKey {
  enum class Section : std::uint8_t {
    global,   // lnetctl shows it in `global`.
    module,   // Only a module option in Lustre; ulnet takes it in `global` too.
    routing,  // It has a section of its own.
  };

  std::string_view name;
  std::string_view option;  // Of the module lnet.
  Section section;

  // Null for a setting that is shown, but derived or without effect.
  const control::SettingRange* range() const;
};

// In the order of `global show`.
std::span<const SettingKey> setting_keys();
std::vector<std::string_view> setting_names();
// By any name that lnetctl has had for it.
const SettingKey* find_setting(std::string_view name);

std::uint32_t value_of(const SettingKey& key, const control::Settings& settings);

// Checks the value and notes it in the config.
void request_setting(Reading& reading, const Place& place, const SettingKey& key,
                     std::string_view text);

}  // namespace ulnet::config
