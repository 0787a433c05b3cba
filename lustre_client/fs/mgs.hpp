// Reads a filesystem's configuration from its MGS.
#pragma once

#include "lustre_client/rpc/call.hpp"
#include "lustre_client/wire/config_log.hpp"

namespace ulnet::lustre {

// As mount.lustre takes it, with a path: NID[,NID]...[:NID[,NID]...]...:/FSNAME[/PATH]
struct Address {
  std::vector<std::vector<Nid>> mgs_nodes;
  std::string filesystem;
  std::string path;  // Empty, or from a slash on.

  // Host names are resolved.
  static Result<Address> parse(std::string_view text);
};

// Connects, reads and disconnects. It takes no lock, so the MGS never calls back.
Result<Config> read_config(Node& node, const Options& options, const Address& address,
                           const GivesUp& gives_up);

}  // namespace ulnet::lustre
