#include "lustre_client/wire/config_log.hpp"

#include <algorithm>

#include <ulnet/support/text.hpp>

namespace ulnet::lustre {
namespace {

enum class Command : std::uint32_t {
  add_inactive_ost = 0xce013,
  set_up = 0xcf003,
  add_nid = 0xcf005,
  set_timeout = 0xcf009,
  add_node = 0xcf00b,
  remove_node = 0xcf00c,
  add_ost = 0xcf00d,
  remove_ost = 0xcf00e,
  set_parameter = 0xcf00f,
  marker = 0xcf010,
  add_mdt = 0xcf014,
  remove_mdt = 0xcf015,
};

struct RawLogRecord {
  le32 size, index, type, unused;
};

struct RawCommand {
  le32 version, command, number, flags;
  le64 nid;
  le32 unused, count;
};

struct RawTableEntry {
  le64 version;
  le32 instance, index, size;
  std::uint8_t type, nid_type, nid_bytes, count;
};
static_assert(sizeof(RawCommand) == 32 && sizeof(RawTableEntry) == 24);

// Of the NIDs of a node, and of the nodes of a target.
constexpr std::size_t max_alternatives = 256;

template <class T>
void add_once(std::vector<T>& list, const T& value) {
  if (list.size() < max_alternatives && std::ranges::find(list, value) == list.end()) {
    list.push_back(value);
  }
}

}  // namespace

Result<ConfigLog> ConfigLog::from_header(ByteView header) {
  constexpr std::uint32_t header_type = 0x10645539;
  constexpr std::size_t bitmap_offset_at = 28, tail_at = log_block_bytes - 8;
  if (header.size() < log_block_bytes || load<RawLogRecord>(header).type != header_type ||
      load<RawLogRecord>(header).size != log_block_bytes) {
    return malformed("log header");
  }
  const std::size_t bitmap_at = load<le32>(header, bitmap_offset_at);
  ConfigLog log;
  log.last_index_ = load<le32>(header, tail_at + 4);
  if (bitmap_at + log.last_index_ / 8 >= tail_at) return malformed("log header");
  log.bitmap_.assign(&header[bitmap_at], &header[tail_at]);
  while (log.last_index_ > 0 && !log.is_live(log.last_index_)) --log.last_index_;
  return log;
}

bool ConfigLog::is_live(std::uint32_t index) const {
  return index <= last_index_ && (std::to_integer<unsigned>(bitmap_[index / 8]) >> index % 8 & 1);
}

Result<void> ConfigLog::add_block(ByteView block) {
  constexpr std::uint32_t command_type = 0x10620000;
  constexpr std::size_t overhead_bytes = sizeof(RawLogRecord) + 8;
  const std::uint32_t first_wanted = next_index_;
  while (!is_complete()) {
    const auto record = load_within<RawLogRecord>(block);
    if (!record || record->size == 0) break;
    if (record->size < overhead_bytes || record->size > block.size()) {
      return malformed("log record");
    }
    if (record->index >= next_index_) {
      next_index_ = std::min<std::uint32_t>(record->index, last_index_) + 1;
      if (record->type == command_type && is_live(record->index)) {
        const ByteView data = block.subspan(sizeof(RawLogRecord), record->size - overhead_bytes);
        if (auto applied = apply(data); !applied) return applied;
      }
    }
    block = block.subspan(record->size);
  }
  if (next_index_ == first_wanted) return malformed("log block");
  return {};
}

Result<void> ConfigLog::apply(ByteView record) {
  constexpr std::uint32_t version = 0x1cf60001, marks_start = 1, marks_end = 2, marks_skip = 4;
  const auto header = load_within<RawCommand>(record);
  if (!header || header->version != version) return malformed("log record");
  const auto buffers = split_buffers(record, header->count);
  if (!buffers) return malformed("log record");
  const auto buffer = [&](std::size_t i) {
    return i < buffers->size() ? record.subspan((*buffers)[i].offset, (*buffers)[i].size)
                               : ByteView{};
  };
  const std::string device{text_before_nul(buffer(0))}, first{text_before_nul(buffer(1))},
      second{text_before_nul(buffer(2))};

  const Command command{header->command.get(false)};
  if (command == Command::marker) {
    const std::uint32_t flags = load_within<le32>(buffer(1), 4).value_or(0);
    if ((flags & marks_start) != 0) is_skipping_ = (flags & marks_skip) != 0;
    if ((flags & marks_end) != 0) is_skipping_ = false;
  }
  if (is_skipping_) return {};

  switch (command) {
    case Command::add_nid: {
      const auto nid = header->nid != 0 ? Nid::from_nid4(header->nid) : Nid::parse(second);
      if (nid && !nid->is_any()) add_once(nodes_[first], *nid);
      break;
    }
    case Command::set_up:
      if (!second.empty()) devices_[device] = {first, {second}};
      break;
    case Command::add_node:
      add_once(devices_[device].nodes, first);
      break;
    case Command::remove_node:
      std::erase(devices_[device].nodes, first);
      break;
    case Command::add_mdt:
    case Command::add_ost:
    case Command::add_inactive_ost: {
      const auto index = parse_number<std::uint32_t>(second);
      if (!index) return malformed("index of a target");
      (command == Command::add_mdt ? mdts_ : osts_)[*index] = first;
      active_[first] = command != Command::add_inactive_ost;
      break;
    }
    case Command::remove_mdt:
    case Command::remove_ost:
      std::erase_if(command == Command::remove_mdt ? mdts_ : osts_,
                    [&](const auto& target) { return target.second == first; });
      break;
    case Command::set_parameter:
      if (first.starts_with("osc.active=") || first.starts_with("mdc.active=")) {
        active_[devices_[device].uuid] = !first.ends_with("=0");
      }
      break;
    case Command::set_timeout:
      if (header->number != 0) timeout_seconds_ = header->number;
      break;
    default:
      break;
  }
  return {};
}

std::map<std::uint32_t, TargetConfig> ConfigLog::describe(const Uuids& targets) const {
  std::map<std::string_view, const Device*> by_uuid;
  for (const auto& [name, device] : devices_) by_uuid[device.uuid] = &device;
  std::map<std::uint32_t, TargetConfig> described;
  for (const auto& [index, uuid] : targets) {
    TargetConfig& target = described[index] = {uuid, {}, active_.at(uuid)};
    if (!by_uuid.contains(uuid)) continue;
    for (const std::string& node : by_uuid[uuid]->nodes) {
      if (nodes_.contains(node)) target.nodes.push_back(nodes_.at(node));
    }
  }
  return described;
}

Config ConfigLog::config() const { return {describe(mdts_), describe(osts_), timeout_seconds_}; }

Result<void> add_nid_table(ByteView table, Config& config) {
  constexpr std::uint8_t mdt_type = 1;
  while (const auto entry = load_within<RawTableEntry>(table)) {
    if (entry->size < sizeof(RawTableEntry) + entry->count * entry->nid_bytes ||
        entry->size > table.size()) {
      return malformed("table of NIDs");
    }
    auto& targets = (entry->type & mdt_type) != 0 ? config.mdts : config.osts;
    const auto target = targets.find(entry->index);
    if (target != targets.end() && entry->nid_bytes == sizeof(le64) && entry->count != 0) {
      std::vector<Nid> node(entry->count);
      for (std::size_t i = 0; i < node.size(); ++i) {
        node[i] = Nid::from_nid4(load<le64>(table, sizeof(RawTableEntry) + i * sizeof(le64)));
      }
      add_once(target->second.nodes, node);
    }
    table = table.subspan(entry->size);
  }
  return {};
}

}  // namespace ulnet::lustre
