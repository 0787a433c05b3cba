# shellcheck shell=bash
# Runs this guest's part of a case: the function guest1, guest2 and so on of cases/$1.sh.
set -euo pipefail

suite_dir=$(dirname "$0")
PATH=$ULNET_BIN_DIR:$ULNET_LUSTRE:$PATH
cd "$(mktemp -d)"

# check DESCRIPTION COMMAND...: the command must succeed. Its output is left in ./output.
check() {
  if "${@:2}" >output.new 2>errors; then
    mv output.new output
    echo "ok: $1"
  else
    printf 'not ok: %s\n$ %s\n%s\n' "$1" "${*:2}" "$(tail -n 100 output.new errors)"
    exit 1
  fi
}

# prints TEXT COMMAND...: the command succeeds, and its output has each of TEXT's lines. Case
# is ignored, since lnetctl prints "True" in 2.15 and "true" in 2.17.
prints() {
  local text line
  text=$("${@:2}") || { echo "$text" && return 1; }
  echo "$text"
  while read -r line; do
    [[ ${text,,} == *"${line,,}"* ]] || { echo "missing: $line" >&2 && return 1; }
  done <<<"$1"
}

# lacks TEXT COMMAND...: the command succeeds, and its output does not have TEXT.
lacks() {
  local text
  text=$("${@:2}") || { echo "$text" && return 1; }
  echo "$text"
  [[ $text != *"$1"* ]] || { echo "present: $1" >&2 && return 1; }
}

# within SECONDS COMMAND...: repeats the command until it succeeds.
within() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" &>attempt; do
    ((SECONDS < deadline)) || { cat attempt && return 1; }
    nap 1
  done
}

# Starting `sleep` five times a second would take most of an emulated CPU.
exec {never}<> <(:)
nap() { read -r -t "$1" -u "$never" || true; }

# Guests keep in step by announcing what they have reached.
announce() { touch "$ULNET_LAB_SHARE/$1"; }
await() {
  local step
  for step; do
    until [[ -e $ULNET_LAB_SHARE/$step ]]; do nap 0.5; done
  done
}

show_logs() {
  echo "-- guest $ULNET_LAB_GUEST"
  dmesg | grep -E 'LNet|Lustre' | tail -n 20 || true
  [[ ! -e lnetd.log ]] || tail -n 20 lnetd.log
}

# The lab ends at the first failure, so a guest that fails lets the others show their logs first.
finish() {
  local status=$? guest
  ((status == 0)) || announce failure
  announce "ended$ULNET_LAB_GUEST"
  if ((status != 0)); then
    for ((guest = 1; guest <= ULNET_LAB_GUESTS; guest++)); do await "shown$guest"; done
    exit "$status"
  fi
  for ((guest = 1; guest <= ULNET_LAB_GUESTS; guest++)); do await "ended$guest"; done
  [[ ! -e $ULNET_LAB_SHARE/failure ]] || await "shown$ULNET_LAB_GUEST"
}
# In one write, so that the logs of two guests do not interleave.
(await failure && show_logs >logs && cat logs && announce "shown$ULNET_LAB_GUEST") &
trap finish EXIT

# shellcheck source=tests/interop/nodes.sh
source "$suite_dir/nodes.sh"
# shellcheck source=tests/interop/filesystem.sh
source "$suite_dir/filesystem.sh"
# shellcheck source=/dev/null
source "$suite_dir/cases/$1.sh"
"guest$ULNET_LAB_GUEST"
