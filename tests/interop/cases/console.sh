# shellcheck shell=bash
# lnet-selftest as the console of a kernel node and lnetd, each as client and as server, on both nets.
# Lab: --guests 2

guest1() {
  start_kernel tcp:eth0 o2ib:eth0
  start_kernel_selftest
  announce kernel
}

# session NET: lst's commands. A node's group is both the clients of one test and the servers of another.
session() {
  local ends direction size
  export LST_SESSION=$$ ULNET_CONSOLE_FLAGS="--if 192.0.2.4 --wait sleep"
  lnet-selftest new_session --force console && lnet-selftest add_group kernel "192.0.2.1@$1" &&
    lnet-selftest add_group ulnet "192.0.2.3@$1" || return
  for ends in kernel:ulnet ulnet:kernel; do
    local -a add=(lnet-selftest add_test --loop 2 --concurrency 2 --from "${ends%:*}" --to "${ends#*:}")
    "${add[@]}" ping || return
    for direction in read write; do
      for size in 1024 1M; do "${add[@]}" brw "$direction" check=full "size=$size" || return; done
    done
  done
}

batch_is_clean() {
  local before
  before=$(statistic ulnetctl recv_length)
  lnet-selftest run && within 200 prints "is stopped" lnet-selftest query &&
    prints $'Total 0 error nodes in kernel\nTotal 0 error nodes in ulnet' lnet-selftest show_error kernel ulnet &&
    prints "[LNet Bandwidth of kernel]" lnet-selftest stat --count 1 --delay 1 --timeout 60 kernel &&
    (($(statistic ulnetctl recv_length) - before >= 8 * 1024 * 1024))
}

is_refused() { ! "${@:2}" 2>refusal && grep "$1" refusal; }

one_shot() {
  lnet-selftest run --if 192.0.2.4 --from "$1" --to "$2" --test brw-write --size 64k --check \
    --seconds 1 --timeout 60 --wait sleep --json | tee /dev/stderr |
    jq -e '.errors == 0 and .ops > 0 and ([.nodes[] | .kernel == (.cpu == null)] | all)'
}

guest2() {
  local net
  await kernel
  for net in tcp o2ib; do
    # One net at a time: a kernel client hears only a server that is named by its primary NID.
    start_lnetd $net:eth0
    check "our console sets up a session on $net" session $net
    check "it refuses an offset for the kernel's client" \
      is_refused "can crash" lnet-selftest add_test --from kernel --to ulnet brw off=8
    check "its batch moves checked data both ways with 0 errors" batch_is_clean
    check "it ends the session" prints "session is ended" lnet-selftest end_session
    check "run drives a kernel client" one_shot "192.0.2.1@$net" "192.0.2.3@$net"
    check "run drives lnetd against a kernel server" one_shot "192.0.2.3@$net" "192.0.2.1@$net"
    stop_lnetd
  done
  check "run refuses a size that would crash the kernel" \
    is_refused "can crash" lnet-selftest run --if 192.0.2.4 --to 192.0.2.1@tcp --test brw-read --size 1001 --timeout 60
}
