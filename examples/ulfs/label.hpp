// The file `label`, which says what place a server's directory has in which filesystem. Without it
// a directory that lacks an object could not tell a hole from data that lies elsewhere.
#pragma once

#include <filesystem>
#include <mutex>

#include <ulnet/rpc.hpp>

#include "protocol.hpp"

namespace ulfs {

// Any thread may call. Its system calls block, but only a mount that adds a server writes.
class LabelFile {
 public:
  // Makes `names` and `objects` in a blank directory.
  explicit LabelFile(std::filesystem::path directory);

  void serve(ulnet::rpc::Request request);
  // Whether a request for names or objects is meant for this directory. If not, it is answered.
  bool admits(ulnet::rpc::Request& request);

 private:
  int save(const Label& label);

  std::filesystem::path directory_;
  std::mutex mutex_;
  Label label_;
  bool has_complained_ = false;
};

}  // namespace ulfs
