# shellcheck shell=bash
# Two ulnet nodes, on TCP and on Soft-RoCE, talk through a kernel router, which is their lst console.
# Lab: --guests 3 --networks 2

readonly tcp_node=192.0.2.1@tcp rdma_node=198.51.100.5@o2ib

guest1() {
  start_lnetd tcp:eth0
  await router
  add_route ulnetctl o2ib 192.0.2.3@tcp
  await rdma_node
  check "ulnet pings ulnet through the kernel" \
    prints "nid: $rdma_node" ulnetctl ping --timeout 20 "$rdma_node"
  announce tcp_node
}

guest2() {
  start_kernel tcp:eth0 o2ib:eth1
  start_kernel_selftest
  lnetctl set routing 1
  announce router
  await tcp_node
  check "checked bulk passes with the client on TCP" kernel_bulk "$tcp_node" "$rdma_node"
  check "checked bulk passes with the client on RDMA" kernel_bulk "$rdma_node" "$tcp_node"
  check "the kernel forwarded it" has_forwarded lnetctl $((32 << 20))
}

guest3() {
  start_lnetd o2ib:eth1
  await router
  add_route ulnetctl tcp 198.51.100.3@o2ib
  announce rdma_node
}
