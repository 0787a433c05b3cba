#include "lnet/config/yaml_tree.hpp"

#include <yaml.h>

#include <algorithm>
#include <map>
#include <optional>

#include <ulnet/support/format.hpp>

#include "lnet/config/limits.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

std::string_view line_of(std::string_view text, std::size_t index) {
  for (; index > 0 && text.find('\n') != text.npos; --index) {
    text.remove_prefix(text.find('\n') + 1);
  }
  return text.substr(0, text.find('\n'));
}

// libyaml refuses a tab even where it can mean nothing: before a comment, or on an empty line.
std::string without_idle_tabs(std::string text) {
  for (std::size_t start = 0; start < text.size();) {
    const auto first = std::min(text.find_first_not_of(" \t", start), text.size());
    if (first == text.size() || text[first] == '#' || text[first] == '\n') {
      text.replace(start, first - start, first - start, ' ');
    }
    start = std::min(text.find('\n', first), text.size()) + 1;
  }
  return text;
}

std::size_t bytes_in(const YamlNode& node) {
  std::size_t bytes = sizeof node + node.key.size() + node.text.size();
  for (const auto& child : node.children) bytes += bytes_in(child);
  return bytes;
}

std::size_t depth_of(const YamlNode& node) {
  std::size_t depth = 0;
  for (const auto& child : node.children) depth = std::max(depth, 1 + depth_of(child));
  return depth;
}

// "<<: *defaults" supplies the keys that the map does not have itself.
void apply_merge_key(YamlNode& map) {
  const auto merge = std::find_if(map.children.begin(), map.children.end(),
                                  [](const YamlNode& child) { return child.key == "<<"; });
  if (merge == map.children.end() || merge->kind != YamlNode::Kind::map) return;
  std::map<std::string, YamlNode> defaults;
  for (auto& child : merge->children) defaults.emplace(child.key, child);
  map.children.erase(merge);
  for (const auto& child : map.children) defaults.erase(child.key);
  for (auto& entry : defaults) map.children.push_back(std::move(entry.second));
}

class TreeBuilder {
 public:
  explicit TreeBuilder(std::string_view skipped) : skipped_(skipped), open_(1) {
    open_[0].node.kind = YamlNode::Kind::list;
  }

  Result<void> take(const yaml_event_t& event) {
    const auto line = static_cast<unsigned>(event.start_mark.line + 1);
    switch (event.type) {
      case YAML_SCALAR_EVENT:
        return attach(scalar(event, line), name_of(event.data.scalar.anchor));
      case YAML_ALIAS_EVENT:
        return alias(name_of(event.data.alias.anchor));
      case YAML_SEQUENCE_START_EVENT:
        return open({YamlNode::Kind::list, line}, name_of(event.data.sequence_start.anchor));
      case YAML_MAPPING_START_EVENT:
        return open({YamlNode::Kind::map, line}, name_of(event.data.mapping_start.anchor));
      case YAML_SEQUENCE_END_EVENT:
      case YAML_MAPPING_END_EVENT: {
        Open closed = std::move(open_.back());
        open_.pop_back();
        apply_merge_key(closed.node);
        return attach(std::move(closed.node), closed.anchor);
      }
      default:
        return {};
    }
  }

  std::vector<YamlNode> documents() { return std::move(open_[0].node.children); }

 private:
  struct Open {
    YamlNode node;
    std::string anchor;
    bool skipped = false;
    std::optional<YamlNode> key{};
    bool key_skipped = false;
  };

  static std::string name_of(const yaml_char_t* anchor) {
    return anchor != nullptr ? reinterpret_cast<const char*>(anchor) : "";
  }

  YamlNode scalar(const yaml_event_t& event, unsigned line) const {
    if (open_.back().skipped) return {};
    auto text = trim({reinterpret_cast<char*>(event.data.scalar.value), event.data.scalar.length});
    const bool plain = event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (plain && (text == "~" || text == "null")) text = {};
    return {YamlNode::Kind::scalar, line, {}, std::string{text}};
  }

  static Error too_deep() {
    return fail(Errc::too_large, "nested deeper than the limit of {} levels", max_yaml_depth);
  }

  Result<void> open(YamlNode node, std::string anchor) {
    if (open_.size() > max_yaml_depth) return too_deep();
    const bool skipped = open_.back().skipped || open_.back().key_skipped;
    open_.push_back({std::move(node), std::move(anchor), skipped});
    return {};
  }

