# shellcheck shell=bash disable=SC2154 # The case sets router_tool.
# What the cases `filesystem` and `filesystem-control` share. Guest 1 is a kernel client on TCP,
# guest 2 serves a filesystem on RDMA, and guests 3 and 4 route between them. Guest 3 fails twice
# while the client writes. The case supplies start_router, stop_router and router_tool.

readonly server=198.51.100.3@o2ib mount=/mnt/lustre
# A router that stops closes its connections. One that falls silent, as on a loss of power, does not.
readonly failures=(stops falls_silent)
readonly writers=4 source_blocks=64

routes_are_up() { (($(lnetctl route show -v | grep -c 'state: up') == 2)); }

# write_file FILE FAILURE: writes 1 MiB at a time, from before the failure until after it. Prints
# the number of blocks and the longest write, in milliseconds.
write_file() {
  local block=0 remaining=3 longest=0 began took
  while ((remaining > 0)); do
    began=${EPOCHREALTIME/./}
    dd if=source of="$1" bs=1M count=1 skip=$((block % source_blocks)) seek=$block \
      oflag=direct conv=notrunc status=none || return
    took=$(((${EPOCHREALTIME/./} - began) / 1000))
    longest=$((took > longest ? took : longest))
    ((++block != 2)) || announce "writing_$2"
    [[ ! -e $ULNET_LAB_SHARE/router_$2 ]] || remaining=$((remaining - 1))
  done
  echo "$block $longest"
}

# writes_outlast FAILURE: several writers keep requests in flight on both routers.
writes_outlast() {
  local writer pids=()
  for ((writer = 0; writer < writers; writer++)); do
    lfs setstripe --stripe-count 2 --stripe-size 1M "$mount/$1$writer" || return
  done
  for ((writer = 0; writer < writers; writer++)); do
    write_file "$mount/$1$writer" "$1" >"$1$writer.result" &
    pids+=($!)
  done
  for writer in "${pids[@]}"; do wait "$writer" || return; done
}

# files_are_whole FAILURE. Direct reads come from the servers, not from this client's cache.
files_are_whole() {
  local writer blocks
  for ((writer = 0; writer < writers; writer++)); do
    read -r blocks _ <"$1$writer.result"
    dd if="$mount/$1$writer" bs=1M iflag=direct status=none |
      cmp - <(while cat source; do :; done | head -c "${blocks}M") || return
  done
}

tree_is_copied() {
  cp -r --no-preserve=all "$suite_dir/cases" "$mount/tree" && sync &&
    lctl set_param -n 'ldlm.namespaces.*.lru_size=clear' && diff -r "$suite_dir/cases" "$mount/tree"
}

guest1() {
  local failure
  start_kernel tcp:eth0
  head -c "${source_blocks}M" /dev/urandom >source
  await router3 router4
  add_route lnetctl o2ib 192.0.2.5@tcp
  add_route lnetctl o2ib 192.0.2.7@tcp
  await filesystem
  mount_filesystem "$server" "$mount"
  check "a tree that it copies there reads back the same" tree_is_copied
  for failure in "${failures[@]}"; do
    await "server_ready_$failure"
    check "the client has both routers" within 90 routes_are_up
    check "its writes succeed although one ${failure/_/ }" writes_outlast "$failure"
    echo "stall: the longest write took $(cut -d ' ' -f 2 "$failure"*.result | sort -n | tail -n 1) ms"
    check "the files are whole" files_are_whole "$failure"
    announce "checked_$failure"
  done
  check "no MDT or OST evicted the client" lacks EVICTED lctl get_param 'osc.*.state' 'mdc.*.state'
}

guest2() {
  local failure
  start_kernel o2ib:eth1
  start_filesystem "$server"
  await router3 router4
  add_route lnetctl tcp 198.51.100.5@o2ib
  add_route lnetctl tcp 198.51.100.7@o2ib
  announce filesystem
  for failure in "${failures[@]}"; do
    await "router_ready_$failure"
    check "the server has both routers" within 90 routes_are_up
    announce "server_ready_$failure"
    await "checked_$failure"
  done
}

# await_writes FAILURE: returns once this router is carrying the client's writes.
await_writes() {
  announce "router_ready_$1"
  await "writing_$1"
  check "the router that is to fail carries writes" within 60 has_forwarded "$router_tool" $((2 << 20))
}

guest3() {
  start_router
  announce router3
  await_writes stops
  stop_router
  announce router_stops
  await checked_stops

  start_router
  await_writes falls_silent
  # Unlike a link that goes down, this tells the router nothing that it could pass on.
  printf 'qdisc add dev %s root netem loss 100%%\n' eth0 eth1 | tc -batch -
  announce router_falls_silent
}

guest4() {
  start_router
  announce router4
}
