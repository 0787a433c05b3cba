# shellcheck shell=bash
# A kernel server on Soft-RoCE is loaded from TCP through lnetd: by a kernel under lst, by that kernel
# under our console, and by our console itself.
# Lab: --guests 3 --networks 2

readonly client=192.0.2.1@tcp server=198.51.100.5@o2ib

# console_loads TEST OPTION...
console_loads() {
  lnet-selftest run --to "$server" --test "$@" --size 1m --check --seconds 1 --timeout 60 --json |
    tee /dev/stderr | jq -e '.ops > 0 and .errors == 0'
}

survey_sees_router() {
  lnet-selftest survey --from "$client" --to "$server" --size 64k --concurrency 2 --seconds 1 \
    --timeout 60 --slow 0 --json | jq .routers | tee /dev/stderr |
    jq -e 'length > 0 and all(.bytes_per_s > 0 and .seconds_per_gib > 0)'
}

# A kernel's sockets lack SO_REUSEADDR, so those that it accepted hold the port through TIME_WAIT.
port_is_free() { [[ ! $(ss --no-header --tcp --all 'sport = :988') ]]; }

guest1() {
  start_kernel tcp:eth0
  start_kernel_selftest
  await router
  add_route lnetctl o2ib 192.0.2.3@tcp
  await server
  check "a kernel pings another through lnetd" \
    prints "nid: $server" lnetctl ping --timeout 20 "$server"
  check "they move checked bulk through it" kernel_bulk "$client" "$server"
  announce client_done

  await console_done
  rmmod lnet_selftest
  lnetctl lnet unconfigure
  check "the kernel's connections leave port 988" within 120 port_is_free
  echo 'options lnet networks=tcp(eth0) routes="o2ib 192.0.2.3@tcp"' >site.conf
  check "our console, on a host with no node, writes to the kernel through lnetd" \
    console_loads brw-write --config site.conf --wait sleep
  start_lnetd tcp:eth0
  add_route ulnetctl o2ib 192.0.2.3@tcp
  check "beside an lnetd, it reads from the kernel through the router" console_loads brw-read
  check "a survey from there measures the router" survey_sees_router
}

guest2() {
  start_lnetd tcp:eth0 o2ib:eth1
  ulnetctl set routing 1
  announce router
  await client_done
  check "lnetd forwarded the bulk" has_forwarded ulnetctl $((16 << 20))
  check "our console, on the router, has one kernel load the other" \
    console_loads brw-write --from "$client"
  announce console_done
}

guest3() {
  start_kernel o2ib:eth1
  start_kernel_selftest
  await router
  add_route lnetctl tcp 198.51.100.3@o2ib
  announce server
}
