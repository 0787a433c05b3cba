// Finds each server's place in the filesystem, before it is mounted.
#pragma once

#include <vector>

#include <ulnet/rpc.hpp>

namespace ulfs {

struct Seating {
  std::uint64_t filesystem = 0;
  std::vector<ulnet::Nid> servers;  // By index.
};

// The servers may be named in any order, and those with blank directories join. It ends the program
// if they are not one filesystem, or if a blank directory would stand in for one with data.
Seating seat_servers(ulnet::rpc::Client& client, const std::vector<ulnet::Nid>& named);

std::uint64_t random_number();

}  // namespace ulfs
