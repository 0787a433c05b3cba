// Configuration files of each kind, for the host that harness/sealed_host.cpp makes up.
#pragma once

namespace ulnet::fuzz {

inline constexpr const char* config_samples[] = {
    R"x(options lnet networks="tcp0(eth0),tcp1(eth1[0])" \
    routes="o2ib[2-3] 2 10.0.0.[9-10]@tcp:1; gni 10.0.1.7@tcp1" forwarding=enabled
options ksocklnd peer_credits=32 conns_per_peer=2 # comment
options ko2iblnd peer_credits=16
alias lnet-x lnet
)x",
    R"x(options lnet 'ip2nets="tcp(eth0) 10.0.0.* # one; tcp1 10.0.[1-3].[1-9/2]"' accept_port=999
options lnet lnet_retry_count=1 lnet_transaction_timeout=10 lnet_peer_discovery_disabled=1
)x",
    "o2ib1: { gateway: 10.0.0.9@tcp, hop: 2, priority: 1 }\ntcp5: { gateway: 10.0.0.8@tcp }\n",
    R"x(net:
    - net type: tcp
      local NI(s):
        - nid: 10.0.0.1@tcp
          interfaces:
              0: eth0
          tunables: &shared {peer_credits: 32, credits: 256}
          lnd tunables:
              conns_per_peer: 2
          CPT: "[0]"
    - {net: tcp1, interfaces: [eth1], tunables: *shared}
route:
    - net: o2ib1
      gateway: 10.0.0.[9-10]@tcp
      hop: -1
      priority: 2
)x",
    R"x(peer:
    - primary nid: 10.0.0.7@tcp
      Multi-Rail: True
      peer ni:
        - nid: 10.0.1.[7-8]@tcp1
---
global:
    transaction_timeout: 50
    discovery: 0
routing:
    - enable: 1
buffers:
    tiny: 512
numa:
    range: 3
)x",
    R"x(ip2nets:
  - net-spec: tcp
    interfaces: {0: eth0}
    ip-range: {0: 10.0.*.*}
udsp:
  - idx: 0
    src: tcp
    dst: NA
    action:
      priority: 1
  - {dst: "10.0.0.[2-4]@tcp", rte: 10.0.0.9@tcp}
ping:
  - primary nid: 10.0.0.7@tcp
)x",
};

}  // namespace ulnet::fuzz
