#!/bin/bash
# rdma-core's rping, as two processes: it sends, reads and writes, and compares the bytes.
# Run it under with-rig.
set -euo pipefail
read -r server client _ <<<"$ULNET_RDMA_ADDRESSES"
pings=60

rping -s -a "$server" -C "$pings" -S 5000 &
job=$!
trap 'kill "$job" 2>/dev/null || true' EXIT
# The rig writes this file when a process starts to listen.
until [[ $(find "$ULNET_RIG_FOLDER" -maxdepth 1 -name 'port-*' -size +0) ]]; do
  kill -0 "$job"
  sleep 0.01
done
answered=$(rping -c -I "$client" -a "$server" -C "$pings" -S 5000 -V -v | grep -c '^ping data')
wait "$job"
echo "$answered of $pings pings came back unchanged"
((answered == pings))
