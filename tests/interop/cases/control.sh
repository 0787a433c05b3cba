# shellcheck shell=bash
# Kernel against kernel, with no ulnet: if this fails, the fault is in the Lustre build or the lab.
# Lab: --guests 2

guest1() {
  start_kernel tcp:eth0 o2ib:eth0
  start_kernel_selftest
  # Otherwise the kernel would learn both NIDs, and choose the network itself.
  lnetctl set discovery 0
  await server
  for net in tcp o2ib; do
    check "kernel pings kernel over $net" \
      prints "nid: 192.0.2.3@$net" lnetctl ping --timeout 20 "192.0.2.3@$net"
    check "kernel moves checked bulk over $net" kernel_bulk "192.0.2.1@$net" "192.0.2.3@$net"
  done
}

guest2() {
  start_kernel tcp:eth0 o2ib:eth0
  start_kernel_selftest
  lnetctl set discovery 0
  announce server
}
