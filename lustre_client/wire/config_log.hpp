// The MGS's description of a filesystem: which targets it has, and on which nodes they can be.
#pragma once

#include <map>

#include "lustre_client/wire/message.hpp"

namespace ulnet::lustre {

struct TargetConfig {
  std::string uuid;
  std::vector<std::vector<Nid>> nodes{};  // The NIDs of each node that may serve the target.
  bool is_active = true;
};

struct Config {
  std::map<std::uint32_t, TargetConfig> mdts, osts;  // By index.
  std::uint32_t timeout_seconds = 100;               // Servers evict after 1.5 times this silence.
};

// Follows the log FSNAME-client, block by block.
class ConfigLog {
 public:
  static Result<ConfigLog> from_header(ByteView header);

  bool is_complete() const { return next_index_ > last_index_; }
  std::uint32_t next_index() const { return next_index_; }
  // Fails if the block has no new record.
  Result<void> add_block(ByteView block);
  Config config() const;

 private:
  struct Device {
    std::string uuid;
    std::vector<std::string> nodes;
  };
  using Uuids = std::map<std::uint32_t, std::string>;

  bool is_live(std::uint32_t index) const;
  Result<void> apply(ByteView record);
  std::map<std::uint32_t, TargetConfig> describe(const Uuids& targets) const;

  Bytes bitmap_;
  std::uint32_t next_index_ = 1, last_index_ = 0;
  bool is_skipping_ = false;
  std::map<std::string, std::vector<Nid>> nodes_;
  std::map<std::string, Device> devices_;
  std::map<std::string, bool> active_;  // By UUID.
  Uuids mdts_, osts_;
  std::uint32_t timeout_seconds_ = Config{}.timeout_seconds;
};

// Adds the nodes on which the MGS last saw each target start, where the log lacks them.
Result<void> add_nid_table(ByteView table, Config& config);

}  // namespace ulnet::lustre
