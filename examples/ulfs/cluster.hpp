// The servers as a client sees them. Any thread may call; each call blocks, and returns 0 or a
// count, or else a negated errno.
#pragma once

#include <vector>

#include <ulnet/rpc.hpp>

#include "protocol.hpp"

namespace ulfs {

class Cluster {
 public:
  // Every mount must list the servers in the same order. More may be appended at any time.
  Cluster(ulnet::rpc::Client& client, std::vector<ulnet::Nid> servers)
      : client_(client), servers_(std::move(servers)) {}

  FileId new_file() const;

  // Asks the first server. The path is FUSE's, with a leading slash.
  int ask(NameOp op, const char* path, const Arguments& arguments = {}, std::string_view other = {},
          std::string* answer = nullptr);
  int look_up(const char* path, Attributes& attributes);

  // Tells all servers that have a stripe of the file, at once.
  int tell_objects(ObjectOp op, const Arguments& arguments);
  // Moves the stripes of a range, all at once. A read fills holes with zeros, and returns 1 if it
  // met any: only the first server knows whether the file ends there.
  int transfer(ObjectOp op, FileId file, std::uint64_t offset, std::span<char> data);

 private:
  bool reaches(FileId file) const;

  ulnet::rpc::Client& client_;
  std::vector<ulnet::Nid> servers_;
};

}  // namespace ulfs
