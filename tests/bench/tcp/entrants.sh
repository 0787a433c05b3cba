# shellcheck shell=bash disable=SC2034,SC2154
# How each entrant is run. Each prints one number: the jq filter $figure, applied to its results.

export UCX_TLS=tcp UCX_WARN_UNUSED_ENV_VARS=n FI_PROVIDER=tcp
port=13337

metric() { jq -e "select((.errors // 0) == 0) | $figure"; }

harness() {
  timeout 60 "$build/tests/bin/tcp-peer-bench" --seconds "$seconds" --cpus "$cpus" \
    --server-namespace "$server_namespace" "$@"
}

# shellcheck disable=SC2086 # The flags are words.
run_ulnet() { harness ulnet --addresses "$ulnet_addresses" $1 | metric; }

# run_library PREFIX SETTINGS LIBRARY FLAGS
run_library() (
  # shellcheck disable=SC2086,SC2163 # Both are words.
  export LD_LIBRARY_PATH=$1/lib $2 &&
    harness "$3" --addresses "$client_address,$server_address" $4 | metric
)

# run_core COMMAND NUMBERS
run_core() {
  # shellcheck disable=SC2086
  timeout 60 taskset -c "${cpus%,*}" "$build/tests/bin/scale_bench" "$1" "$seconds" $2 | jq -e "$figure"
}

at_server() { nsenter --net="$server_namespace" "$@"; }

# Starts a server, and returns once it listens.
start_server() {
  at_server timeout 60 taskset -c "${cpus#*,}" "$@" >/dev/null 2>&1 &
  until [[ -n $(at_server ss -Hltn "sport = $port") ]]; do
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
  client "${command[@]}" "$server_address" -t "$3" -s "$4" -n "$count" -w $((count / 5)) -f -v 2>&1 |
    jq -Rn '[inputs | split(",") | select(length >= 8) | try map(ltrimstr(" ") | tonumber)] | last
      | {latency_us: {p50: (2 * .[1])}, bytes_per_s: (.[5] * 1048576), ops_per_s: .[7]}' | metric
}

# run_iperf3 WRITE_SIZE
run_iperf3() {
  start_server iperf3 --server --one-off --bind "$server_address" --port "$port"
  client iperf3 --client "$server_address" --port "$port" --length "$1" --json \
    --bytes "$(jq -n "4e9 * $seconds | ceil")" |
    jq '{bytes_per_s: (.end.sum_received.bits_per_second / 8)}' | metric
}

ucx_name() { echo "UCX $("$1/bin/ucx_info" -v | grep -oiPm1 'version[=: ]+\K[0-9]+\.[0-9]+')"; }

fabric_name() {
  echo "libfabric $(LD_LIBRARY_PATH=$1/lib "$build/tests/bin/tcp-peer-bench" --fabric-version)"
}

# enter KIND NAME COMMAND...: a goal compares the best of one kind with the best of another.
enter() {
  local IFS=$'\t'
  entrants+=("$*")
}

# enter_ulnet KIND NAME FLAGS
enter_ulnet() {
  local variant
  enter "$1" "$2" run_ulnet "$3"
  for variant in "${variants[@]}"; do enter variant "$2 $variant" run_ulnet "$3 $variant"; done
}

# enter_ucx FLAGS [SETTINGS NAME_SUFFIX]
enter_ucx() {
  local prefix
  for prefix in "${prefixes[@]}"; do
    enter peer "$(ucx_name "$prefix")${3-}" run_library "$prefix" "${2:- }" ucx "$1"
  done
}

enter_libfabric() {
  local prefix
  for prefix in "${prefixes[@]}"; do
    enter peer "$(fabric_name "$prefix")" run_library "$prefix" ' ' libfabric "$1"
  done
}

# enter_ucx_perftest TEST BYTES PER_SECOND SETTINGS [PREFIX]...
enter_ucx_perftest() {
  local prefix
  for prefix in "${@:5}"; do
    enter peer "$(ucx_name "$prefix"), $1" run_ucx_perftest "$prefix" "$4" "${@:1:3}"
  done
}

# enter_socket NAME FLAGS
enter_socket() { enter limit "$1" run_library /usr ' ' socket "$2"; }
