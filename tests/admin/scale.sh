#!/bin/bash
# scale.sh FOLDER [PEERS]...
# Imports so many peers, 10,000 by default, and a tenth as many routes. It prints what that took,
# and checks only the result.
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
isolate
begin
cable node eth0 10.0.0.1 node unused

site() {
  awk -v peers="$1" 'BEGIN {
    print "net:\n    - net type: tcp\n      interfaces: eth0\nroute:"
    for (i = 0; i < peers / 10; ++i)
      printf "    - net: o2ib%d\n      gateway: 10.0.0.%d@tcp\n      hop: 2\n", i / 20, 2 + i % 20
    print "peer:"
    for (i = 0; i < peers; ++i) {
      host = sprintf("%d.%d.%d", 1 + i / 65536, i / 256 % 256, i % 256)
      printf "    - primary nid: 10.%s@tcp\n      Multi-Rail: True\n      peer ni:\n", host
      printf "        - nid: 10.%s@tcp\n        - nid: 11.%s@o2ib\n", host, host
    }
  }'
}

node_cpu_ms() { awk -v hz="$(getconf CLK_TCK)" '{ print ($14 + $15) * 1000 / hz }' "/proc/${node_pid[node]}/stat"; }

timed() {
  local cpu start=${EPOCHREALTIME/[.,]/}
  cpu=$(node_cpu_ms)
  silent ulnetctl "$@"
  echo "  $*: $(((${EPOCHREALTIME/[.,]/} - start) / 1000)) ms; the node used $(($(node_cpu_ms) - cpu)) ms of CPU," \
    "and $(awk '/VmHWM/ { print int($2 / 1024) }' "/proc/${node_pid[node]}/status") MiB at its peak"
}

shift
for peers in "${@:-10000}"; do
  echo "$peers peers"
  site "$peers" >site.yaml
  start_node node --drain 0
  timed import site.yaml
  same "$((peers + 20)) $((peers / 10))" \
    "$(ulnetctl peer list | grep -c nid:) $(ulnetctl route show | grep -c gateway:)"
  [[ -e full.yaml ]] || timed export full.yaml
  stop_node node
done

echo "the first, from its full export"
start_node node --drain 0
timed import full.yaml
before=$(ulnetctl export --backup)
truncate -s 129M huge.yaml
exits 1 "larger than the limit of 128 MiB" ulnetctl import huge.yaml
exits 1 "limit of 65536 NIDs" ulnetctl route add --net gni --gateway '10.[0-255].[0-255].[0-255]'
same "$before" "$(ulnetctl export --backup)"
finish
