#!/bin/bash
# The selftest on a routed site, as root of network and mount namespaces of its own:
#
#   here .1, client .11  --  192.0.2.0/24 (tcp)  --  router2 .2, router3 .3
#                                     router2, router3  --  198.51.100.0/24 (tcp1)  --  server .21
# shellcheck source=tests/selftest/common.sh
source "$(dirname "$0")/common.sh"
bin=$(dirname "$selftest")
trap '"$selftest" end_session &>/dev/null || true; clean_up' EXIT
here=192.0.2.1@tcp client=192.0.2.11@tcp server=198.51.100.21@tcp1
quick=(--timeout 60 --seconds 0.1 --size 64k --concurrency 4)

# plug HOST NET ADDRESS: the host's interface is named as the net's bridge is.
plug() {
  ip link add "$1-$2" master "$2" up type veth peer "$2" netns "$1"
  ip -n "$1" address add "$3/24" dev "$2"
  ip -n "$1" link set "$2" up
}

mount -t tmpfs tmpfs /run
for net in near far; do ip link add $net up type bridge; done
ip address add 192.0.2.1/24 dev near
for host in client server router2 router3; do
  ip netns add $host
  ip -n $host link set lo up
done
plug client near 192.0.2.11
plug server far 198.51.100.21
for number in 2 3; do
  plug router$number near 192.0.2.$number
  plug router$number far 198.51.100.$number
done

# The second router has the worse priority, so only a survey sends anything through it.
routes() { echo "routes=\"$1 1 $2.2@$3:0; $1 1 $2.3@$3:1\""; }
echo "options lnet networks=tcp(near) $(routes tcp1 192.0.2 tcp)" >"$work/near.conf"
echo "options lnet networks=tcp1(far) $(routes tcp 198.51.100 tcp1)" >"$work/far.conf"
echo 'options lnet networks=tcp(near),tcp1(far) forwarding=enabled' >"$work/router.conf"
echo 'options lnet networks=tcp(near)' >"$work/no-routes.conf"

# start_lnetd HOST CONFIG FLAG...: sets $pid.
start_lnetd() {
  local -a enter=(ip netns exec "$1")
  [[ $1 != here ]] || enter=()
  "${enter[@]}" "$bin/lnetd" --config "$work/$2.conf" --admin "$work/$1.sock" "${@:3}" 2>"$work/$1.log" &
  pid=$!
  started+=("$pid")
  eventually test -S "$work/$1.sock"
}
at() { "$bin/ulnetctl" --admin "$work/$1.sock" "${@:2}"; }
forwarded_by() { at "$1" stats show | awk '/route_length/ { print $2 }'; }
has_forwarded() { (($(forwarded_by "$1") > $2)); }
await_bulk_in() { eventually has_forwarded "$1" $(($(forwarded_by "$1") + (4 << 20))); }

start_lnetd router2 router
router2=$pid
start_lnetd router3 router
start_lnetd client near --selftest
start_lnetd server far --selftest

echo "With no lnetd on its host, the console takes its routes from a file."
exits 1 run --from $client --to $server
complains "no route to $server: .*--config"
exits 1 run --to $server --config "$work/no-routes.conf"
complains "no-routes.conf has no route to $server"
refuses 'absent.conf' run --to $server --config "$work/absent.conf"
exits 1 run --to $server --admin "$work/none.sock"
complains 'no node listens on'
measures '.settings.net == "tcp,tcp1" and .date != null' --config "$work/near.conf" \
  --from $client --to $server --test brw-write --size 64k --check
(($(forwarded_by router2) >= 65536 && $(forwarded_by router3) < 65536)) || fail "not through the first router"

echo "On a host with both subnets it joins both nets."
ip address add 198.51.100.9/24 dev far
ip address add 192.0.2.9/24 dev near
measures true --if 192.0.2.9 --from $client --to $server --test ping
ip address del 198.51.100.9/24 dev far
ip address del 192.0.2.9/24 dev near

echo "Beside lnetd it works through that node, which can be a test node without --selftest."
start_lnetd here near
lnetd=$pid
export ULNET_ADMIN=$work/here.sock
measures ".settings.from == [\"$here\"] and .cpu_ns_per_op.server > 0" --to $server --check
measures '.cpu_ns_per_op.server > 0' --from $server --to $here --test get --check
ULNET_ADMIN=$work/client.sock exits 1 run --to $here --timeout 60
complains 'serves only the console'
exits 1 run --from $client --to 203.0.113.1@tcp7
complains 'lnetd, on .*here.sock, has no route to 203.0.113.1@tcp7'

