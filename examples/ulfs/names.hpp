// The namespace: a real tree of directories and links, in which a regular file is only a stub.
#pragma once

#include <ulnet/rpc.hpp>

#include "files.hpp"
#include "leases.hpp"
#include "protocol.hpp"

namespace ulfs {

// The file that a stub stands for, or none.
FileId file_of_stub(const std::string& path);

// Its system calls block, so its service has one thread, which takes one request at a time.
class Names {
 public:
  Names(File root, Leases& leases) : root_(std::move(root)), leases_(leases) {}

  void serve(ulnet::rpc::Request request);

 private:
  File root_;
  Leases& leases_;
  // Leases that an earlier run of the server has granted can last until then.
  const ulnet::TimePoint grace_end_ = std::chrono::steady_clock::now() + mount_patience / 2;
};

}  // namespace ulfs
