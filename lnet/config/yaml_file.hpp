// Typed access to the blocks of one YAML file, with errors that name the line.
#pragma once

#include <initializer_list>
#include <map>
#include <optional>

#include "lnet/config/model.hpp"
#include "lnet/config/yaml_tree.hpp"

namespace ulnet::config {

// The keys of one map, in key_form().
class Fields {
 public:
  const YamlNode* operator[](std::string_view key) const {
    const auto found = nodes_.find(key);
    return found == nodes_.end() ? nullptr : found->second;
  }

 private:
  friend class YamlFile;
  std::map<std::string, const YamlNode*, std::less<>> nodes_;
};

class YamlFile {
 public:
  YamlFile(Reading& reading, std::string name) : reading(reading), name_(std::move(name)) {}

  Place place(const YamlNode& node) const;
  void error(const YamlNode& node, const Error& error) const;
  template <class T>
  bool check(const YamlNode& node, const Result<T>& result) const {
    if (!result) error(node, result.error());
    return static_cast<bool>(result);
  }

  // Whether the node is a map, or null. Reports it if not.
  bool expect_map(const YamlNode& node, std::string_view what) const;
  // Reports keys that are repeated, or are neither `known` nor among the `ignored`.
  Fields fields(const YamlNode& map, std::string_view what,
                std::initializer_list<std::string_view> known, std::string_view ignored = {}) const;
  // The entries of a list. A lone entry may lack its dash.
  std::vector<const YamlNode*> items(const YamlNode& list) const;
  // The scalars of a map of `0:`, `1:`, of a list, or the one that stands in their place.
  std::vector<const YamlNode*> values(const YamlNode& node) const;

  // These report a missing or wrong value.
  std::optional<std::string_view> text(const YamlNode& node) const;
  std::optional<std::string_view> required(const YamlNode& map, const Fields& fields,
                                           std::string_view key) const;
  std::optional<std::int64_t> integer(const YamlNode* node, std::int64_t min,
                                      std::int64_t max) const;
  std::optional<bool> boolean(const YamlNode* node) const;

  Reading& reading;

 private:
  std::string name_;
};

void read_net_section(const YamlFile& file, const YamlNode& section);
// The rules of all the file's `ip2nets` sections.
void read_ip2nets_rules(const YamlFile& file, const std::vector<const YamlNode*>& rules);

}  // namespace ulnet::config
