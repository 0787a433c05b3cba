# shellcheck shell=bash
# In two guests: the kernel's lst runs each load between two kernel nodes, then between two lnetd.
# Guest 1 prints `begin` before a batch and `end OPERATIONS NAME` after it; ./run reads the CPU time.
set -euo pipefail

PATH=$ULNET_BIN_DIR:$ULNET_LUSTRE:$PATH
rounds=$1
readonly request_and_reply_bytes=320
# shellcheck source=tests/interop/nodes.sh
source "$(dirname "$0")/../../interop/nodes.sh"
cd "$(mktemp -d)"

# Starting a program costs as much as a hundred pings, so waiting starts none.
exec {never}<> <(:)
nap() { read -r -t "$1" -u "$never" || true; }
await() { until [[ -e $1 ]]; do nap 1; done; }

await_silence() {
  local before packets=0
  while [[ ${before-} != "$packets" ]]; do
    before=$packets
    nap 0.7
    read -r packets </sys/class/net/eth0/statistics/rx_packets
  done
}

start_kernel o2ib:eth0
start_kernel_selftest
lnetctl set discovery 0 # Otherwise it could take a guest's two addresses for one node.
printf 'net:\n  - net type: o2ib\n    local NI(s):\n      - nid: 192.0.2.%d@o2ib\n' \
  $((2 * ULNET_LAB_GUEST)) >lnet.yaml
export ULNET_ADMIN=$PWD/admin
lnetd --config lnet.yaml --admin "$ULNET_ADMIN" --selftest >&2 &
await "$ULNET_ADMIN"

if ((ULNET_LAB_GUEST == 2)); then
  touch "$ULNET_LAB_SHARE/server"
  await "$ULNET_LAB_SHARE/finished"
  exit
fi

bytes_moved() { "$1" stats show | awk '/(send|recv)_length:/ { sum += $2 } END { printf "%.0f", sum }'; }

# batch kernel|ulnet NAME BYTES LOOPS CONCURRENCY TEST...
batch() {
  local ctl=lnetctl client=1 before operations=$(($4 * $5))
  [[ $1 == kernel ]] || ctl=ulnetctl client=2
  {
    lst new_session --force --timeout 600 bench
    lst add_group clients "192.0.2.$client@o2ib"
    lst add_group servers "192.0.2.$((client + 2))@o2ib"
    lst add_batch load
    lst add_test --batch load --loop "$4" --concurrency "$5" --from clients --to servers "${@:6}"
  } >/dev/null
  before=$(bytes_moved $ctl)
  echo begin
  nap 0.3
  lst run load >/dev/null
  until await_silence && [[ $(lst query load) == *"is stopped"* ]]; do :; done
  echo "end $operations $1 $2"
  nap 0.3
  if [[ $(lst show_error clients) != *"Total 0 error nodes"* ]] ||
    (($(bytes_moved $ctl) - before < operations * ($3 + request_and_reply_bytes))); then
    echo "$1 did not finish '$2' without error" >&2
    exit 1
  fi
  lst end_session >/dev/null
}

await "$ULNET_LAB_SHARE/server"
export LST_SESSION=$$
for ((round = 0; round < rounds; ++round)); do
  for node in kernel ulnet; do batch $node ping 0 300 8 ping; done
  for node in kernel ulnet; do batch $node '4 KiB write' 4096 120 8 brw write size=4k; done
  for node in kernel ulnet; do batch $node '1 MiB read' $((1 << 20)) 16 2 brw read size=1M; done
done
touch "$ULNET_LAB_SHARE/finished"
