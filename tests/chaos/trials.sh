# shellcheck shell=bash disable=SC2154 # nodes.sh, faults.sh and the cluster have the lists.
# Trials have one fault at a time, beside a sound path. While the script promises such a path, every
# operation must succeed, within the time that the promise allows.

readonly recovery_seconds=5

# keep_promise NAME: lets the traffic meet the fault, and waits for all of it before anything mends.
keep_promise() {
  local figures
  sleep 2
  figures=$(board end-promise "$patience_seconds") || fail "in the trial '$1', traffic has stopped"
  echo "$1: $figures"
}

# under_promise NAME COMMAND...: the command breaks something while operations are in flight.
under_promise() {
  board promise $recovery_seconds
  sleep 0.3
  "${@:2}"
  keep_promise "$1"
}

# sum_of COUNTER NODE...
sum_of() {
  local name
  for name in "${@:2}"; do control "$name" stats show; done |
    awk -v key="$1:" '$1 == key { sum += $2 } END { print sum + 0 }'
}
troubles() { echo "$(sum_of drop_count router{1,2}) drops at routers, $(sum_of resend_count "${nodes[@]}") resends"; }

# Three nodes send more to a slow one than the routers have room for.
trial_incast() {
  local name before after
  board promise 30
  sleep 3 # Operations that were cancelled or hasty have ended by now, and their answers are in.
  before=$(troubles)
  for name in router{1,2}; do
    change "$name" set large_buffers 8
    cures+=("change $name set large_buffers 1024")
  done
  for name in far1{0,1}; do slow_down "$name" 6mbit; done
  sleep 2
  keep_promise "incast on slow cables"
  after=$(troubles)
  [[ $after == "$before" ]] || broken+=("healthy paths went from $before to $after")
}

silence_cable() { silence "$1" && cures+=(end_silence); }

trial_cut_rail() {
  pick {near,far}{1,2}1
  under_promise "$picked falls silent" silence_cable "$picked"
}

trial_narrow_rail() {
  pick near{1,2}1
  under_promise "$picked loses large frames" lose_large_frames "$picked"
}

trial_far_side() {
  pick router{1,2}{0,1}
  under_promise "$picked falls silent" silence_cable "$picked"
}

# A client starts before its server behind the routers, so its first pings go unanswered.
trial_late_server() {
  end far2 TERM 0
  end near2 TERM 0
  start near2
  sleep 2
  # Its own requests would tell the client of it.
  board only-serve "${index_of[far2]}" 1
  cures+=("board only-serve ${index_of[far2]} 0")
  start far2
  until control far2 stats show >/dev/null 2>&1; do
    kill -0 "${pid_of[far2]}" || fail "far2 does not start"
    sleep 0.1
  done
  sleep $recovery_seconds
  under_promise "far2 starts late" true
}

# Whatever fails while the addresses move, no message may reach the wrong node.
trial_addresses() {
  local subject
  pick {near,far}{1,2} && subject=$picked
  pick move_address swap_addresses
  strike "$picked" "$subject"
  under_promise "$picked of $subject" true
}

# Plays every trial once, and goes on for as long as the run may last.
run_trials() {
  local -ra trials=(cut_rail narrow_rail far_side addresses late_server incast)
  local round started broken=()
  start_nodes
  await_calm flows
  RANDOM=$seed started=$SECONDS
  for ((round = 0; round < ${#trials[@]} || SECONDS - started < seconds; round++)); do
    # The fault must find every other path sound, and known to be so.
    await_calm cables
    note "trial ${trials[round % ${#trials[@]}]}"
    "trial_${trials[round % ${#trials[@]}]}"
    cure_all
    await_calm flows
  done
  stop_nodes
  echo "seed $seed: $round trials in $((SECONDS - started)) s"
  board judge || broken+=("a check has failed")
  ((${#broken[@]} == 0)) || fail "${broken[*]}"
  echo passed
}
