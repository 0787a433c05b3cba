#pragma once

#include <ulnet/worker.hpp>

namespace ulnet::rpc {

// The two ends by which a client's message came.
struct Path {
  static Path of(const Event& event) { return {event.source, event.target.nid}; }

  // For messages that may take any rail. A client that knows only one NID of this node must see
  // them all come from that NID.
  Path widened(Worker& worker) const {
    return worker.is_multi_rail(client) ? Path{client, Nid{}} : *this;
  }

  ProcessId client;
  Nid local;
};

}  // namespace ulnet::rpc
