# shellcheck shell=bash disable=SC2154,SC2034 # nodes.sh and faults.sh share these variables.
# The clusters. In each, the nodes whose names end in 1 are never restarted.

readonly near=192.0.2 side=198.51.100 far=203.0.113

# near1, near2 == tcp, tcp1 == router1, router2 == tcp2 == far1, far2; routers are not on tcp1.
define_tcp() {
  local number name engine
  make_switches
  ip link add switch2 up type bridge
  for number in 1 2; do
    make_host "near$number" "0:$near.$number" "1:$side.$number"
    make_host "router$number" "0:$near.1$number" "2:$far.1$number"
    make_host "far$number" "2:$far.$number" "2:$far.2$number"
  done
  for name in {near,router,far}{1,2}{0,1}; do set_rate "$name" "$usual_rate"; done
  engine=engine=epoll
  if inside near1 "$program" "$scratch/board" has-uring; then engine=engine=uring; fi
  define near1 2 "$near.1@tcp $side.1@tcp1" "tcp2,$near.11@tcp tcp2,$near.12@tcp"
  define near2 1 "$near.2@tcp $side.2@tcp1" "tcp2,$near.11@tcp tcp2,$near.12@tcp" $engine
  define router1 2 "$near.11@tcp $far.11@tcp2" ''
  define router2 1 "$near.12@tcp $far.12@tcp2" ''
  define far1 1 "$far.1@tcp2 $far.21@tcp2" "tcp,$far.11@tcp2 tcp,$far.12@tcp2" $engine
  define far2 2 "$far.2@tcp2 $far.22@tcp2" "tcp,$far.11@tcp2 tcp,$far.12@tcp2"
}

strike_tcp() {
  local side_name
  if ((RANDOM % 3 != 0)); then
    strike_several
    return
  fi
  pick near far && side_name=$picked
  pick move_address swap_addresses clash
  strike "$picked" "$side_name$((1 + RANDOM % 2))"
  strike_several "$side_name"{1,2}
}

run_tcp() {
  define_tcp
  menu=({kill,kill,stop,freeze_and_kill}:{near,router,far}2
    {freeze,reset,link_down,silence,loss,slow_cable,narrow_cable,remove_interface}:{near,router,far}{1,2}
    {setting,health,drop_rule}:{near1,router1,far2} {remove_route,policy,delay_rule}:{near2,far1}
    routing_off:router{1,2})
  run_rounds strike_tcp
}

run_defaults() {
  timers=default
  define_tcp
  run_trials
}

fault_rdma_link_down() { ip link set eth1 down && cures+=("ip link set eth1 up"); }

# Soft-RoCE cannot connect again after an rdma_cm message was sent on a link that is down, so a link
# goes down only while nothing else happens.
strike_rdma() {
  if ((RANDOM % 8 != 0)); then
    strike_several
    return
  fi
  await_calm cables
  strike rdma_link_down all
}

# near1, near2 == o2ib, o2ib1 == router1, router2 == tcp == far1; routers are not on o2ib1.
run_rdma() {
  slowness=5
  ip address add $near.11/24 dev eth0
  ip address add $near.12/24 dev eth0
  define near1 2 "$near.1@o2ib $side.1@o2ib1" "tcp,$near.11@o2ib tcp,$near.12@o2ib"
  define near2 1 "$near.2@o2ib $side.2@o2ib1" "tcp,$near.11@o2ib tcp,$near.12@o2ib"
  define router1 1 "$near.11@o2ib 127.0.0.11@tcp" ''
  define router2 1 "$near.12@o2ib 127.0.0.12@tcp" ''
  define far1 1 127.0.0.2@tcp "o2ib,127.0.0.11@tcp o2ib,127.0.0.12@tcp"
  menu=({kill,stop,freeze_and_kill}:{near,router}2 {freeze,remove_interface}:{near,router}{1,2}
    {freeze,reset,remove_route}:far1 {setting,health,drop_rule,delay_rule,policy}:near1
    drop_rule:router1 routing_off:router1)
  run_rounds strike_rdma
}

run_planted_bugs() {
  local verdict='' deadline=$((SECONDS + patience_seconds)) unnoticed
  local -r passed_check='^[^ ].*: 0$|(heap|resident|descriptors).* flat$'
  ip link set lo up
  conduct=buggy
  define near1 1 127.0.0.1@tcp ''
  define near2 1 127.0.0.2@tcp ''
  board promise 1
  start_nodes
  # An operation that is never released shows when its node stops.
  while ((SECONDS < deadline)); do
    await_calm flows
    verdict=$(board judge) || true
    grep -v '^never released' <<<"$verdict" | grep -E "$passed_check" >/dev/null || break
  done
  stop_nodes
  if verdict=$(board judge); then fail "the judge found nothing wrong"; fi
  echo "$verdict"
  if unnoticed=$(grep -E "$passed_check" <<<"$verdict"); then fail "unnoticed: $unnoticed"; fi
  echo "passed: each planted bug was found"
}
