#include "lnet/config/yaml_file.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/words.hpp"

namespace ulnet::config {

Place YamlFile::place(const YamlNode& node) const { return fmt::format("{}:{}", name_, node.line); }

void YamlFile::error(const YamlNode& node, const Error& error) const {
  reading.diagnostics.error(place(node), error);
}

bool YamlFile::expect_map(const YamlNode& node, std::string_view what) const {
  if (node.kind == YamlNode::Kind::map || node.is_null()) return true;
  error(node, node.kind == YamlNode::Kind::list
                  ? fail(Errc::invalid_argument,
                         "invalid value in {}: expected 'key: value' lines, not a list", what)
                  : fail(Errc::invalid_argument,
                         "invalid value '{}' in {}: expected 'key: value', with a space after the "
                         "colon",
                         node.text, what));
  return false;
}

Fields YamlFile::fields(const YamlNode& map, std::string_view what,
                        std::initializer_list<std::string_view> known,
                        std::string_view ignored) const {
  Fields fields;
  if (!expect_map(map, what)) return fields;
  for (const auto& child : map.children) {
    std::string form = key_form(child.key);
    if (is_one_of(form, ignored)) continue;
    if (std::find(known.begin(), known.end(), child.key) == known.end() &&
        std::none_of(known.begin(), known.end(),
                     [&](std::string_view key) { return key_form(key) == form; })) {
      reading.diagnostics.unknown_key(place(child), child.key, what, known,
                                      reading.environment.lenient);
    } else if (!fields.nodes_.emplace(std::move(form), &child).second) {
      error(child, fail(Errc::invalid_argument,
                        "invalid key '{}': it comes twice in {}; does a new entry lack its '-'?",
                        child.key, what));
    }
  }
  return fields;
}

std::vector<const YamlNode*> YamlFile::items(const YamlNode& list) const {
  std::vector<const YamlNode*> items;
  if (list.kind != YamlNode::Kind::list) {
    if (!list.is_null() && expect_map(list, list.key) && !list.children.empty()) {
      items.push_back(&list);
    }
    return items;
  }
  for (const auto& child : list.children) {
    if (!child.is_null() && expect_map(child, list.key)) items.push_back(&child);
  }
  return items;
}

std::vector<const YamlNode*> YamlFile::values(const YamlNode& node) const {
  if (node.kind == YamlNode::Kind::scalar) {
    if (node.is_null()) return {};
    return {&node};
  }
  std::vector<const YamlNode*> values;
  for (const auto& child : node.children) {
    if (node.kind == YamlNode::Kind::list && child.kind == YamlNode::Kind::map) {
      for (const auto* inner : this->values(child)) values.push_back(inner);
    } else if (node.kind == YamlNode::Kind::map && !parse_number<unsigned>(child.key)) {
      error(child, fail(Errc::invalid_argument,
                        "invalid key '{}' in {}: expected 0, 1, ...; check its indentation",
                        child.key, node.key));
    } else if (child.is_null()) {
      error(child, fail(Errc::invalid_argument, "no value for an entry of {}", node.key));
    } else if (text(child)) {
      values.push_back(&child);
    }
  }
  return values;
}

std::optional<std::string_view> YamlFile::text(const YamlNode& node) const {
  if (node.is_null()) {
    error(node, fail(Errc::invalid_argument, "no value for {}", node.key));
  } else if (node.kind != YamlNode::Kind::scalar) {
    error(node, fail(Errc::invalid_argument,
                     "invalid value for {}: expected one word, not a block; check the indentation",
                     node.key));
  } else {
    return node.text;
  }
  return std::nullopt;
}

std::optional<std::string_view> YamlFile::required(const YamlNode& map, const Fields& fields,
                                                   std::string_view key) const {
  if (const auto* node = fields[key_form(key)]) return text(*node);
  error(map, fail(Errc::invalid_argument, "no value for {}: this entry needs one", key));
  return std::nullopt;
}

std::optional<std::int64_t> YamlFile::integer(const YamlNode* node, std::int64_t min,
                                              std::int64_t max) const {
  if (node == nullptr || !text(*node)) return std::nullopt;
  const auto number = parse_integer(node->key, node->text, min, max);
  return check(*node, number) ? std::optional{*number} : std::nullopt;
}

std::optional<bool> YamlFile::boolean(const YamlNode* node) const {
  if (node == nullptr || !text(*node)) return std::nullopt;
  const auto flag = parse_boolean(node->text);
  if (!flag) {
    error(*node, fail(Errc::invalid_argument, "invalid value '{}' for {}: expected true or false",
                      node->text, node->key));
  }
  return flag;
}

}  // namespace ulnet::config
