// The servers as a client sees them. Any thread may call; each call blocks, and returns 0 or a
// count, or else a negated errno.
#pragma once

#include <vector>

#include <ulnet/rpc.hpp>

#include "cache.hpp"
#include "protocol.hpp"
#include "seating.hpp"

namespace ulfs {

class Cluster {
 public:
  Cluster(ulnet::rpc::Client& client, Cache& cache, Seating seating)
      : client_(client),
        cache_(cache),
        filesystem_(seating.filesystem),
        servers_(std::move(seating.servers)) {}

  FileId new_file() const;

  // Asks the first server. The path is FUSE's, with a leading slash.
  int ask(NameOp op, const char* path, const Arguments& arguments = {}, std::string_view other = {},
          std::string* answer = nullptr);
  int look_up(const char* path, Attributes& attributes);
  // Whether the kernel may keep the pages of a file that it opens.
  bool keeps_pages(const char* path);

  // Tells all servers that have a stripe of the file, at once.
  int tell_objects(ObjectOp op, const Arguments& arguments);
  // Moves the stripes of a range, all at once. A read fills holes with zeros, and returns 1 if it
  // met any: only the first server knows whether the file ends there.
  int transfer(ObjectOp op, FileId file, std::uint64_t offset, std::span<char> data);

 private:
  bool reaches(FileId file) const;
  Arguments for_server(std::size_t index, Arguments arguments) const;

  ulnet::rpc::Client& client_;
  Cache& cache_;
  std::uint64_t filesystem_;
  std::vector<ulnet::Nid> servers_;
};

}  // namespace ulfs
