net:
    - net type: tcp
      local NI(s):
        - interfaces:
              0: eth0
          tunables:
              peer_timeout: 180
              peer_credits: 16
              peer_buffer_credits: 0
              credits: 1048576
          lnd tunables:
              conns_per_peer: 0
              tos: -1
              accept_port: 7988
              check_address: 1
              allow_nids: 10.1.0.[1-99]@tcp
          CPT: "[0]"
    - net type: tcp1
      local NI(s):
        - interfaces:
              0: eth1
          tunables:
              peer_timeout: 180
              peer_credits: 256
              peer_buffer_credits: 0
              credits: 1048576
          lnd tunables:
              conns_per_peer: 0
              tos: -1
          CPT: "[0]"
route:
    - net: o2ib
      gateway: 10.1.0.9@tcp
      hop: 2
      priority: 3
peer:
    - primary nid: 10.1.0.20@tcp
      Multi-Rail: true
      lock primary: true
      peer ni:
        - nid: 10.1.0.20@tcp
        - nid: 10.2.0.20@tcp1
routing:
    enable: 1
buffers:
    tiny: 2048
    small: 16384
    large: 300
global:
    numa_range: 0
    max_interfaces: 200
    discovery: 1
    drop_asym_route: 0
    retry_count: 2
    transaction_timeout: 77
    health_sensitivity: 100
    recovery_interval: 1
    router_sensitivity: 100
    lnd_timeout: 25
    response_tracking: 3
    recovery_limit: 0
    max_recovery_ping_interval: 900
    router_ping_timeout: 9
udsp:
    - idx: 0
      src: tcp1
      action:
          priority: 1
