// JSON for structs that Boost.Describe knows. Readers ignore unknown keys and keep the default for
// a missing one, so records can grow. Heavy: include it only in .cpp files.
#pragma once

#include <boost/describe.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <boost/mp11/algorithm.hpp>
#include <cmath>
#include <optional>
#include <string>

#include <ulnet/support/format.hpp>

#include "selftest/wire/workload.hpp"

namespace ulnet::selftest {
// Both requests and saved results hold one.
BOOST_DESCRIBE_STRUCT(Workload, (),
                      (test, size, fragments, offset, concurrency, memory, check, rate, seconds,
                       warmup_seconds, timeout_seconds, work_ns))
}  // namespace ulnet::selftest

namespace ulnet::selftest::json {

template <class T>
concept Record = boost::describe::has_describe_members<T>::value;
template <class T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <class T>
concept Map = requires {
  typename T::mapped_type;
};

template <class T>
void for_each_member(T& record, auto visit) {
  using Members =
      boost::describe::describe_members<std::remove_const_t<T>, boost::describe::mod_public |
                                                                    boost::describe::mod_inherited>;
  boost::mp11::mp_for_each<Members>(
      [&](auto member) { visit(member.name, record.*member.pointer); });
}

// Bytes that are not ASCII stay only where they are UTF-8; readers refuse anything else.
std::string valid_utf8(const std::string& text);

template <class T>
boost::json::value to_value(const T& from) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isfinite(from) ? boost::json::value(from) : nullptr;
  } else if constexpr (std::is_arithmetic_v<T>) {
    return from;
  } else if constexpr (std::is_same_v<T, std::string>) {
    return boost::json::string{valid_utf8(from)};
  } else if constexpr (std::is_enum_v<T>) {
    return boost::json::string{name_of(from)};
  } else if constexpr (Optional<T>) {
    return from ? to_value(*from) : nullptr;
  } else if constexpr (Record<T>) {
    boost::json::object object;
    for_each_member(from, [&](auto name, const auto& member) { object[name] = to_value(member); });
    return object;
  } else if constexpr (Map<T>) {
    boost::json::object object;
    for (const auto& [key, item] : from) object[valid_utf8(key)] = to_value(item);
    return object;
  } else {
    boost::json::array array;
    for (const auto& item : from) array.push_back(to_value(item));
    return array;
  }
}

// Throws on a value of the wrong kind; `key` is then the innermost key.
template <class T>
void from_value(const boost::json::value& from, T& to, std::string& key) {
  if constexpr (std::is_same_v<T, bool>) {
    to = from.as_bool();
  } else if constexpr (std::is_arithmetic_v<T>) {
    to = from.to_number<T>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    to = std::string_view{from.as_string()};
  } else if constexpr (std::is_enum_v<T>) {
    to = from_name<T>(from.as_string()).value();
  } else if constexpr (Optional<T>) {
    if (!from.is_null()) from_value(from, to.emplace(), key);
  } else if constexpr (Record<T>) {
    const boost::json::object& object = from.as_object();
    for_each_member(to, [&](auto name, auto& member) {
      if (const auto* found = object.if_contains(name)) from_value(*found, member, key = name);
    });
  } else if constexpr (Map<T>) {
    for (const auto& entry : from.as_object()) from_value(entry.value(), to[entry.key()], key);
  } else {
    const boost::json::array& array = from.as_array();
    if constexpr (requires { to.resize(0); }) to.resize(array.size());
    for (std::size_t index = 0; index < to.size(); ++index) {
      from_value(array.at(index), to[index], key);
    }
  }
}

template <class T>
std::string write(const T& record) {
  return boost::json::serialize(to_value(record));
}

template <class T>
Result<T> read(std::string_view text) {
  boost::system::error_code error;
  const boost::json::value value = boost::json::parse(text, error);
  if (error) return fail(Errc::invalid_argument, "not JSON: {}", error.message());
  T record{};
  std::string key = "the top level";
  try {
    from_value(value, record, key);
  } catch (const std::exception&) {
    return fail(Errc::invalid_argument, "wrong value for {}", key);
  }
  return record;
}

}  // namespace ulnet::selftest::json
