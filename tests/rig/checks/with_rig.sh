#!/bin/bash
# Usage: with_rig.sh WITH_RIG RIG_TEST
set -euo pipefail
with_rig=$1 rig_test=$2

# expect STATUS WORDS ARGUMENT...
expect() {
  local output status=0
  output=$("$with_rig" "${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output == *"$2"* ]] && return
  echo "with-rig ${*:3}: expected status $1 and '$2', but got $status and: $output"
  exit 1
}

expect 0 '198.18.0.1 198.18.1.1 198.18.2.1' mlx5,irdma:1 printenv ULNET_RDMA_ADDRESSES
expect 7 '' mlx5 sh -c 'exit 7'
ASAN_OPTIONS=detect_leaks=0 expect 1 'misused mlx5_0: a work request failed' mlx5 "$rig_test" '[.untaken]'
expect 2 "there is no model 'mlx6'" mlx6 true
expect 2 "'mlx5:0' is not MODEL" mlx5:0 true
expect 2 'at most 31 devices' mlx5:32 true
expect 2 'no lib/libibverbs.so.1 under /nowhere' --prefix /nowhere mlx5 true
expect 2 'usage:' mlx5
# A signal to the launcher must reach its command.
# shellcheck disable=SC2016 # The command expands it.
expect 9 '' mlx5 bash -c 'trap "exit 9" TERM; kill "$PPID"; for _ in {1..50}; do sleep 0.1; done'
