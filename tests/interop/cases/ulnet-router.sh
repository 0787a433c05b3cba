# shellcheck shell=bash
# Two kernels, on TCP and on Soft-RoCE, talk through lnetd.
# Lab: --guests 3 --networks 2

guest1() {
  start_kernel tcp:eth0
  start_kernel_selftest
  await router
  add_route lnetctl o2ib 192.0.2.3@tcp
  await server
  check "a kernel pings another through lnetd" \
    prints "nid: 198.51.100.5@o2ib" lnetctl ping --timeout 20 198.51.100.5@o2ib
  check "they move checked bulk through it" kernel_bulk 192.0.2.1@tcp 198.51.100.5@o2ib
  announce client_done
}

guest2() {
  start_lnetd tcp:eth0 o2ib:eth1
  ulnetctl set routing 1
  announce router
  await client_done
  check "lnetd forwarded the bulk" has_forwarded ulnetctl $((16 << 20))
}

guest3() {
  start_kernel o2ib:eth1
  start_kernel_selftest
  await router
  add_route lnetctl tcp 198.51.100.3@o2ib
  announce server
}
