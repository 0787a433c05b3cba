# shellcheck shell=bash disable=SC2034,SC2154
# The rows of the comparison, and how each entrant is run. Each prints one number. The settings
# here are the best that were found for each.

export UCX_TLS=tcp UCX_NET_DEVICES=lo UCX_WARN_UNUSED_ENV_VARS=n FI_PROVIDER=tcp FI_TCP_IFACE=lo
port=13337
large_segments='UCX_TCP_TX_SEG_SIZE=1m UCX_TCP_RX_SEG_SIZE=1m UCX_RNDV_SCHEME=put_zcopy'

# enter KIND NAME COMMAND...; the kind is ulnet, peer or limit.
enter() {
  local IFS=$'\t'
  entrants+=("$*")
}

metric() { jq -e "select((.errors // 0) == 0) | $figure"; }

run_ulnet() {
  # shellcheck disable=SC2086 # A variant is a list of flags.
  timeout 60 "$build/bin/lnet-selftest" run --net tcp --seconds "$seconds" --warmup 0.1 \
    --cpus "$cpus" --json $1 | metric
}

# run_library PREFIX SETTINGS LIBRARY FLAGS
run_library() {
  # shellcheck disable=SC2086
  LD_LIBRARY_PATH=$1/lib timeout 60 env $2 "$build/tests/bin/tcp-peer-bench" "$3" \
    --seconds "$seconds" --cpus "$cpus" $4 | metric
}

# Starts a server, and returns once it listens.
start_server() {
  timeout 60 taskset -c "${cpus#*,}" "$@" >/dev/null 2>&1 &
  until [[ -n $(ss -Hltn "sport = $port") ]]; do
    kill -0 $! || return
    sleep 0.01
  done
}

client() { timeout 60 taskset -c "${cpus%,*}" "$@" && wait; }

# run_ucx_perftest PREFIX SETTINGS TEST BYTES PER_SECOND: it counts iterations, not time.
run_ucx_perftest() {
  local command settings count
  read -r -a settings <<<"$2"
  command=(env "${settings[@]}" "$1/bin/ucx_perftest" -p "$port")
  count=$(jq -n "$5 * $seconds | ceil")
  start_server "${command[@]}"
  client "${command[@]}" 127.0.0.1 -t "$3" -s "$4" -n "$count" -w $((count / 5)) -f -v 2>&1 |
    jq -Rn '[inputs | split(",") | select(length >= 8) | try map(ltrimstr(" ") | tonumber)] | last
      | {latency_us: {p50: (2 * .[1])}, bytes_per_s: (.[5] * 1048576), ops_per_s: .[7]}' | metric
}

# It gives only a mean.
run_fi_pingpong() {
  local command=(env "LD_LIBRARY_PATH=$1/lib" fi_pingpong -p tcp -e msg -S 8)
  command+=(-I "$(jq -n "6e4 * $seconds | ceil")")
  start_server "${command[@]}" -B "$port"
  client "${command[@]}" -P "$port" 127.0.0.1 | awk '$1 == 8 { print 2 * $7 }'
}

# run_iperf3 WRITE_SIZE
run_iperf3() {
  start_server iperf3 --server --one-off --bind 127.0.0.1 --port "$port"
  client iperf3 --client 127.0.0.1 --port "$port" --length "$1" --json \
    --bytes "$(jq -n "3e9 * $seconds | ceil")" |
    jq '{bytes_per_s: (.end.sum_received.bits_per_second / 8)}' | metric
}

ucx_name() { echo "UCX $("$1/bin/ucx_info" -v | grep -oiPm1 'version[=: ]+\K[0-9.]+')"; }

fabric_name() {
  echo "libfabric $(LD_LIBRARY_PATH=$1/lib "$build/tests/bin/tcp-peer-bench" --fabric-version)"
}

# enter_ulnet FLAGS
enter_ulnet() {
  local variant
  enter ulnet ulnet run_ulnet "$1"
  for variant in "${variants[@]}"; do enter ulnet "ulnet $variant" run_ulnet "$1 $variant"; done
}

# enter_libraries FLAGS [UCX_SETTINGS]
enter_libraries() {
  local prefix
  enter ulnet 'ulnet, in the harness of the peers' run_library /usr ' ' ulnet "$1"
  for prefix in "${prefixes[@]}"; do
    enter peer "$(ucx_name "$prefix"), tagged" run_library "$prefix" "${2:- }" ucx "$1"
    enter peer "$(fabric_name "$prefix"), MSG" run_library "$prefix" ' ' libfabric "$1"
  done
}

# enter_ucx_perftest TEST BYTES PER_SECOND [UCX_SETTINGS]
enter_ucx_perftest() {
  local prefix
  for prefix in "${prefixes[@]}"; do
    enter peer "$(ucx_name "$prefix"), ucx_perftest $1" run_ucx_perftest "$prefix" "${4:- }" "${@:1:3}"
  done
}

row_latency() {
  title='8-byte round trip, p50, us' figure=.latency_us.p50 better=less
  local prefix
  enter_ulnet '--test put --size 8'
  enter_libraries '--size 8'
  enter_ucx_perftest tag_lat 8 6e4
  for prefix in "${prefixes[@]}"; do
    enter peer "$(fabric_name "$prefix"), fi_pingpong (mean)" run_fi_pingpong "$prefix"
  done
  enter limit 'bare socket' run_library /usr ' ' socket '--size 8'
}

row_rate() {
  title='8-byte messages, thousands a second' figure='.ops_per_s / 1e3' better=more
  enter_ulnet '--test put-noack --size 8 --concurrency 1024'
  enter ulnet 'ulnet, an ACK for each' run_ulnet '--test put --size 8 --concurrency 256'
  enter_libraries '--size 8 --concurrency 256'
  enter_ucx_perftest tag_bw 8 1e5
}

row_rate_4k() {
  title='4 KiB messages, thousands a second' figure='.ops_per_s / 1e3' better=more
  enter_ulnet '--test put-noack --size 4096 --concurrency 128'
  enter_libraries '--size 4096 --concurrency 128'
  enter_ucx_perftest tag_bw 4096 1e5
}

bulk_row() {
  title="1 MiB ${1^^}, GB/s" figure='.bytes_per_s / 1e9' better=more
  enter_ulnet "--test $1 --size 1048576 --concurrency 2"
  enter_libraries '--size 1048576 --concurrency 4' "$large_segments"
  enter_ucx_perftest tag_bw 1048576 3e3 "$large_segments"
  enter limit 'iperf3, 128 KiB writes' run_iperf3 128K
  enter limit 'iperf3, 1 MiB writes' run_iperf3 1M
}
row_bulk_put() { bulk_row put; }
row_bulk_get() { bulk_row get; }

row_mixed() {
  title='Small round trip beside a stream of 1 MiB messages, p99, us'
  figure=.latency_us.p99 better=less
  enter_libraries '--size 1048576 --concurrency 4 --probes' "$large_segments"
}

row_cpu() {
  title='CPU of both sides for each 8-byte round trip at 10,000 a second, sleeping, us'
  figure='(.cpu_ns_per_op.client + .cpu_ns_per_op.server) / 1e3' better=less
  enter_ulnet '--test put --size 8 --rate 10000 --wait sleep'
  enter_libraries '--size 8 --rate 10000 --wait sleep'
  enter limit 'bare socket' run_library /usr ' ' socket '--size 8 --rate 10000 --wait sleep'
}
