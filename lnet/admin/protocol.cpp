#include "lnet/admin/protocol.hpp"

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include <ulnet/support/format.hpp>

#include "lnet/config/file_text.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::admin {
namespace {

std::string string_of(const json::value& value) {
  return {value.as_string().data(), value.as_string().size()};
}

std::vector<std::string> strings_of(const json::value& list) {
  std::vector<std::string> strings;
  for (const auto& each : list.as_array()) strings.push_back(string_of(each));
  return strings;
}

// Boost.JSON reports a missing key or a wrong type by throwing.
template <class T, class Read>
Result<T> decode(std::string_view bytes, Read read) {
  try {
    json::parse_options options;
    options.allow_invalid_utf8 = true;
    json::value message = json::parse(bytes, {}, options);
    if (message.at("version") != protocol_version) {
      return fail(Errc::protocol_error, "the other side speaks admin protocol {}, and this one {}",
                  json::serialize(message.at("version")), protocol_version);
    }
    return read(message.as_object());
  } catch (const std::exception& error) {
    return fail(Errc::protocol_error, "malformed admin message: {}", error.what());
  }
}

bool can_be_plain_yaml(std::string_view text) {
  constexpr std::string_view punctuation = "@.-_/[],:* ";
  const auto is_word = [](char letter) {
    return (letter >= '0' && letter <= '9') || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
  };
  if (text.empty() || !is_word(text[0]) || text.ends_with(':') || text.ends_with(' ') ||
      text.find(": ") != text.npos || text == "null" || config::parse_boolean(text)) {
    return false;
  }
  return std::all_of(text.begin(), text.end(), [&](char letter) {
    return is_word(letter) || punctuation.find(letter) != punctuation.npos;
  });
}

void write_scalar(std::string& out, std::string_view key, const json::value& value) {
  if (const auto* number = value.if_uint64()) {
    out += std::to_string(*number);
  } else if (const auto* text = value.if_string();
             text != nullptr && key != "descr" && can_be_plain_yaml(*text)) {
    out.append(text->data(), text->size());
  } else {
    out += json::serialize(value);  // A JSON string is a YAML string too.
  }
}

// With `after_dash`, the first key's line has been started.
void write_map(std::string& out, const json::object& map, YamlLayout layout, std::size_t indent,
               bool after_dash) {
  const bool old = layout == YamlLayout::lustre_2_15;
  const std::string_view dash = old ? "- " : "-     ";
  for (const auto& entry : map) {
    const auto* list = entry.value().if_array();
    const auto* inner = entry.value().if_object();
    if (indent == 0 && list != nullptr && list->empty()) continue;
    if (!std::exchange(after_dash, false)) out.append(indent, ' ');
    out.append(entry.key().data(), entry.key().size()).append(":");
    if (list == nullptr && inner == nullptr)
      write_scalar(out.append(" "), entry.key(), entry.value());
    out += '\n';
    if (inner != nullptr) write_map(out, *inner, layout, indent + (old ? 4 : 6), false);
    if (list == nullptr) continue;
    const std::size_t dash_indent = !old ? indent : indent == 0 ? 4 : indent + 2;
    for (const auto& item : *list) {
      out.append(dash_indent, ' ').append(dash);
      if (item.is_object()) {
        write_map(out, item.as_object(), layout, dash_indent + dash.size(), true);
      } else {
        write_scalar(out, {}, item);
        out += '\n';
      }
    }
  }
}

}  // namespace

std::chrono::seconds time_limit(const Request& request) {
  constexpr std::int64_t base_s = 120, longest_wait_s = 3600, file_bytes_per_s = 100'000;
  constexpr std::int64_t doctor_steps = 64;
  std::int64_t limit_s =
      base_s +
      (request.options.contains("exec") || request.command == "reload" ? longest_wait_s : 0);
  for (const auto& [name, value] : request.options) {
    if (name != "timeout" && name != "delay") continue;
    if (const auto wait_s = config::parse_integer(name, value, 0, longest_wait_s)) {
      limit_s += *wait_s * (request.command == "doctor" ? doctor_steps : 1);
    }
  }
  for (const auto& file : request.files) {
    limit_s += static_cast<std::int64_t>(file.text.size()) / file_bytes_per_s;
  }
  return std::chrono::seconds{limit_s};
}

std::string encode(const Request& request) {
  json::object options;
  for (const auto& [name, value] : request.options) options[name] = value;
  json::array files;
  for (const auto& file : request.files) {
    files.push_back(json::object{{"name", file.name}, {"text", file.text}});
  }
  return to_json({{"version", protocol_version},
                  {"command", request.command},
                  {"options", std::move(options)},
                  {"arguments", json::array(request.arguments.begin(), request.arguments.end())},
                  {"files", std::move(files)}});
}

std::string encode(Reply reply) {
  json::array failures;
  for (const auto& failure : reply.failures) {
    failures.push_back(json::object{{"operation", failure.operation},
                                    {"object", failure.object},
                                    {"errno", static_cast<int>(failure.error.code)},
                                    {"descr", failure.error.message()}});
  }
  json::object message{{"version", protocol_version}, {"text", reply.text}};
  message["result"] = std::move(reply.result);
  message["warnings"] = json::array(reply.warnings.begin(), reply.warnings.end());
  message["failures"] = std::move(failures);
  return to_json(message);
}

Result<Request> decode_request(std::string_view bytes) {
  return decode<Request>(bytes, [](const json::object& message) {
    Request request{string_of(message.at("command")), {}, strings_of(message.at("arguments"))};
    for (const auto& option : message.at("options").as_object()) {
      request.options[std::string{option.key()}] = string_of(option.value());
    }
    for (const auto& file : message.at("files").as_array()) {
      request.files.push_back({string_of(file.at("name")), string_of(file.at("text"))});
    }
    return request;
  });
}

Result<Reply> decode_reply(std::string_view bytes) {
  return decode<Reply>(bytes, [](json::object& message) {
    Reply reply{std::move(message.at("result").as_object()), string_of(message.at("text")),
                strings_of(message.at("warnings"))};
    for (const auto& each : message.at("failures").as_array()) {
      reply.failures.push_back(
          {string_of(each.at("operation")),
           string_of(each.at("object")),
           {static_cast<Errc>(each.at("errno").as_int64()), string_of(each.at("descr"))}});
    }
    return reply;
  });
}

json::object failures_as_tree(const std::vector<Failure>& failures) {
  json::object tree;
  for (const auto& failure : failures) {
    json::object item;
    item[failure.object] = json::object{{"errno", -static_cast<int>(failure.error.code)},
                                        {"descr", config::valid_utf8(failure.error.message())}};
    auto& list = tree[failure.operation];
    (list.is_array() ? list.as_array() : list.emplace_array()).push_back(std::move(item));
  }
  return tree;
}

std::string to_yaml(const json::object& tree, YamlLayout layout) {
  std::string out;
  write_map(out, tree, layout, 0, false);
  return out;
}

std::string to_json(const json::object& tree) { return json::serialize(tree) + '\n'; }

}  // namespace ulnet::admin
