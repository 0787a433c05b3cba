# shellcheck shell=bash disable=SC2154,SC2034 # The sourcing script has the options and $scratch.
# Describes, starts and stops the nodes of a cluster.

# No check depends on how fast the machine is; this only ends a run that hangs.
readonly patience_seconds=120
slowness=1 conduct=honest timers=short
nodes=()
declare -A index_of=() workers_of=() nids_of=() routes_of=() pid_of=()

note() { echo "$EPOCHREALTIME $*" >>"$scratch/script.log"; }
board() { "$program" "$scratch/board" "$@"; }
control() { ULNET_ADMIN=$scratch/$1.socket timeout $patience_seconds "$ulnetctl" "${@:2}"; }

fail() {
  local name
  echo "FAILED with seed $seed: $*"
  for name in "${!pid_of[@]}"; do
    kill -CONT "${pid_of[$name]}" || continue
    control "$name" export >"$scratch/$name.state.log" || true
  done
  grep -H VIOLATION "$scratch"/*.log || true
  tail -n 12 "$scratch"/{script,*.node}.log
  exit 1
}

# define NAME WORKERS 'NID...' 'NET,GATEWAY...' [TUNABLE]...: a name that begins with "router" makes
# a router. With short `timers`, the settings cut the waits that would otherwise take most of a run.
define() {
  local name=$1 nid route tunable net=''
  index_of[$name]=${#nodes[@]} workers_of[$name]=$2 nids_of[$name]=$3 routes_of[$name]=$4
  nodes+=("$name")
  {
    echo "net:"
    for nid in $3; do
      [[ ${nid#*@} == "$net" ]] || printf '  - net type: %s\n    local NI(s):\n' "${nid#*@}"
      net=${nid#*@}
      printf '      - nid: %s\n' "$nid"
      [[ $timers == short ]] || continue
      echo "        lnd tunables:"
      if [[ $net == tcp* ]]; then
        echo "          sock_timeout: $((8 * slowness))"
      else
        echo "          timeout: $((8 * slowness))"
      fi
      for tunable in "${@:5}"; do echo "          ${tunable/=/: }"; done
    done
    for route in $4; do printf 'route:\n  - net: %s\n    gateway: %s\n' "${route%,*}" "${route#*,}"; done
    [[ $name != router* ]] || printf 'routing:\n  enable: 1\n'
    if [[ $timers == short ]]; then
      printf 'global:\n'
      printf '  %s: %d\n' transaction_timeout $((4 * slowness)) max_recovery_ping_interval 2 \
        alive_router_check_interval $((2 * slowness)) router_ping_timeout $((4 * slowness)) \
        retry_count 2 health_sensitivity 100 discovery 1
    fi
  } >"$scratch/$name.yaml"
  local -a nids=(router)
  [[ $name == router* ]] || read -ra nids <<<"$3"
  board enrol "$name" "${nids[@]}"
}

start() {
  local name=$1
  local -a enter=()
  [[ ! -e $scratch/$name.net ]] || enter=(nsenter --net="$scratch/$name.net")
  board expect "${index_of[$name]}"
  "${enter[@]}" "$program" "$scratch/board" run "${index_of[$name]}" "$scratch/$name".{yaml,socket} \
    "$seed" "${workers_of[$name]}" "$slowness" "$conduct" 2>>"$scratch/$name.node.log" &
  pid_of[$name]=$!
}

start_nodes() {
  local name
  for name in "${nodes[@]}"; do start "$name"; done
}

# end NAME SIGNAL STATUS: the process must end with that status.
end() {
  local status=0 pid=${pid_of[$1]} deadline=$((SECONDS + patience_seconds))
  kill "-$2" "$pid" 2>/dev/null || true
  while kill -0 "$pid" 2>/dev/null; do
    ((SECONDS < deadline)) || fail "$1 does not end on SIG$2"
    sleep 0.05
  done 2>/dev/null
  wait "$pid" 2>/dev/null || status=$?
  unset "pid_of[$1]"
  ((status == $3)) || fail "$1 ended with status $status on SIG$2"
}

stop_nodes() {
  local name
  for name in "${nodes[@]}"; do end "$name" TERM 0; done
}

kill_nodes() {
  ((${#pid_of[@]} == 0)) || { kill -KILL "${pid_of[@]}" || true; }
  wait
} 2>/dev/null

await_calm() {
  board await $patience_seconds "$1" || fail "traffic has not resumed"
  note "calm"
}
