# shellcheck shell=bash
# For the scripts beside it, whose argument is the folder of the programs. A script runs in a
# scratch folder, where each node NAME has NAME.sock and NAME.log.
set -uo pipefail

here=$(dirname "$(realpath "$0")")
script=$here/$(basename "$0")
programs=$(realpath "${1:?usage: $0 FOLDER_OF_PROGRAMS}")
PATH=$programs:$PATH:/usr/sbin:/sbin
more_arguments=("${@:2}")
failures=0
declare -A node_pid host_pid

skip() {
  echo "skipped: $*"
  exit 77
}

# Starts the script again in a network namespace of its own.
isolate() {
  if [[ -z ${ULNET_TEST_ISOLATED-} ]]; then
    unshare -rn true || skip "no network namespace can be made here"
    ULNET_TEST_ISOLATED=1 exec unshare -rn "$script" "$programs" "${more_arguments[@]}"
  fi
  ip link set lo up
}

begin() {
  scratch=$(mktemp -d)
  cd "$scratch" || exit
  export ULNET_ADMIN=$scratch/node.sock
  trap 'kill -KILL "${node_pid[@]}" "${host_pid[@]}" 2>/dev/null; wait 2>/dev/null; rm -rf "$scratch"' EXIT
}

finish() {
  for name in "${!node_pid[@]}"; do stop_node "$name"; done
  ((failures == 0)) || tail -n 15 ./*.log
  echo "$failures failed"
  exit $((failures > 0))
}

failed() {
  echo "FAILED at line ${BASH_LINENO[-2]}: $*"
  failures=$((failures + 1))
}

# exits STATUS PATTERN COMMAND...: the output and errors together match the extended regex.
exits() {
  local status=$1 pattern=$2 output actual
  shift 2
  output=$("$@" 2>&1)
  actual=$?
  [[ $actual == "$status" && $output =~ $pattern ]] ||
    failed "$* gave $actual and '$output', not $status and /$pattern/"
}

silent() { exits 0 '^$' "$@"; }

# same EXPECTED ACTUAL
same() {
  [[ $1 == "$2" ]] || failed "$(diff <(echo "$1") <(echo "$2"))"
}

eventually() {
  local deadline=$((SECONDS + 60))
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || { failed "never true: $*" && return 1; }
    sleep 0.05
  done
}

# comes_to STATUS PATTERN COMMAND...: `exits`, for a command whose first try may go another way.
comes_to() { [[ -z $(exits "$@") ]] || exits "$@"; }

# query FILTER COMMAND...: jq on the JSON of a ulnetctl command.
query() { ulnetctl --json "${@:2}" | jq -r "$1"; }

# holds FILTER COMMAND...
holds() { [[ $(query "$@") == true ]]; }

# at NODE COMMAND...
at() { ulnetctl --admin "$1.sock" "${@:2}"; }

# Another network namespace.
add_host() {
  unshare -n sleep 900 &
  host_pid[$1]=$!
  until [[ $(readlink "/proc/$!/ns/net") != "$(readlink /proc/$$/ns/net)" ]]; do sleep 0.01; done
  on "$1" ip link set lo up
}

# on HOST COMMAND...; a name that add_host was not given means the script's own namespace.
on() { nsenter -n -t "${host_pid[$1]-$$}" "${@:2}"; }

has_carrier() { on "$1" ip link show "$2" | grep -q 'state UP'; }

# cable HOST DEVICE ADDRESS OTHER_HOST OTHER_DEVICE [OTHER_ADDRESS]
cable() {
  ip link add "$2" netns "${host_pid[$1]-$$}" type veth peer name "$5" netns "${host_pid[$4]-$$}"
  on "$1" ip address add "$3/24" dev "$2"
  [[ -z ${6-} ]] || on "$4" ip address add "$6/24" dev "$5"
  on "$1" ip link set "$2" up
  on "$4" ip link set "$5" up
  eventually has_carrier "$1" "$2"
  eventually has_carrier "$4" "$5"
}

# launch_node NAME OPTION...: on the host of that name.
launch_node() {
  nsenter -n -t "${host_pid[$1]-$$}" lnetd --admin "$1.sock" "${@:2}" &>"$1.log" &
  node_pid[$1]=$!
}

start_node() {
  launch_node "$@"
  eventually test -S "$1.sock"
}

# start_with NAME MODULE_OPTIONS OPTION...
start_with() {
  echo "options lnet $2" >"$1.conf"
  start_node "$1" --config "$1.conf" "${@:3}"
}

stop_node() {
  kill "${node_pid[$1]}"
  wait "${node_pid[$1]}" || failed "node $1 ended with status $?: $(tail -n 40 "$1.log")"
  unset "node_pid[$1]"
}
