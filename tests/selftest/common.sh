# shellcheck shell=bash
# For tests of the program, whose path is the script's first argument.
set -euo pipefail
selftest=$1
work=$(mktemp -d)
started=()
# An lnetd that happens to run on this host must not become the console.
export ULNET_ADMIN=$work/none.sock

clean_up() {
  local pid
  for pid in "${started[@]}"; do kill -KILL "$pid" 2>/dev/null || true; done
  rm -rf "$work"
}
trap clean_up EXIT

fail() {
  echo "FAILED: $*" >&2
  tail -c 4000 "$work/out" "$work/err" >&2
  exit 1
}

# exits STATUS ARGUMENT...: runs the program, keeping its output.
exits() {
  local expected=$1 status=0
  shift
  echo "lnet-selftest $*"
  "$selftest" "$@" >"$work/out" 2>"$work/err" || status=$?
  ((status == expected)) || fail "exit status $status, not $expected"
}

# These judge the last run.
holds() { jq -e "$1" "$work/out" >/dev/null || fail "not true: $1"; }
prints() { grep -qE -- "$1" "$work/out" || fail "no output like: $1"; }
complains() { grep -qE -- "$1" "$work/err" || fail "no message like: $1"; }

refuses() {
  exits 2 "${@:2}"
  complains "$1"
}

# measures CONDITION FLAG...: a short run has no errors, and meets the condition.
measures() {
  exits 0 run --json --seconds 0.1 --timeout 60 "${@:2}"
  holds ".errors == 0 and .ops > 0 and ($1)"
}

eventually() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline)) || fail "never true: $*"
    sleep 0.05
  done
}

# background NAME ARGUMENT...: sets $pid.
background() {
  "$selftest" "${@:2}" >"$work/$1" 2>"$work/$1.err" &
  pid=$!
  started+=("$pid")
}

# ends STATUS NAME PID: a background run, which becomes the last run.
ends() {
  local status=0
  wait "$3" || status=$?
  cp "$work/$2" "$work/out"
  cp "$work/$2.err" "$work/err"
  ((status == $1)) || fail "exit status $status, not $1"
}

# serve NID FLAG...: sets $pid.
serve() {
  background "$1" serve --if "$@"
  eventually grep -qs serving "$work/$1"
}

cpu_ticks() { awk '{ print $14 + $15 }' "/proc/$1/stat"; }
has_worked_since() { (($(cpu_ticks "$1") > $2 + 30)); }
await_load_on() { eventually has_worked_since "$1" "$(cpu_ticks "$1")"; }
is_gone() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }

# shellcheck disable=SC2034  # For the scripts.
port=$((15000 + RANDOM % 17000)) subnet=127.$((1 + RANDOM % 254)).$((1 + RANDOM % 254))
