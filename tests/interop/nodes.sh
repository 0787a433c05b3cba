# shellcheck shell=bash
# Brings up kernel and ulnet nodes in a guest, and drives the kernel's selftest.

# By default, a route takes two minutes to come up. All nodes need the same: a router takes a net for
# down when nobody there has pinged it for the sum of these.
readonly router_checks=(alive_router_check_interval=5 router_ping_timeout=10)
# A case may set further parameters of the module lnet, and options of lnetd.
lnet_options=() lnetd_options=()

# start_kernel NET:INTERFACE...
start_kernel() {
  local pair
  modprobe sunrpc
  insmod "$ULNET_LUSTRE/libcfs.ko"
  # By default, a router pins over 1 GiB.
  insmod "$ULNET_LUSTRE/lnet.ko" "${router_checks[@]}" "${lnet_options[@]}" \
    small_router_buffers=4096 large_router_buffers=256
  # Low enough that bulk demands zero-copy ACKs.
  insmod "$ULNET_LUSTRE/ksocklnd.ko" zc_min_payload=16384
  insmod "$ULNET_LUSTRE/ko2iblnd.ko"
  lnetctl lnet configure
  for pair; do lnetctl net add --net "${pair%:*}" --if "${pair#*:}" --skip-mr-route-setup; done
}

start_kernel_selftest() { insmod "$ULNET_LUSTRE/lnet_selftest.ko"; }

# kernel_session CLIENT_NID SERVER_NID: adds a batch of checked tests to a new lst session.
kernel_session() {
  local direction size
  export LST_SESSION=$$
  lst new_session --force --timeout 600 interop &&
    lst add_group clients "$1" && lst add_group servers "$2" && lst add_batch bulk || return
  local -a add=(lst add_test --batch bulk --loop 4 --concurrency 2 --from clients --to servers)
  "${add[@]}" ping || return
  for direction in read write; do
    for size in 1024 64k 1M; do "${add[@]}" brw "$direction" check=full "size=$size" || return; done
  done
}

# statistic lnetctl|ulnetctl KEY
statistic() { "$1" stats show | awk -v key="$2:" '$1 == key { print $2 }'; }

kernel_bytes() { echo $(($(statistic lnetctl recv_length) + $(statistic lnetctl route_length))); }

# kernel_bulk CLIENT_NID SERVER_NID: runs that batch. This kernel is the console, and either one end
# or the router between them, so its own counters show that the data moved.
kernel_bulk() {
  local before
  before=$(kernel_bytes)
  kernel_session "$1" "$2" && lst run bulk &&
    within 200 prints "is stopped" lst query bulk &&
    prints "Total 0 error nodes" lst show_error clients &&
    lst end_session && (($(kernel_bytes) - before >= 8 * 1024 * 1024))
}

# start_lnetd NET:INTERFACE...
start_lnetd() {
  local pair
  {
    (($# == 0)) || echo "net:"
    for pair; do
      printf '  - net type: %s\n    local NI(s):\n      - interfaces:\n          0: %s\n' \
        "${pair%:*}" "${pair#*:}"
    done
  } >lnet.yaml
  echo "options lnet ${router_checks[*]}" >lnet.options
  export ULNET_ADMIN=$PWD/admin
  lnetd --config lnet.yaml --config lnet.options --admin "$ULNET_ADMIN" --selftest \
    "${lnetd_options[@]}" &>>lnetd.log &
  lnetd_pid=$!
  check "lnetd starts${1:+ on $*}" within 120 test -S "$ULNET_ADMIN"
}

stop_lnetd() {
  kill "$lnetd_pid"
  check "lnetd stops cleanly" wait "$lnetd_pid"
  unset ULNET_ADMIN
}

# ulnet_selftest NID CONDITION OPTION...: runs checked operations against that server. There must be
# no error, and the jq CONDITION must hold, in which $counters are those of the client's driver.
ulnet_selftest() {
  check "ulnet runs a checked selftest against $1: ${*:3}" selftest_satisfies "$@"
}

selftest_satisfies() {
  lnet-selftest run --to "$1" "${@:3}" --seconds 2 --timeout 60 --wait sleep --check --json |
    jq -e "(.nodes[] | select(.role == \"client\").counters) as \$counters
      | if .ops > 0 and .errors == 0 and ($2) then true
        else {ops, errors, problems, \$counters} | error end"
}

# ulnet_bulk NID [OPTION]...: small and large transfers, in both directions.
ulnet_bulk() {
  local test size
  for test in brw-read brw-write; do
    for size in 1024 1m; do ulnet_selftest "$1" true --test "$test" --size "$size" "${@:2}"; done
  done
}

# add_route lnetctl|ulnetctl NET GATEWAY
add_route() {
  "$1" route add --net "$2" --gateway "$3"
  check "$1 sees the route to $2 through $3 up" within 90 prints "state: up" "$1" route show -v
}

# has_forwarded lnetctl|ulnetctl BYTES
has_forwarded() { (($(statistic "$1" route_length) >= $2)); }