ULNET_ADMIN=$work/client.sock ip netns exec client "$selftest" run --to $client --seconds 0.1 --timeout 60 \
  >"$work/out" 2>"$work/err" || fail "lnetd cannot be the server of a client on its own host"

echo "So does an lst session."
export LST_SESSION=$$
ln -s "$selftest" "$work/lst"
selftest=$work/lst
refuses "no command 'survey'" survey
exits 0 new_session routed
exits 0 add_group near $client $here
exits 0 add_group far $server
exits 0 add_test --loop 5 --from near --to far brw write size=1M check=simple
exits 0 add_test --loop 5 --distribute 1:2 --from far --to near brw read size=1M check=full
before=$(forwarded_by router2)
exits 0 run
is_stopped() { [[ $("$selftest" query) == *"is stopped" ]]; }
eventually is_stopped
(($(forwarded_by router2) - before >= 20 << 20)) || fail "the batch did not cross the router"
exits 0 show_error --session near far
prints 'Total 0 error nodes in near'
prints 'Total 0 error nodes in far'
exits 0 end_session
selftest=$bin/lnet-selftest
unset LST_SESSION

echo "A survey names the router that is slowed, in one direction only, and gives each one's CPU."
ip netns exec router3 tc qdisc add dev far root tbf rate 8mbit burst 32k latency 1s
exits 1 survey "${quick[@]}" --from $client --to $server --slow 20 --json --output "$work/survey.json"
holds '[.findings[] | [.kind, .from]] == [["router", "192.0.2.3@tcp"]] and .problems == []'
holds '[.routers[] | select(.bytes_per_s < 2e6) | [.nid, .to_net]] == [["192.0.2.3@tcp", "tcp1"]]'
holds '[.routers[] | .seconds_per_gib > 0 and .forwarded_bytes > .bytes_per_s * 0.1] == [true, true, true, true]'
exits 0 report "$work/survey.json"
prints '^Slow router: 192.0.2.3@tcp \(also 198.51.100.3@tcp1\) carries .* from tcp to tcp1'
ip netns exec router3 tc qdisc del dev far root

echo "A router that freezes under load loses no operation."
background run run --json --from $client --to $server --test brw-read --size 64k --concurrency 8 \
  --check --seconds 600 --timeout 60
await_bulk_in router2
kill -STOP "$router2"
await_bulk_in router3
kill -INT "$pid"
ends 0 run "$pid"
holds '.errors == 0 and .ops > 0'
kill -CONT "$router2"
is_preferred() { [[ $(at client trace $server) != *"fail"* ]]; }
eventually is_preferred

echo "The doctor names a route that is up, but avoided."
at router2 fault drop add -s $client -d $server -r 1
is_avoided() {
  at client ping $server &>/dev/null || true
  [[ $(at client trace $server) == *"fail beyond the gateway"* ]]
}
# A router that still answers counts as busy and not as broken, so the doctor's pings come last.
eventually is_avoided
! at client doctor -t 30 >"$work/out" 2>"$work/err" || fail "the doctor found nothing"
prints 'avoids the route to tcp1 through 192.0.2.2@tcp'

echo "A survey names a dead router, a missing route and a dead rail, and blames no node for them."
kill -KILL "$router2"
at server route del --net tcp --gateway 198.51.100.2@tcp1
ip -n server link add spare up type veth peer unplugged
ip -n server address add 203.0.113.21/24 dev spare
at server net add --net tcp2 --if spare
exits 1 survey "${quick[@]}" --from $client --to $server --json
holds '[.findings[] | [.kind, .from]] ==
  [["router", "192.0.2.2@tcp"], ["route", "198.51.100.21@tcp1"], ["rail", "203.0.113.21@tcp2"]]'
holds '.problems == [] and (.findings[0].text | test("and back"))'

echo "A console whose lnetd stops says so."
background run run --to $server --test ping --seconds 600 --timeout 60
await_load_on "$lnetd"
kill "$lnetd"
ends 1 run "$pid"
complains 'stopping|Network is down'
wait "$lnetd" || fail "lnetd did not stop cleanly"
