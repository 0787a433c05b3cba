#!/bin/bash
# lnet-selftest run and compare, over TCP on loopback.
# shellcheck source=tests/selftest/common.sh
source "$(dirname "$0")/common.sh"

engines=(epoll)
if "$selftest" run --engine uring --seconds 0.01 --timeout 60 >/dev/null 2>"$work/err"; then
  engines+=(uring)
else
  complains io_uring
  echo "io_uring is forbidden here, so only epoll is tested"
fi

for engine in "${engines[@]}"; do
  measures ".settings.engine == \"$engine\" and .format_version == 1 and .sends == null
            and .latency_us.p99 >= .latency_us.p50 and .latency_us.p50 > 0
            and .cpu_ns_per_op.client > 0 and .cpu_ns_per_op.server > 0
            and .bytes_per_s == .ops_per_s * 8 and .payload_bytes_copied >= 0" --engine "$engine"
  for test in put get brw-read brw-write; do
    measures '.settings.size == 1048576' --engine "$engine" --test $test --size 1m --fragments 256 --concurrency 3 --check
  done
  measures '.bytes_per_s == 0' --engine "$engine" --test ping --concurrency 600
  measures '.latency_us == null' --engine "$engine" --test put-noack --concurrency 64
done
measures '.bytes_per_s == 0' --size 0 --check --wait busy
measures true --test get --size 3 --fragments 7 --memory unregistered --check --wait sleep
measures '.settings.workers == 3' --test brw-write --size 4001 --memory registered --check --workers 3
measures '.ops <= 20' --rate 200

exits 0 run --seconds 0.1 --timeout 60
prints '^ran on +TCP within one host'
prints '^server +[0-9]'

exits 0 compare --json --seconds 1 --rounds 4 --timeout 60 --size 8,1k --variant plain: --variant slow:work_ns=2000000
holds '[.contests[] | .workload.rate > 0 and .variants[1].client_cpu_ns_per_op.change.percent > 0] == [true, true]'
exits 0 compare --seconds 0.2 --rounds 2 --timeout 60 --technique batching
prints '^batching .*\[.*\]'

refuses 'size must be from 0 to 1048576' run --size 1048577
refuses 'size must be from 1 ' run --test brw-read --size 0
refuses 'fragments must be from 1 to 256' run --fragments 257
refuses 'concurrency must be' run --concurrency 0
refuses 'rate must be' run --rate nan
refuses '--seconds' run --seconds -1
refuses '--size' run --size -8
refuses '--test' run --test pong
refuses 'cannot be checked' run --test put-noack --check
refuses 'needs --net o2ib' run --net tcp --send-path chain
refuses 'no driver for gni' run --net gni
refuses 'colour' run --option colour=red
refuses 'CLIENT,SERVER' run --cpus 0
refuses 'CPU 1023' run --cpus 1023,0
refuses '300' run --to 127.0.0.300@tcp
refuses 'not a variant' compare --variant fast
refuses 'no technique' compare --technique magic
refuses 'subcommand'
refuses "no command 'survy'; did you mean 'survey'" survy
refuses "did you mean 'new_session'" new_sesion
refuses "did you mean 'peer_credits'" run --option peer_credit=8

echo "A server of its own ends with the program."
has_child() { server=$(cat "/proc/$1/task/$1/children") && server=${server% } && [[ $server ]]; }
start_long_run() {
  background long run --json --seconds 600 --warmup 0 --timeout 60
  eventually has_child "$pid"
  await_load_on "$server"
}
start_long_run
kill -INT "$pid"
ends 0 long "$pid"
holds '.interrupted and .ops > 0 and .errors == 0'
is_gone "$server" || fail "the server is still there"

start_long_run
kill -KILL "$pid"
eventually is_gone "$server"

echo "A server that dies, freezes or is absent is named."
start_long_run
kill -KILL "$server"
ends 1 long "$pid"
complains 'killed by signal 9'

serve "$subnet.1@tcp" --port "$port"
server=$pid
measures '.cpu_ns_per_op.server > 0' --to "$subnet.1@tcp" --port "$port" --test get --size 64k --check
background long run --to "$subnet.1@tcp" --port "$port" --test ping --seconds 600 --timeout 3
await_load_on "$server"
kill -STOP "$server"
ends 1 long "$pid"
complains "$subnet.1@tcp.*no answer for 3 s"

exits 1 run --to "$subnet.2@tcp" --port "$port"
complains "$subnet.2@tcp failed"
complains '^[0-9.]+@tcp: lost '
