# shellcheck shell=bash disable=SC2154 # nodes.sh has the figures, and the lab sets ULNET_LAB_*.
# The cases that run in lab guests, where eth0 has Soft-RoCE.

# One size for each of the RDMA driver's paths: inline, chain and RDMA write.
readonly rdma_load=(--sizes "64,2048,65536" --window 16)

start_rdma_router() { start "router$1" --routing --ni "127.0.0.1$1@tcp" --ni "192.0.2.1$1@o2ib"; }

expect_forwarding_by_reference() {
  local ni=192.0.2.1$1@o2ib name
  report "router$1"
  for name in route_count "$ni"/sends_{inline,chain,rdma}; do
    [[ ${last[$name]-} ]] || fail "router $1 counted no $name"
  done
  printf 'router %d forwarded %d messages; to RDMA %d inline, %d chained, %d written; %d bytes copied\n' \
    "$1" "${last[route_count]}" "${last[$ni/sends_inline]}" "${last[$ni/sends_chain]}" \
    "${last[$ni/sends_rdma]}" "${last[$ni/payload_bytes_copied]-0}"
  # Tiny messages, such as the router's answer to a ping, are copied so that they can share a SEND.
  # These count every other way to a copy.
  expect_none last "$ni"/copies_{forced,unregistered,too_many_fragments} \
    "$ni"/{source_bounces,sink_bytes_copied,source_registrations}
}

case_rdma_router() {
  ip address add 192.0.2.11/24 dev eth0
  ip address add 192.0.2.12/24 dev eth0
  start_rdma_router 1
  start_rdma_router 2
  start server --ni 192.0.2.1@o2ib --route tcp,192.0.2.11@o2ib --route tcp,192.0.2.12@o2ib \
    "${rdma_load[@]}"
  start client --ni 127.0.0.2@tcp --route o2ib,127.0.0.11@tcp --route o2ib,127.0.0.12@tcp \
    --to 192.0.2.1@o2ib "${rdma_load[@]}"
  await "the load uses both routers" flows_over hop/127.0.0.1{1,2}@tcp
  begin forwarding
  await "300 operations are done" has_done 300
  print_stall "no fault"
  expect_none total failed
  expect_forwarding_by_reference 1
  expect_forwarding_by_reference 2
  survive "a router is killed" hop/127.0.0.11@tcp "kill_node router1" "start_rdma_router 1"
}

serve_first_guest() {
  start server --ni 192.0.2.3@o2ib --ni 198.51.100.3@tcp "${rdma_load[@]}"
  : >"$ULNET_LAB_SHARE/serving"
  until [[ -e $ULNET_LAB_SHARE/done ]]; do sleep 0.5; done
  report server
}

case_rdma_mixed() {
  if ((ULNET_LAB_GUEST == 2)); then
    serve_first_guest
    return
  fi
  local rdma=192.0.2.1@o2ib tcp=198.51.100.1@tcp
  trap ': >"$ULNET_LAB_SHARE/done"; clean_up' EXIT
  nft -f - <<<'table netdev faults {}'
  until [[ -e $ULNET_LAB_SHARE/serving ]]; do sleep 0.2; done
  start client --ni $rdma --ni $tcp --to 192.0.2.3@o2ib "${rdma_load[@]}"
  await "the load uses both rails" flows_over from/$rdma from/$tcp
  begin sharing
  await "300 operations are done" has_done 300
  echo "bytes over RDMA ${total[from/$rdma]}, over TCP ${total[from/$tcp]}"
  print_stall "no fault"
  expect_none total failed
  survive "the RDMA link goes down" from/$rdma "unplug eth0" "plug eth0"
  survive "the RDMA rail drops packets" from/$rdma "silence eth0" end_silence
  survive "the TCP link goes down" from/$tcp "unplug eth1" "plug eth1"
}
