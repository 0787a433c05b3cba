#!/bin/bash
# Tests ulnet-lab and with-rdma as their callers see them.
# Usage: lab_test.sh usage|guest|timeout|network
# shellcheck disable=SC2016 # Guests expand the quoted commands.
set -euo pipefail

lab_dir=$(realpath "$(dirname "$0")/../../utils/lab")
lab=$lab_dir/ulnet-lab
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*"
  tail stdout stderr
  exit 1
}

# expect STATUS TEXT_ON_STDERR COMMAND...
expect() {
  local status=0
  "${@:3}" >stdout 2>stderr || status=$?
  ((status == $1)) || fail "status $status, not $1: ${*:3}"
  [[ $(<stderr) == *"$2"* ]] || fail "no '$2' on stderr: ${*:3}"
}

test_usage() {
  expect 2 "no command given" "$lab"
  expect 2 "unknown option '--guest'" "$lab" --guest 2 true
  expect 2 "from 1 to 8, not '9'" "$lab" --guests=9 true
  expect 2 "not '5s'" "$lab" --timeout 5s true
  expect 2 "not ''" "$lab" --cpus
  expect 2 "'absent' is not a directory" "$lab" --share absent true
  expect 2 "takes a release" "$lab" --kernel ../x true
  expect 2 "needs --kernel" "$lab" --aarch64 . true
  touch file
  XDG_CACHE_HOME=$scratch/file expect 125 "no guest can start" "$lab" true
  ULNET_RDMA_ADDRESSES="192.0.2.1 192.0.2.2" expect 3 "" "$lab_dir/with-rdma" bash -c 'exit 3'
}

test_guest() {
  local awkward=$'two  words, "$HOME" \'*\'\nand a line'
  mkdir "a share, odd" "work dir"
  cat >"work dir/job" <<'END'
set -e
printf '%s|' "$1" "$ULNET_TEXT" "${PWD##*/}" "${OTHER-unset}"
echo "to stderr" >/dev/stderr
echo kept >"../a share, odd/file"
echo discarded >file
ip netns add inner
ip link add outer type veth peer name inner netns inner
tc qdisc add dev outer root netem delay 1ms
env -u ULNET_RDMA_ADDRESSES "$2/with-rdma" printenv ULNET_RDMA_ADDRESSES
sleep 1000 &
exit 7
END
  ULNET_TEXT=$awkward OTHER=1 expect 7 "to stderr" env -C "work dir" \
    "$lab" --share "../a share, odd" --timeout 300 bash job "$awkward" "$lab_dir"
  [[ $(<stdout) == "$awkward|$awkward|work dir|unset|192.0.2.1 192.0.2.2" ]] || fail "wrong output"
  [[ $(<"a share, odd/file") == kept ]] || fail "a write to the share was lost"
  [[ ! -e "work dir/file" ]] || fail "a write outside the share reached the host"
}

test_timeout() {
  mkdir temporary
  TMPDIR=$scratch/temporary expect 124 "timed out after 1 s" "$lab" --timeout 1 sleep 1000
  rmdir temporary || fail "the run left files behind"
}

# RDMA crosses the second network, and the first failure ends the run.
test_network() {
  expect 5 "" "$lab" --guests 2 --networks 2 --cpus 1 --memory 512 --timeout 300 bash -c '
    if ((ULNET_LAB_GUEST == 1)); then rping -s -P -a 198.51.100.1; fi
    until rping -c -a 198.51.100.1 -C 1 -V -v; do sleep 1; done
    exit 5'
  grep -q "ping data: rdma-ping-0" stdout || fail "rping moved no data"
}

"test_$1"
echo "passed: $1"
