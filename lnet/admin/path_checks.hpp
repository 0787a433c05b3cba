// Tries the path to another node with real messages. Every call blocks.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <ulnet/control/control.hpp>
#include <ulnet/lnd/driver.hpp>

namespace ulnet::admin {

// What the node says of a failed ping or discovery, without its "failed to ping NID: ".
std::string cause_of(const Error& error);

// Sends all of the probes at once.
std::vector<Result<control::ProbeAnswer>> probe_all(control::Control& control,
                                                    const std::vector<control::Probe>& probes);

struct RailState {
  Nid nid;
  Result<PingReply> answer;  // It fails too if a node answers that does not have the target's NID.
};

// Pings each NID of the target's peer to which this node has a way, the target's own first. Empty
// if the peer is not known to have several.
std::vector<RailState> ping_rails(Node& node, const ProcessId& target, Duration timeout);

// Whether full-size messages pass to a node that answers pings, and back, and whether that node
// could start a transfer of its own. `path` is a ping along the way to try; `device` is the local
// interface's. The findings end at the first fault.
std::vector<lnd::Finding> check_bulk(control::Control& control, control::Probe path,
                                     const std::string& device);

// Whether every ping of a series gets through `path.gateway`, and back. No finding means that none
// came back, and that the gateway is not known to be at fault.
std::optional<lnd::Finding> check_forwarding(control::Control& control, const control::Probe& path);

}  // namespace ulnet::admin
