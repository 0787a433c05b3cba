#!/bin/bash
# lst's commands, as a site's script uses them, against three ulnet nodes.
# shellcheck source=tests/selftest/common.sh
source "$(dirname "$0")/common.sh"
export ULNET_CONSOLE_NAME=test-$$ ULNET_CONSOLE_FLAGS="--port $port --wait sleep"
trap '"$selftest" end_session &>/dev/null || true; clean_up' EXIT

for node in 1 2 3; do serve "$subnet.$node@tcp" --port "$port" --wait sleep --session-timeout 15; done
last_node=$pid

# says TEXT ARGUMENT...: the whole output.
says() {
  exits 0 "${@:2}"
  [[ $(<"$work/out") == "$(printf '%b' "$1")" ]] || fail "expected: $1"
}
is_stopped() { [[ $("$selftest" query "$1") == *"is stopped" ]]; }

unset LST_SESSION
exits 1 add_batch b
complains LST_SESSION
export LST_SESSION=$$
exits 1 add_batch b
complains 'no session exists'

says 'SESSION: site FEATURES: 1 TIMEOUT: 600 FORCE: No' new_session --time 600 site
exits 1 new_session again
complains --force
LST_SESSION=7 exits 1 add_batch b
complains 'another key'

says "$subnet.[1-2]@tcp are added to session" add_group clients "$subnet.[1-2]@tcp"
exits 0 add_group servers "$subnet.3@tcp"

echo "A command gives up on a console that is frozen, and waits for one that works."
console=$(ss -Hxlp | sed -n "s|.*/$ULNET_CONSOLE_NAME .*pid=\([0-9]*\),.*|\1|p")
started+=("$console")
kill -STOP "$console"
exits 1 add_batch never
complains 'stopped or frozen'
kill -CONT "$console"
exits 0 stat --delay 6 --count 1 servers
exits 0 show_session
prints "^site ID: [0-9]+@127\..*@tcp, KEY: $$ FEATURES: 1 NODES: 3$"
says '1) clients\n2) servers\nTotal 2 groups' list_group
says '\tACTIVE\tBUSY\tDOWN\tUNKNOWN\tTOTAL\n\t2\t0\t0\t0\t2\tclients' list_group clients
says "Group [ servers ]\n\t12345-$subnet.3@tcp: Active\nTotal 1 nodes [ servers ]" list_group servers --all
exits 0 ping --group servers
prints "12345-$subnet.3@tcp: Active \[session: site id: 127\."

says '' add_batch bulk
add=(add_test --from clients --to servers)
says 'Test was added successfully' "${add[@]}" --batch bulk --concurrency 4 brw write size=1M check=full
exits 0 "${add[@]}" -b bulk --distribute 2:1 brw r s=4K c=simple off=8
exits 0 "${add[@]}" --loop 3 ping
refuses 'can crash a kernel' "${add[@]}" brw size=1001
refuses 'size=2m' "${add[@]}" brw size=2m
refuses 'there can be 1' "${add[@]}" --distribute 1:2 ping
refuses 'concurrency must be' "${add[@]}" --concurrency 1025 ping
refuses 'not one of its flags' stat --colour servers
refuses '31 characters' add_batch "$(printf 'x%.0s' {1..32})"
exits 1 del_group servers
complains 'uses the group'

says 'batch is running now' run
eventually is_stopped batch
says 'bulk is running now' run bulk
says 'bulk [0] is running' query bulk
says 'bulk [2] is running' query bulk --test 2
exits 0 list_batch bulk
prints '^Batch: bulk Tests: 2 State: 177$'

background endless stat --delay 1 clients
exits 0 stat --delay 1 --count 2 --timeout 60 servers
[[ $(cut -d' ' -f1,2 "$work/out" | paste -s) == "$(printf '[LNet %s\n[R] Avg:\n[W] Avg:\n' Rates Bandwidth Rates Bandwidth | paste -s)" ]] ||
  fail "not six lines a sample"
prints '^\[R\] Avg: [0-9 ]{8} RPC/s Min: [0-9 ]{8} RPC/s Max: [0-9 ]{8} RPC/s$'
prints '^\[R\] Avg: [1-9][0-9. ]{7} MiB/s Min: [0-9. ]{8} MiB/s Max: [0-9. ]{8} MiB/s $'
eventually grep -q 'Bandwidth of clients' "$work/endless"
kill "$pid"
exits 0 stat --delay 1 --count 1 --timeout 60 --bw --read --avg --mbs "$subnet.1@tcp"
[[ $(sed -E 's/[0-9]+\.[0-9]{2} +/N /;1d' "$work/out") == '[W] Avg: N MB/s  ' ]] || fail "not one figure"

exits 0 stop bulk
prints '^Batch is stopped$'
says 'clients:\nTotal 0 error nodes in clients\nservers:\nTotal 0 error nodes in servers' show_error clients servers

echo "The console keeps its nodes past their timeout, and notices one that dies."
sleep 17
exits 0 run bulk
kill -KILL "$last_node"
exits 0 stop --force bulk
exits 0 show_error servers
prints '^Total 1 error nodes in servers$'
complains "RPC failure, can't show error on 12345-$subnet.3@tcp"
exits 1 run bulk
complains 'is Down'

echo "Another script clears what this one left."
export LST_SESSION=$(($$ + 1))
LST_FEATURES=0 says 'SESSION: next FEATURES: 0 TIMEOUT: 300 FORCE: Yes' new_session -f next
exits 1 add_group all "$subnet.[1-3]@tcp"
complains "create session failed on 12345-$subnet.3@tcp"
exits 0 update_group all --clean down
exits 0 add_test --from all --to all --distribute 1:2 --loop 2 brw write size=8k check=full
exits 0 run
eventually is_stopped batch
# RPC errors outlast a session, and the killed server may have caused some.
says 'all:\nTotal 0 error nodes in all' show_error --session all
says 'session is ended' end_session
exits 1 show_session
