// What ulnetctl and a node exchange: one JSON request and one reply for each connection.
#pragma once

#include <boost/json/value.hpp>
#include <chrono>
#include <map>
#include <string>
#include <vector>

#include <ulnet/admin.hpp>

namespace ulnet::admin {

namespace json = boost::json;

inline constexpr int protocol_version = 1;
inline constexpr std::string_view default_socket_path = "/run/ulnet/admin.sock";

struct Request {
  std::string command;                                        // "net add".
  std::map<std::string, std::string, std::less<>> options{};  // A flag has an empty value.
  std::vector<std::string> arguments{};
  std::vector<ConfigFile> files{};
};

struct Failure {
  std::string operation, object;  // "add", "net".
  Error error;
};

struct Reply {
  json::object result{};  // Empty after a change.
  std::string text{};     // If not empty, what people see in place of the result's YAML.
  std::vector<std::string> warnings{};
  std::vector<Failure> failures{};
};

// How long a node that is alive may take over the request: far more than any needs.
std::chrono::seconds time_limit(const Request& request);

std::string encode(const Request& request);
std::string encode(Reply reply);
Result<Request> decode_request(std::string_view bytes);
Result<Reply> decode_reply(std::string_view bytes);

// In lnetctl's shape.
json::object failures_as_tree(const std::vector<Failure>& failures);

// The indentation of lnetctl's releases. Every release reads the first.
enum class YamlLayout : std::uint8_t { lustre_2_15, lustre_2_17 };

// In block style. An empty list at the top is left out.
std::string to_yaml(const json::object& tree, YamlLayout layout = YamlLayout::lustre_2_15);
std::string to_json(const json::object& tree);

}  // namespace ulnet::admin