  Result<void> charge_copy(const YamlNode& node) {
    copied_bytes_ += bytes_in(node);
    if (copied_bytes_ <= max_alias_bytes) return {};
    return fail(Errc::too_large, "YAML aliases expand past the limit of {} MiB",
                max_alias_bytes >> 20);
  }

  Result<void> alias(const std::string& name) {
    const auto found = anchors_.find(name);
    if (found == anchors_.end()) {
      return fail(Errc::invalid_argument, "alias *{} has no anchor before it", name);
    }
    if (open_.size() + depth_of(found->second) > max_yaml_depth) return too_deep();
    if (auto charged = charge_copy(found->second); !charged) return charged;
    return attach(found->second, {});
  }

  Result<void> attach(YamlNode node, const std::string& anchor) {
    if (!anchor.empty()) {
      if (auto charged = charge_copy(node); !charged) return charged;
      anchors_[anchor] = node;
    }
    Open& parent = open_.back();
    if (parent.skipped) return {};
    if (parent.node.kind == YamlNode::Kind::map) {
      if (!parent.key) {
        if (node.kind != YamlNode::Kind::scalar) {
          return fail(Errc::invalid_argument,
                      "invalid key: a list or a map, such as a template's {{{{ }}}} left unfilled");
        }
        parent.key_skipped = is_one_of(key_form(node.text), skipped_);
        parent.key = std::move(node);
        return {};
      }
      node.key = std::move(parent.key->text);
      node.line = parent.key->line;
      parent.key.reset();
      if (std::exchange(parent.key_skipped, false)) return {};
    }
    if (++values_ > max_yaml_values) {
      return fail(Errc::too_large, "more than the limit of {} values", max_yaml_values);
    }
    parent.node.children.push_back(std::move(node));
    return {};
  }

  std::string_view skipped_;
  std::vector<Open> open_;
  std::map<std::string, YamlNode> anchors_;
  std::size_t values_ = 0;
  std::size_t copied_bytes_ = 0;
};

Error syntax_error(const yaml_parser_t& parser, std::string_view text) {
  const auto before = text.substr(0, parser.problem_offset);
  const std::size_t index = parser.error == YAML_READER_ERROR
                                ? std::count(before.begin(), before.end(), '\n')
                                : parser.problem_mark.line;
  const auto line = line_of(text, index);
  if (line.find('\t') < line.find_first_not_of(" \t-")) {
    return fail(Errc::invalid_argument,
                "{}: a tab indents '{}', and its width is unknown; indent with spaces, as "
                "'expand -t 4' or 'expand -t 8' does",
                index + 1, trim(line));
  }
  return fail(Errc::invalid_argument, "{}: invalid YAML at '{}': {}; {}", index + 1, trim(line),
              parser.problem != nullptr ? parser.problem : "out of memory",
              line.find(" *") != line.npos
                  ? "put a value that starts with * in quotes"
                  : "check the indentation, colons and quotes here and in the line before");
}

Result<std::vector<YamlNode>> parse_documents(std::string_view text, std::string_view skipped) {
  yaml_parser_t parser;
  if (yaml_parser_initialize(&parser) == 0) return Errc::no_memory;
  const std::unique_ptr<yaml_parser_t, void (*)(yaml_parser_t*)> owner{&parser, yaml_parser_delete};
  yaml_parser_set_input_string(&parser, reinterpret_cast<const yaml_char_t*>(text.data()),
                               text.size());
  TreeBuilder builder{skipped};
  for (bool ended = false; !ended;) {
    yaml_event_t event;
    if (yaml_parser_parse(&parser, &event) == 0) return syntax_error(parser, text);
    const auto taken = builder.take(event);
    const auto line = event.start_mark.line + 1;
    ended = event.type == YAML_STREAM_END_EVENT;
    yaml_event_delete(&event);
    if (!taken) return fail(taken.code(), "{}: {}", line, taken.error().detail);
  }
  return builder.documents();
}

}  // namespace

Result<std::vector<YamlNode>> parse_yaml(std::string_view text, std::string_view skipped) {
  if (text.find('\t') == text.npos) return parse_documents(text, skipped);
  return parse_documents(without_idle_tabs(std::string{text}), skipped);
}

}  // namespace ulnet::config
