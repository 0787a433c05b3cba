# shellcheck shell=bash disable=SC2034 # nodes.sh uses lnetd_options.
# A kernel that wants four bulk connections, as on a fast link, meets an lnetd with two workers.
# Lab: --guests 2

# The TCP connections that this guest has ever dialled.
dials() { awk '$1 == "Tcp:" && $2 != "RtoAlgorithm" { print $6 }' /proc/net/snmp; }

# A kernel that has been refused a connection dials again each second, while it has traffic.
dials_no_more() {
  local before round
  before=$(dials)
  for round in 1 2 3 4 5; do lnetctl ping --timeout 20 192.0.2.3@tcp && nap 1 || return; done
  echo "dials: $before, and $(dials) after $round s"
  ((before == $(dials)))
}

# One for control, and four for bulk in each direction.
has_nine_connections() { (($(ss -Htn state established dst 192.0.2.3 | tee /dev/stderr | wc -l) == 9)); }

guest1() {
  local net
  start_kernel
  lnetctl net add --net tcp --if eth0 --conns-per-peer 4 --skip-mr-route-setup
  lnetctl net add --net o2ib --if eth0 --conns-per-peer 4 --skip-mr-route-setup
  start_kernel_selftest
  # Otherwise the kernel would learn both NIDs, and choose the network itself.
  lnetctl set discovery 0
  await lnetd
  for net in tcp o2ib; do
    check "bulk moves from a kernel client to two workers on $net" \
      kernel_bulk "192.0.2.1@$net" "192.0.2.3@$net"
    check "bulk moves from two workers to a kernel server on $net" \
      kernel_bulk "192.0.2.3@$net" "192.0.2.1@$net"
  done
  check "the kernel has all the TCP connections that it wants" has_nine_connections
  check "it does not dial again" dials_no_more
}

guest2() {
  lnetd_options=(--workers 2)
  start_lnetd tcp:eth0 o2ib:eth0
  announce lnetd
}
