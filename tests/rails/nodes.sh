# shellcheck shell=bash disable=SC2154,SC2034 # The sourcing script has $program and $scratch.
# Starts rails-node processes, reads their figures, and waits for the load to be in some state.

# No check depends on how fast the machine is; this only ends a run that hangs.
readonly patience_seconds=60
declare -A pid_of=() input_of=() output_of=()
# The latest report, and the client's reports since begin() summed up.
declare -A last=() total=()

note() { echo "$EPOCHREALTIME $*" >>"$scratch/script.log"; }

fail() {
  echo "FAILED: $*" >&2
  tail -n 20 "$scratch"/*.log >&2
  exit 1
}

# start NAME OPTION...: in the namespace of that name, if there is one.
start() {
  local name=$1 input output
  local -a enter=()
  shift
  [[ -e $scratch/$name.net ]] && enter=(nsenter --net="$scratch/$name.net")
  rm -f "$scratch/$name".{in,out}
  mkfifo "$scratch/$name".{in,out}
  "${enter[@]}" "$program" "$@" "${node_options[@]}" \
    <"$scratch/$name.in" >"$scratch/$name.out" 2>>"$scratch/$name.log" &
  pid_of[$name]=$!
  exec {input}>"$scratch/$name.in" {output}<"$scratch/$name.out"
  input_of[$name]=$input output_of[$name]=$output
  report "$name"
}

kill_node() {
  kill -KILL "${pid_of[$1]}"
  wait "${pid_of[$1]}" || true
  unset "pid_of[$1]"
} 2>/dev/null

kill_nodes() {
  local name
  for name in "${!pid_of[@]}"; do kill_node "$name" || true; done
}

# Fills `last` with what the node did since its previous report.
report() {
  local word name value
  local -a words
  trap '' PIPE
  { echo >&"${input_of[$1]}" && read -ra words -t $patience_seconds -u "${output_of[$1]}"; } ||
    fail "the node '$1' does not answer"
  note "$1: ${words[*]##[0-9]*}" # Without the drivers' counters.
  last=()
  for word in "${words[@]}"; do
    name=${word%=*} value=${word#*=}
    last[$name]=$value
    [[ $1 == client ]] || continue
    if [[ $name == *_ms ]]; then
      ((value < ${total[$name]-0})) || total[$name]=$value
    else
      total[$name]=$((${total[$name]-0} + value))
    fi
  done
}

begin() {
  report client
  total=()
  note "begin $*"
}

# await WHAT COMMAND...: until the command holds for a report of the client.
await() {
  local what=$1 deadline=$((SECONDS + patience_seconds)) start=$SECONDS
  shift
  while true; do
    # On a slow machine it takes longer for a whole window to end between two reports.
    sleep "$(((SECONDS - start) / 4)).1"
    report client
    "$@" && return
    ((SECONDS < deadline)) || fail "after $patience_seconds s, still waiting until $what"
  done
}

# Conditions. KEY is a name in a report.
has_done() { ((${total[ok]-0} >= $1)); }
flows() { ((last[ok] > 0 && last[behind] == 0)); }
flows_over() {
  local key
  for key; do [[ ${total[$key]-} ]] || return; done
  flows
}
links_gone_down() { grep -c 'the link is down' "$scratch/$1.log" || true; }
has_seen_link_go_down() { (($(links_gone_down "$1") > $2)); }
flows_without() { flows && [[ -z ${last[$1]-} ]]; }

# expect_none ARRAY PATTERN...: no counter of such a name has grown.
expect_none() {
  local -n counters=$1
  local pattern name
  for pattern in "${@:2}"; do
    for name in "${!counters[@]}"; do
      # shellcheck disable=SC2053 # It is a pattern.
      [[ $name != $pattern || ${counters[$name]} == 0 ]] || fail "$name is ${counters[$name]}"
    done
  done
}

print_stall() {
  printf '%-44s stall %5d ms, slowest operation %5d ms, %d resent, %d failed\n' "$1:" \
    "${total[longest_gap_ms]}" "${total[slowest_ms]}" "${total[resend_count]-0}" "${total[failed]}"
}

# expect_even WHAT A B: the two differ by at most 10% of the larger.
expect_even() {
  local tenths=$((1000 * $2 / ($2 + $3)))
  printf '%-44s %d.%d%% on the first\n' "$1:" $((tenths / 10)) $((tenths % 10))
  ((10 * $2 >= 9 * $3 && 10 * $3 >= 9 * $2)) || fail "$1: $2 against $3"
}

# survive WHAT KEY CUT HEAL: the load leaves the path that KEY counts when the command CUT runs,
# loses nothing, and returns after HEAL.
survive() {
  local what=$1 key=$2 healed
  begin "$what"
  await "the load uses $key" flows_over "$key"
  begin "$what: cut"
  $3
  report client
  await "the load flows without $key" flows_without "$key"
  print_stall "$what"
  expect_none total failed
  begin "$what: heal"
  $4
  healed=${EPOCHREALTIME/./}
  await "the load returns to $key" flows_over "$key"
  printf '%-44s used again after %d ms\n' '' $(((${EPOCHREALTIME/./} - healed) / 1000))
  expect_none total failed
}

# survive_flap WHAT KEY CABLE SECONDS: no operation is left behind by a link that comes back, so long
# after its node has noticed, and before the far end has given up its connections.
survive_flap() {
  local node=${3%?} seen
  begin "$1"
  await "the load uses $2" flows_over "$2"
  seen=$(links_gone_down "$node")
  unplug "$3"
  await "$node sees its link go down" has_seen_link_go_down "$node" "$seen"
  sleep "$4"
  plug "$3"
  sleep 3 # The far end may still give up.
  report client
  unset "total[$2]"
  await "the load returns to $2" flows_over "$2"
  print_stall "$1"
  expect_none total failed
}

# A server that stands still for longer than a dead rail takes to show keeps its connections.
tolerate_pause() {
  local -a faults=(failed resend_count '*_timeout_count' '*_dropped_count' '*/stalls' '*/links_lost'
    '*/connections_closed')
  begin "$1"
  await "the load flows" flows
  report server
  begin "$1: stop"
  kill -STOP "${pid_of[server]}"
  sleep 4
  report client
  sleep 1
  report client
  kill -CONT "${pid_of[server]}"
  ((last[ok] == 0 && last[behind] > 0)) || fail "the window was not held up"
  await "the load flows again" flows
  print_stall "$1"
  expect_none total "${faults[@]}"
  report server
  expect_none last "${faults[@]}"
}
