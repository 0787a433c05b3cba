# shellcheck shell=bash
# Brings up kernel and ulnet nodes in a guest, and drives the kernel's selftest.

# start_kernel NET:INTERFACE...
start_kernel() {
  local pair
  modprobe sunrpc
  insmod "$ULNET_LUSTRE/libcfs.ko"
  # By default, a route takes two minutes to come up.
  insmod "$ULNET_LUSTRE/lnet.ko" alive_router_check_interval=5 router_ping_timeout=10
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

received_bytes() { lnetctl stats show | awk '$1 == "recv_length:" { print $2 }'; }

# kernel_bulk CLIENT_NID SERVER_NID: runs that batch, with this kernel as console and one end.
kernel_bulk() {
  local before
  before=$(received_bytes)
  kernel_session "$1" "$2" && lst run bulk &&
    within 200 prints "is stopped" lst query bulk &&
    prints "Total 0 error nodes" lst show_error clients &&
    lst end_session && (($(received_bytes) - before >= 8 * 1024 * 1024))
}

# start_lnetd NET:INTERFACE...
start_lnetd() {
  local pair
  {
    echo "net:"
    for pair; do
      printf '  - net type: %s\n    local NI(s):\n      - interfaces:\n          0: %s\n' \
        "${pair%:*}" "${pair#*:}"
    done
  } >lnet.yaml
  export ULNET_ADMIN=$PWD/admin
  lnetd --config lnet.yaml --admin "$ULNET_ADMIN" --selftest &>>lnetd.log &
  lnetd_pid=$!
  check "lnetd starts on $*" within 30 test -S "$ULNET_ADMIN"
}

stop_lnetd() {
  kill "$lnetd_pid"
  check "lnetd stops cleanly" wait "$lnetd_pid"
  unset ULNET_ADMIN
}

# figure KEY: a number from the JSON that the last check printed.
figure() { grep -o "\"$1\": *[0-9]*" output | grep -m 1 -o '[0-9]*$'; }

# ulnet_selftest NID TEST SIZE [OPTION]...: checked operations against that server, without error.
ulnet_selftest() {
  check "ulnet runs checked ${*:2} against $1" \
    lnet-selftest run --to "$1" --test "$2" --size "$3" "${@:4}" --seconds 1 --check --json
  (($(figure ops) > 0 && $(figure errors) == 0)) || { echo "not ok: $(<output)" && exit 1; }
}
