# shellcheck shell=bash disable=SC2154,SC2034 # nodes.sh has the figures.
# The cases that run in network namespaces.

readonly near=192.0.2 far=198.51.100

# start_pair CLIENT0 CLIENT1 SERVER0 SERVER1 [OPTION]...: their NIDs.
start_pair() {
  start server --ni "$3" --ni "$4" "${@:5}"
  start client --ni "$1" --ni "$2" --to "$3" "${@:5}"
  await "the load uses every interface" flows_over "from/$1" "from/$2" "to/$3" "to/$4"
}

share_load() {
  local cable
  local -A bytes
  begin sharing
  for cable in {client,server}{0,1}; do bytes[$cable]=$(cable_bytes "$cable"); done
  # The shares follow each rail's delay, so scheduling tilts them for a moment. A fast host would
  # finish the operations before such tilts even out.
  sleep 4
  await "20,000 operations are done" has_done 20000
  for cable in "${!bytes[@]}"; do bytes[$cable]=$(($(cable_bytes "$cable") - bytes[$cable])); done
  expect_even "bytes on the client's cables" "${bytes[client0]}" "${bytes[client1]}"
  expect_even "bytes on the server's cables" "${bytes[server0]}" "${bytes[server1]}"
  print_stall "no fault"
  expect_none total failed resend_count
}

# The first rail has the NID that the client was given, and both primary NIDs.
exercise_rails() {
  start_pair "$@"
  share_load
  survive "the client's first link goes down" "from/$1" "unplug client0" "plug client0"
  survive "the server's second link goes down" "to/$4" "unplug server1" "plug server1"
  survive "the client's second cable drops packets" "from/$2" "silence client1" end_silence
  survive "the server's first cable drops packets" "to/$3" "silence server0" end_silence
}

make_two_nets() {
  make_switches
  make_host client 0:$near.1 1:$far.1
  make_host server 0:$near.2 1:$far.2
  nids=("$near.1@tcp" "$far.1@tcp1" "$near.2@tcp" "$far.2@tcp1")
}

case_two_nets() {
  make_two_nets
  exercise_rails "${nids[@]}"
}

case_one_net() {
  make_switches
  make_host client 0:$near.1 0:$near.2
  make_host server 0:$near.3 0:$near.4
  exercise_rails $near.{1,2,3,4}@tcp
}

case_slow_peer() {
  make_two_nets
  # These fit in the server's socket buffers; the large ones close its TCP window.
  start_pair "${nids[@]}" --sizes 64
  tolerate_pause "the server stops for 5 s, small messages"
  kill_nodes
  total=()
  start_pair "${nids[@]}" --sizes 1048576 --window 128
  tolerate_pause "the server stops for 5 s, full TCP window"
}

start_tcp_router() { start "router$1" --routing --ni "$near.1$1@tcp" --ni "$far.1$1@tcp1"; }

case_routers() {
  make_switches
  make_host client 0:$near.1
  make_host router1 0:$near.11 1:$far.11
  make_host router2 0:$near.12 1:$far.12
  make_host server 1:$far.2
  start_tcp_router 1
  start_tcp_router 2
  start server --ni $far.2@tcp1 --route tcp,$far.11@tcp1 --route tcp,$far.12@tcp1
  start client --ni $near.1@tcp --route tcp1,$near.11@tcp --route tcp1,$near.12@tcp --to $far.2@tcp1
  survive "a router is killed" "hop/$near.11@tcp" "kill_node router1" "start_tcp_router 1"
  survive "a router's host falls silent" "hop/$near.12@tcp" "silence router20 router21" end_silence
  survive "a router's near link goes down" "hop/$near.11@tcp" "unplug router10" "plug router10"
  survive "a router's far link goes down" "hop/$near.12@tcp" "unplug router21" "plug router21"
  survive_flap "its far link is down for a moment" "hop/$near.12@tcp" router21 0
  survive_flap "its far link is down for about 1 s" "hop/$near.12@tcp" router21 0.8
}
