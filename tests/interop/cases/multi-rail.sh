# shellcheck shell=bash
# Discovery in each direction, between nodes with two TCP rails and an RDMA one.
# Lab: --guests 2 --networks 2

rails=(tcp:eth0 tcp1:eth1 o2ib:eth0)
kernel_peer=$'Multi-Rail: true\n192.0.2.1@tcp\n198.51.100.1@tcp1\n192.0.2.1@o2ib'
ulnet_peer=$'Multi-Rail: true\n192.0.2.3@tcp\n198.51.100.3@tcp1\n192.0.2.3@o2ib'

# Whether each of the kernel's rails has sent at least 10 messages.
all_rails_used() {
  lnetctl net show -v | awk '$2 == "nid:" { nid = $3 }
    $1 == "send_count:" && nid != "0@lo" { print nid, $2; used += $2 >= 10 } END { exit used != 3 }'
}

guest1() {
  start_kernel "${rails[@]}"
  start_kernel_selftest
  await lnetd
  check "the kernel discovers lnetd as Multi-Rail" prints "$ulnet_peer" lnetctl discover 192.0.2.3@tcp
  check "checked bulk crosses the rails" kernel_bulk 192.0.2.1@tcp 192.0.2.3@tcp
  check "every rail carried some of it" all_rails_used
  announce kernel_discovered

  await lnetd_stopped
  lnetctl peer del --prim_nid 192.0.2.3@tcp --force
  announce kernel_forgot
  await lnetd_discovered
  check "the kernel learns lnetd's NIDs from its push" \
    within 20 prints "$ulnet_peer" lnetctl peer show --nid 192.0.2.3@tcp
  announce kernel_learned

  await rail_removed
  check "the kernel hears that lnetd has dropped a rail" \
    within 20 lacks 198.51.100.3@tcp1 lnetctl peer show --nid 192.0.2.3@tcp
  check "and keeps the others" prints 192.0.2.3@o2ib lnetctl peer show --nid 192.0.2.3@tcp
}

guest2() {
  start_lnetd "${rails[@]}"
  announce lnetd
  await kernel_discovered
  check "lnetd knows the kernel's NIDs" prints "$kernel_peer" ulnetctl peer show --nid 192.0.2.1@tcp
  stop_lnetd
  announce lnetd_stopped

  await kernel_forgot
  start_lnetd "${rails[@]}"
  check "lnetd discovers the kernel as Multi-Rail" \
    prints "$kernel_peer" ulnetctl discover 198.51.100.1@tcp1
  announce lnetd_discovered
  await kernel_learned
  ulnetctl net del --net tcp1
  announce rail_removed
}
