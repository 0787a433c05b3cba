#!/bin/bash
# Commands give up on a node that is frozen, and wait for one that works.
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
isolate
begin
cable node eth0 10.1.0.1 node unused
start_with node 'networks=tcp(eth0)'
start_node busy
{ echo 'global: {discovery: 0}' && yes '# More than the socket holds.' | head -n 100000; } >large.yaml

at busy top --delay 7 >busy.out 2>&1 &
working=$!
kill -STOP "${node_pid[node]}"
eventually grep -q '^State:.T' "/proc/${node_pid[node]}/status"
commands=("ping -t 3600 10.1.0.1" top metrics "export saved.yaml" "import large.yaml" "set retry_count 1")
waiting=()
for index in "${!commands[@]}"; do
  read -ra words <<<"${commands[index]}"
  timeout 60 ulnetctl "${words[@]}" &>"$index.out" &
  waiting+=($!)
done
for index in "${!commands[@]}"; do
  wait "${waiting[index]}"
  same "${commands[index]}: 1 1" "${commands[index]}: $? $(grep -c 'stopped or frozen' "$index.out")"
done
kill -CONT "${node_pid[node]}"
wait "$working" || failed "a long command was given up: $(<busy.out)"

echo "what was given up is not done later"
same "2 1" "$(query '"\(.global.retry_count) \(.global.discovery)"' global show)"
finish
