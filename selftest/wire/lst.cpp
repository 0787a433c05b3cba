#include "selftest/wire/lst.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <type_traits>

#include <ulnet/memory.hpp>
#include <ulnet/support/bytes.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::selftest::lst {
namespace {

constexpr std::uint32_t message_magic = 0xeeb0f00d;

// Walks packed fields, reading them if `Byte` is const and writing them if not.
template <class Byte>
class FieldCursor {
 public:
  FieldCursor(Byte* data, bool big_endian, std::uint32_t features = 0)
      : next_(data),
        swap_(big_endian != (std::endian::native == std::endian::big)),
        features_(features) {}

  void operator()(auto&... fields) { (visit(fields), ...); }
  std::uint32_t features() const { return features_; }
  Byte* position() const { return next_; }

 private:
  template <class T>
  void visit(T& field) {
    if constexpr (std::is_same_v<T, Name>) {
      copy(field.letters);
    } else if constexpr (std::is_class_v<T>) {
      field.fields(*this);
    } else if constexpr (std::is_enum_v<T>) {
      auto number = static_cast<std::underlying_type_t<T>>(field);
      visit(number);
      field = T{number};
    } else {
      T wire = swap_ ? byte_swap(field) : field;
      copy(wire);
      field = swap_ ? byte_swap(wire) : wire;
    }
  }

  void copy(auto& value) {
    if constexpr (std::is_const_v<Byte>) {
      std::memcpy(&value, next_, sizeof value);
    } else {
      std::memcpy(next_, &value, sizeof value);
    }
    next_ += sizeof value;
  }

  Byte* next_;
  bool swap_;
  std::uint32_t features_;
};

struct MessageHeader {
  std::uint32_t magic = message_magic, version = 0, type = 0;
  std::uint64_t reserved = 0;
  std::uint32_t features = 0;
  void fields(auto& io) { io(magic, version, type, reserved, features); }
};

template <std::size_t Type = 0>
bool read_body(std::uint32_t type, FieldCursor<const std::byte>& cursor, Body& body) {
  if constexpr (Type == std::variant_size_v<Body>) {
    return false;
  } else {
    static_assert(std::variant_alternative_t<Type, Body>::type == Type);
    if (type != Type) return read_body<Type + 1>(type, cursor, body);
    cursor(body.emplace<Type>());
    return true;
  }
}

}  // namespace

Name Name::from(std::string_view text) {
  Name name;
  text.copy(name.letters.data(), max_name_length);
  return name;
}

std::string Name::text() const {
  return {letters.begin(), std::find(letters.begin(), letters.end() - 1, '\0')};
}

Result<Message> decode(std::span<const std::byte> bytes) {
  if (bytes.size() < message_bytes) return Errc::truncated;
  if (bytes.size() > message_bytes) return Errc::too_large;
  Message message;
  message.big_endian = load<le32>(bytes) != message_magic;
  FieldCursor header_cursor{bytes.data(), message.big_endian};
  MessageHeader header;
  header_cursor(header);
  if (header.magic != message_magic) return Errc::protocol_error;
  message.version = header.version;
  message.features = header.features;
  FieldCursor cursor{header_cursor.position(), message.big_endian, header.features};
  if (!read_body(header.type, cursor, message.body)) return Errc::protocol_error;
  return message;
}

std::size_t encode(const Message& message, std::span<std::byte> bytes) {
  assert(bytes.size() == message_bytes);
  std::memset(bytes.data(), 0, message_bytes);
  FieldCursor cursor{bytes.data(), message.big_endian, message.features};
  MessageHeader header{.version = message.version,
                       .type = static_cast<std::uint32_t>(message.body.index()),
                       .features = message.features};
  std::visit([&](auto body) { cursor(header, body); }, message.body);
  return cursor.position() - bytes.data();
}

std::vector<std::byte> encode_destinations(std::span<const ProcessId> destinations) {
  std::vector<std::byte> bytes(destinations.size() * destination_bytes);
  FieldCursor cursor{bytes.data(), false};
  for (ProcessId destination : destinations) {
    std::uint64_t nid4 = destination.nid.nid4();
    cursor(nid4, destination.pid);
  }
  return bytes;
}

std::vector<ProcessId> decode_destinations(std::span<const std::byte> bytes, bool big_endian) {
  std::vector<ProcessId> destinations(bytes.size() / destination_bytes);
  FieldCursor cursor{bytes.data(), big_endian};
  for (ProcessId& destination : destinations) {
    std::uint64_t nid4 = 0;
    cursor(nid4, destination.pid);
    destination.nid = Nid::from_nid4(nid4);
  }
  return destinations;
}

bool is_valid_transfer(Direction direction, Check check, std::uint64_t size_bytes,
                       std::uint32_t features) {
  return (direction == Direction::read || direction == Direction::write) && check >= Check::none &&
         check <= Check::full && size_bytes > 0 && size_bytes <= max_message_bytes &&
         ((features & feature_bulk_bytes) != 0 || size_bytes % page_bytes == 0);
}

Result<void> check_safe_for_kernel(std::uint32_t size_bytes, std::uint32_t offset) {
  if (size_bytes == 0 || size_bytes > max_message_bytes || size_bytes % 8 != 0) {
    return fail(Errc::invalid_argument,
                "a brw size of {} can crash a kernel node: use a multiple of 8, from 8 to 1m",
                size_bytes);
  }
  if (offset != 0) {
    return fail(Errc::invalid_argument, "a brw offset of {} can crash a kernel client: use 0",
                offset);
  }
  return {};
}

}  // namespace ulnet::selftest::lst
