// What servers send, written by byte offset and so independently of the client's structs.
#pragma once

#include "lustre_client/wire/structs.hpp"

namespace ulnet::lustre::test {

inline constexpr std::uint64_t kibibyte = 1024, mebibyte = 1024 * kibibyte, eof = UINT64_MAX;

struct Field {
  std::size_t offset, size;
  std::uint64_t value;
};

inline void set(Bytes& bytes, const Field& field) {
  for (std::size_t i = 0; i < field.size; ++i) {
    bytes.at(field.offset + i) = static_cast<std::byte>(field.value >> 8 * i);
  }
}

inline std::uint64_t get(ByteView bytes, std::size_t offset, std::size_t size) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < size && offset + i < bytes.size(); ++i) {
    value |= std::to_integer<std::uint64_t>(bytes[offset + i]) << 8 * i;
  }
  return value;
}

inline Fid fid_at(ByteView bytes, std::size_t offset) {
  return {get(bytes, offset, 8), get(bytes, offset + 8, 8)};
}

inline Bytes form(std::size_t size, std::initializer_list<Field> fields) {
  Bytes bytes(size);
  for (const Field& field : fields) set(bytes, field);
  return bytes;
}

inline Bytes form(const Fid& fid) { return form(16, {{0, 8, fid.sequence}, {8, 8, fid.id}}); }

inline Bytes form(std::string_view text) {
  const auto bytes = std::as_bytes(std::span{text});
  return {bytes.begin(), bytes.end()};
}

inline void append(Bytes& bytes, ByteView more) {
  bytes.insert(bytes.end(), more.begin(), more.end());
}

// After a header of 32 bytes.
inline Bytes with_buffers(Bytes bytes, const std::vector<Bytes>& buffers) {
  for (const Bytes& buffer : buffers) append(bytes, form(4, {{0, 4, buffer.size()}}));
  for (const Bytes& buffer : buffers) {
    bytes.resize(round_up(bytes.size(), 8));
    append(bytes, buffer);
  }
  bytes.resize(round_up(bytes.size(), 8));
  return bytes;
}

inline Bytes reply_form(std::uint32_t opcode, std::int32_t status, std::vector<Bytes> buffers,
                        std::uint64_t handle = 0) {
  const auto code = static_cast<std::uint32_t>(status);
  buffers.insert(
      buffers.begin(),
      form(184, {{0, 8, handle}, {8, 4, 4713}, {12, 4, 3}, {16, 4, opcode}, {20, 4, code}}));
  return with_buffers(form(32, {{0, 4, buffers.size()}, {8, 4, 0x0bd00bd3}}), buffers);
}

// Object n is on OST n % 2, unless n is 100 or more: then on OST n / 100.
inline Fid object_id(std::uint64_t number) { return {0x280000400, number}; }

inline Bytes plain_layout(std::uint64_t stripe_bytes, const std::vector<std::uint64_t>& objects,
                          std::uint32_t pattern = 1) {
  Bytes bytes = form(
      32, {{0, 4, 0x0bd10bd0}, {4, 4, pattern}, {24, 4, stripe_bytes}, {28, 2, objects.size()}});
  for (const std::uint64_t number : objects) {
    append(bytes, number == 0 ? Bytes(16) : form(object_id(number)));
    append(bytes, form(8, {{4, 4, number < 100 ? number % 2 : number / 100}}));
  }
  return bytes;
}

struct ComponentForm {
  Bytes plain;
  std::uint64_t start = 0, end = eof;
  std::uint32_t mirror = 0, flags = 0x10;
};

inline Bytes composite_layout(const std::vector<ComponentForm>& components) {
  Bytes bytes = form(32, {{0, 4, 0x0bd60bd0}, {14, 2, components.size()}}), plains;
  for (const ComponentForm& each : components) {
    append(bytes, form(48, {{0, 4, each.mirror << 16 | 1},
                            {4, 4, each.flags},
                            {8, 8, each.start},
                            {16, 8, each.end},
                            {24, 4, 32 + 48 * components.size() + plains.size()},
                            {28, 4, each.plain.size()}}));
    append(plains, each.plain);
  }
  append(bytes, plains);
  return bytes;
}

