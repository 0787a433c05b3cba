// The data of files: on each server, one sparse object for each file, with that server's stripes.
#pragma once

#include <ulnet/coroutine.hpp>
#include <ulnet/rpc.hpp>

#include "files.hpp"
#include "protocol.hpp"
#include "ring.hpp"

namespace ulfs {

// All of it runs on the thread that drives the worker and the ring.
class Objects {
 public:
  Objects(ulnet::Node& node, Ring& ring, File directory)
      : node_(node), ring_(ring), directory_(std::move(directory)) {}

  // Each operation can run twice with no harm, so a resent request needs no care.
  ulnet::Detached serve(ulnet::rpc::Request request);

 private:
  ulnet::Detached read(ulnet::rpc::Request request, File object, std::uint64_t offset);
  ulnet::Detached write(ulnet::rpc::Request request, File object, std::uint64_t offset);

  ulnet::Node& node_;
  Ring& ring_;
  File directory_;
};

}  // namespace ulfs
