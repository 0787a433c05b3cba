# shellcheck shell=bash disable=SC2154 # nodes.sh and the cluster have the lists.
# The faults, and the rounds in which they come. Each fault_* function breaks something of one
# node, and leaves the commands that mend it in `cures`.

cures=()
declare -A fault_counts=()

# Sets `picked`. A subshell would not advance the seeded generator.
pick() { picked=${*:RANDOM % $# + 1:1}; }
pause_up_to() {
  local ms=$((RANDOM % $1 * slowness))
  printf -v ms '%d.%03d' $((ms / 1000)) $((ms % 1000))
  sleep "$ms"
}

change() {
  note "  ulnetctl $*"
  control "$@" >>"$scratch/ulnetctl.log" 2>&1 || fail "ulnetctl on $*: $(tail -n 8 "$scratch/ulnetctl.log")"
}
restore() { change "$1" import "$scratch/$1.yaml"; }

pick_nid() {
  local -a nids
  read -ra nids <<<"${nids_of[$1]}"
  pick "${nids[@]}"
}

# Every node of the TCP cluster has two cables.
pick_cable() { pick "${1}0" "${1}1" && note "  $picked"; }

fault_kill() { end "$1" KILL 137 && cures+=("start $1"); }
fault_stop() { end "$1" TERM 0 && cures+=("start $1"); }
fault_freeze() { kill -STOP "${pid_of[$1]}" && cures+=("kill -CONT ${pid_of[$1]}"); }

# Its peers have transfers half done when it dies.
fault_freeze_and_kill() {
  kill -STOP "${pid_of[$1]}"
  pause_up_to 300
  fault_kill "$1"
}

fault_reset() {
  local -a enter=()
  [[ ! -e $scratch/$1.net ]] || enter=(inside "$1")
  pick_nid "$1"
  "${enter[@]}" ss --kill --tcp state established src "${picked%@*}" >/dev/null
}

fault_link_down() { pick_cable "$1" && unplug "$picked" && cures+=("plug $picked"); }
fault_silence() { pick_cable "$1" && silence "$picked" && cures+=(end_silence); }

fault_loss() {
  pick_cable "$1"
  nft -f - <<<"add chain netdev faults $picked-loss { type filter hook ingress device $picked priority 0; }
    add rule netdev faults $picked-loss numgen random mod 100 < $((2 + RANDOM % 30)) drop"
  cures+=(end_silence)
}

# Slow cables keep messages in flight, where faults can hit them, at no cost in CPU.
readonly usual_rate=200mbit
set_rate() { tc qdisc replace dev "$1" root tbf rate "$2" burst 128k latency 200ms; }
slow_down() { set_rate "$1" "$2" && cures+=("set_rate $1 $usual_rate"); }
fault_slow_cable() { pick_cable "$1" && slow_down "$picked" $((1 + RANDOM % 10))mbit; }

# Pings and acknowledgements still pass, as when the two ends disagree on the MTU.
lose_large_frames() {
  local hook
  for hook in ingress egress; do
    echo "add chain netdev faults $1-large-$hook { type filter hook $hook device $1 priority 0; }"
    echo "add rule netdev faults $1-large-$hook meta length > 1000 drop"
  done | nft -f -
  cures+=(end_silence)
}
fault_narrow_cable() { pick_cable "$1" && lose_large_frames "$picked"; }

second_nid() { echo "${nids_of[$1]#* }"; }
twin_of() { if [[ $1 == *1 ]]; then echo "${1%1}2"; else echo "${1%2}1"; fi; }

# take_address NODE NID, and its opposite, act on the node's second device and on the running node.
take_address() {
  inside "$1" ip address add "${2%@*}/24" dev eth1
  printf 'net:\n  - net type: %s\n    local NI(s):\n      - nid: %s\n' "${2#*@}" "$2" >"$scratch/address.yaml"
  change "$1" import "$scratch/address.yaml"
  forget_neighbours
}
drop_address() {
  change "$1" net del --net "${2#*@}" --nid "$2"
  inside "$1" ip address del "${2%@*}/24" dev eth1
  forget_neighbours
}
take_own_address() {
  local nid
  nid=$(second_nid "$1")
  inside "$1" ip address add "${nid%@*}/24" dev eth1
  restore "$1"
  forget_neighbours
}
forget_neighbours() {
  local name
  for name in "${nodes[@]}"; do inside "$name" ip neighbour flush all; done
}

# These three involve the node's twin too, so they come before the other faults of a round.
fault_move_address() {
  local twin nid
  twin=$(twin_of "$1") nid=$(second_nid "$1")
  drop_address "$1" "$nid"
  take_address "$twin" "$nid"
  cures+=("drop_address $twin $nid" "take_own_address $1")
}

fault_swap_addresses() {
  local twin own other
  twin=$(twin_of "$1") own=$(second_nid "$1") other=$(second_nid "$twin")
  drop_address "$1" "$own"
  drop_address "$twin" "$other"
  take_address "$1" "$other"
  take_address "$twin" "$own"
  cures+=("drop_address $1 $other" "drop_address $twin $own" "take_own_address $1" "take_own_address $twin")
}

fault_clash() {
  local twin nid
  twin=$(twin_of "$1") nid=$(second_nid "$1")
  take_address "$twin" "$nid"
  cures+=("drop_address $twin $nid")
}

fault_remove_interface() {
  pick_nid "$1"
  change "$1" net del --net "${picked#*@}" --nid "$picked"
  cures+=("restore $1")
}

fault_remove_route() {
  local -a routes
  read -ra routes <<<"${routes_of[$1]}"
  pick "${routes[@]}"
  change "$1" route del --net "${picked%,*}" --gateway "${picked#*,}"
  cures+=("restore $1")
}

fault_routing_off() { change "$1" set routing 0 && cures+=("restore $1"); }

fault_setting() {
  pick discovery retry_count health_sensitivity
  change "$1" set "$picked" 0
  cures+=("restore $1")
}

fault_health() {
  pick net peer
  change "$1" "$picked" set --all --health $((RANDOM % 1000))
  cures+=("change $1 $picked set --all --health 1000")
}

fault_policy() {
  pick_nid "$1"
  change "$1" udsp add --src "$picked" --priority 0
  cures+=("change $1 udsp del --all")
}

fault_drop_rule() {
  local -a how=()
  ((RANDOM % 2 == 0)) || how=(--health_error random)
  pick_nid "$1"
  change "$1" fault drop add --source '*' --dest '*' --local_nid "$picked" --rate $((2 + RANDOM % 8)) "${how[@]}"
  cures+=("change $1 fault drop del --all")
}

fault_delay_rule() {
  change "$1" fault delay add --source '*' --dest '*' --rate $((2 + RANDOM % 8)) --latency 1
  cures+=("change $1 fault delay del --all")
}

strike() {
  note "$1 $2"
  fault_counts[$1]=$((${fault_counts[$1]-0} + 1))
  "fault_$1" "$2"
}

# strike_several [NODE]...: up to six faults overlap, each on a node of its own, and none on those
# named. The cluster's `menu` lists FAULT:NODE.
strike_several() {
  local left struck=" $* "
  for ((left = 3 + RANDOM % 4; left > 0; left--)); do
    pick "${menu[@]}"
    [[ $struck != *" ${picked#*:} "* ]] || continue
    struck+="${picked#*:} "
    strike "${picked%:*}" "${picked#*:}"
    pause_up_to 200
  done
}

cure_all() {
  local cure
  for cure in "${cures[@]}"; do
    note "cure: $cure"
    $cure
  done
  cures=()
}

# run_rounds STRIKE: a round calls that function, waits, mends, and sees traffic resume.
run_rounds() {
  local round kind total=0 started
  start_nodes
  await_calm flows
  RANDOM=$seed started=$SECONDS
  for ((round = 1; SECONDS - started < seconds; round++)); do
    note "round $round"
    "$1"
    # Some outlast the 1.5 s after which a silent path is given up.
    pick 300 1000 3500
    pause_up_to $((picked / slowness))
    cure_all
    if ((round % 10 == 0)); then await_calm cables; else await_calm flows; fi
  done
  await_calm cables
  stop_nodes
  for kind in "${!fault_counts[@]}"; do total=$((total + fault_counts[$kind])); done
  echo "seed $seed: $total faults in $((round - 1)) rounds and $((SECONDS - started)) s"
  for kind in "${!fault_counts[@]}"; do echo "$kind ${fault_counts[$kind]}"; done | sort | paste -sd,
  board judge || fail "a check has failed"
  echo passed
}