inline Bytes striping_form(std::uint32_t hash_type, const std::vector<Fid>& stripes) {
  Bytes bytes = form(56, {{0, 4, 0x0cd20cd0}, {4, 4, stripes.size()}, {12, 4, hash_type}});
  for (const Fid& stripe : stripes) append(bytes, form(stripe));
  return bytes;
}

// Each entry is a tag, permissions and an id.
inline Bytes acl_form(const std::vector<std::array<std::uint32_t, 3>>& entries) {
  Bytes bytes = form(4, {{0, 4, 2}});
  for (const auto& [tag, permissions, id] : entries) {
    append(bytes, form(8, {{0, 2, tag}, {2, 2, permissions}, {4, 4, id}}));
  }
  return bytes;
}

inline Bytes page_form(std::span<const std::pair<std::string, Fid>> entries, std::uint64_t next) {
  Bytes page = form(24, {{8, 8, next}, {16, 4, entries.empty() ? 1U : 0U}});
  for (const auto& entry : entries) {
    const std::size_t size = round_up(32 + entry.first.size(), 8), start = page.size();
    append(page, form(entry.second));
    append(page,
           form(16, {{8, 2, &entry == &entries.back() ? 0 : size}, {10, 2, entry.first.size()}}));
    append(page, form(entry.first));
    page.resize(start + size);
  }
  page.resize(page_bytes);
  return page;
}

// The MGS's log for clients.
struct LogForm {
  std::vector<Bytes> records;

  void add(std::uint32_t command, const std::vector<std::string>& texts, std::uint64_t nid = 0) {
    std::vector<Bytes> buffers;
    buffers.reserve(texts.size());
    for (const std::string& text : texts) buffers.push_back(form(text + '\0'));
    const Bytes data = with_buffers(
        form(32, {{0, 4, 0x1cf60001}, {4, 4, command}, {16, 8, nid}, {28, 4, buffers.size()}}),
        buffers);
    Bytes record =
        form(16, {{0, 4, data.size() + 24}, {4, 4, records.size() + 1}, {8, 4, 0x10620000}});
    append(record, data);
    record.resize(record.size() + 8);
    records.push_back(record);
  }

  void add_marker(char flags) {
    add(0xcf010, {"", std::string(4, '\0') + flags + std::string(3, '\0')});
  }

  // `kind` is "MDT" or "OST". Each NID is a node of its own.
  void add_target(const std::string& kind, unsigned index, const std::vector<Nid>& nodes) {
    const std::string device = fmt::format("fs-{}{:04x}", kind, index), uuid = device + "_UUID";
    for (const Nid& nid : nodes) {
      add(0xcf005, {"", to_string(nid)}, nid.nid4());
      if (nid == nodes.front()) add(0xcf003, {device, uuid, to_string(nid)});
      if (nid != nodes.front()) add(0xcf00b, {device, to_string(nid)});
    }
    add(kind == "MDT" ? 0xcf014 : 0xcf00d, {"", uuid, std::to_string(index)});
  }

  Bytes header() const {
    Bytes bytes =
        form(8192, {{0, 4, 8192}, {8, 4, 0x10645539}, {28, 4, 88}, {8188, 4, records.size()}});
    for (std::size_t i = 0; i <= records.size(); ++i) bytes[88 + i / 8] |= std::byte{1} << i % 8;
    return bytes;
  }

  // Few records, from one before the index on, so that the client has to go on and to skip.
  Bytes block(std::size_t index) const {
    Bytes bytes;
    for (std::size_t i = index < 2 ? 0 : index - 2; i < std::min(records.size(), index + 8); ++i) {
      append(bytes, records[i]);
    }
    bytes.resize(8192);
    return bytes;
  }
};

}  // namespace ulnet::lustre::test
