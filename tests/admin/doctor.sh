#!/bin/bash
# Breaks a real set-up in one way at a time, and expects the doctor to name it.
#   node eth0 -- eth0 peer eth2 -- eth0 far
#        eth1 -- eth1
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
isolate
begin
add_host peer
add_host far
cable node eth0 10.1.0.1 peer eth0 10.1.0.2
cable node eth1 10.2.0.1 peer eth1 10.2.0.2
cable peer eth2 10.3.0.2 far eth0 10.3.0.3

# set_up TITLE NODE_OPTIONS [PEER_OPTIONS]
set_up() {
  echo "$1"
  for name in "${!node_pid[@]}"; do stop_node "$name"; done
  [[ -z ${3-} ]] || start_with peer "$3" --drain 0
  start_with node "$2" --drain 0
}

# finds CHECK WORDS [NID]. Tried again, since on a loaded machine a sound step may time out.
# shellcheck disable=SC2317
diagnoses() { [[ $(ulnetctl doctor "${@:3}" 2>&1 | tee diagnosis.log) =~ FAIL\ +$1\ +[^$'\n']*$2 ]]; }
finds() { eventually diagnoses "$@" || cat diagnosis.log; }
# drop HOST MATCH: the host loses those of its incoming packets, until `mend HOST`.
drop() {
  on "$1" nft "add table inet loss; add chain inet loss in { type filter hook input priority 0; };
    add rule inet loss in $2 drop"
}
mend() { on "$1" nft delete table inet loss; }
plain='networks=tcp(eth0)'

set_up "nothing is wrong" "$plain" "$plain"
exits 0 "Nothing wrong" ulnetctl doctor -t 30 10.1.0.2@tcp
exits 0 "Nothing wrong" ulnetctl doctor
echo "no route to the net"
finds route "o2ib is no local net" 10.8.0.2@o2ib
same false "$(query '.doctor[-1].ok' doctor 10.8.0.2@o2ib 2>/dev/null)"
echo "our net has another number"
finds "net number" "calls that net tcp, not tcp1" 10.1.0.2@tcp1
echo "no IP route"
finds route "no IP route to 10.8.0.2" 10.8.0.2@tcp
echo "no such host"
finds connect "no host has that address" 10.1.0.77@tcp
echo "a forgotten fault rule"
ulnetctl fault drop add -s 10.1.0.2 -d '*' -r 1
finds "fault rules" "a drop rule" 10.1.0.2@tcp
ulnetctl fault drop del -a
echo "a peer is configured with a NID that it lacks"
ulnetctl peer add --prim_nid 10.1.0.2 --nid 10.1.0.66
finds discovery "configured here with 10.1.0.66@tcp" 10.1.0.2@tcp

set_up "the peer is stuck" "$plain" "$plain"
kill -STOP "${node_pid[peer]}"
finds handshake "the node there is stuck" 10.1.0.2@tcp
kill -CONT "${node_pid[peer]}"
echo "we may not use a low source port"
exits 1 "FAIL +handshake.*CAP_NET_BIND_SERVICE" setpriv --bounding-set -net_bind_service \
  ulnetctl doctor --alone -t 10 10.1.0.2@tcp

set_up "the peer's net has another number" "$plain" 'networks=tcp3(eth0)'
finds "net number" "is 10.1.0.2@tcp3, not 10.1.0.2@tcp" 10.1.0.2@tcp

set_up "the peer uses another port" "$plain" "$plain accept_port=7988"
finds connect "port 988 refuses connections" 10.1.0.2@tcp
echo "answers are lost on the way back"
ip neighbour replace 10.1.0.2 dev eth0 lladdr "$(on peer ip -j link show eth0 | jq -r '.[0].address')"
on peer ip route add blackhole 10.1.0.1/32
finds connect "a firewall drops the packets" 10.1.0.2@tcp
on peer ip route del blackhole 10.1.0.1/32

set_up "a web server has the port" "$plain"
start_node peer --metrics 10.1.0.2:988
finds handshake "not LNet" 10.1.0.2@tcp

routed="$plain routes='tcp2 1 10.1.0.2@tcp'"
set_up "the gateway does not forward" "$routed" 'networks=tcp(eth0),tcp2(eth2)'
finds route "gateway 10.1.0.2@tcp does not forward" 10.3.0.3@tcp2
finds route "gateway 10.1.0.2@tcp does not forward"
set_up "the gateway is not on the remote net" "$routed" 'networks=tcp(eth0),tcp1(eth1) forwarding=enabled'
finds route "has no interface on tcp2" 10.3.0.3@tcp2
set_up "the node behind the gateway is down" "$routed" 'networks=tcp(eth0),tcp2(eth2) forwarding=enabled'
finds route "gateway 10.1.0.2@tcp is well, but nothing comes back" 10.3.0.3@tcp2
start_with far 'networks=tcp2(eth0) routes="tcp 10.3.0.2@tcp2"'
eventually ulnetctl doctor 10.3.0.3@tcp2
echo "the gateway is stuck, and its route is still up"
kill -STOP "${node_pid[peer]}"
finds handshake "gateway 10.1.0.2 .*stuck"
kill -CONT "${node_pid[peer]}"
echo "a second gateway is dead"
ulnetctl route add --net tcp2 --gateway 10.1.0.77@tcp
finds route "answers through another gateway, but the route through 10.1.0.77@tcp is down" 10.3.0.3@tcp2
ulnetctl route del --net tcp2 --gateway 10.1.0.77@tcp
echo "the router drops some messages, and then all"
for rate in 10 1; do
  at peer fault drop add -s 10.1.0.1@tcp -d 10.3.0.3@tcp2 -r $rate
  finds router "gateway 10.1.0.2@tcp is dropping" 10.3.0.3@tcp2
  at peer fault drop del -a
done
echo "the return route is missing"
at far route del --net tcp
finds "return route" "10.3.0.3@tcp2 has no live route back to tcp" 10.3.0.3@tcp2
at far route add --net tcp --gateway 10.3.0.2@tcp2
echo "large frames are lost beyond the router"
drop far 'iifname eth0 meta length > 1000'
finds MTU "64 KiB to 10.3.0.3@tcp2 through gateway 10.1.0.2@tcp.*on tcp2" 10.3.0.3@tcp2
mend far
echo "one rail of the routed peer is down"
cable peer eth3 10.5.0.2 far eth1 10.5.0.3
at peer net add --net tcp2 --if eth3
at far net add --net tcp2 --if eth1
eventually ulnetctl discover 10.5.0.3@tcp2
drop far 'ip daddr 10.5.0.3'
finds rail "rail of 10.5.0.3@tcp2 is down, but the node is up, and answers at 10.3.0.3@tcp2" 10.5.0.3@tcp2
on far ip link set eth1 down
finds rail "answers at 10.3.0.3@tcp2; the router sends its messages there" 10.5.0.3@tcp2
comes_to 0 "nid: 10.5.0.3@tcp2.*status: down" ulnetctl ping 10.5.0.3@tcp2
comes_to 1 "reports that rail down" ulnetctl ping --source 10.1.0.1@tcp 10.5.0.3@tcp2

set_up "large frames are lost on the way back" "$plain" "$plain"
drop node 'iifname eth0 meta length > 1000'
finds MTU "64 KiB from 10.1.0.2@tcp.*eth0 has MTU 1500" 10.1.0.2@tcp
mend node

set_up "no descriptor is left" "$plain" "$plain"
used=0
while [[ -L /proc/${node_pid[node]}/fd/$used ]]; do used=$((used + 1)); done
prlimit --pid "${node_pid[node]}" --nofile="$used":
finds descriptors "$used of $used" 10.1.0.2@tcp
echo "descriptors run out"
prlimit --pid "${node_pid[node]}" --nofile=$((used + 4)):
finds descriptors "running out"
# The TCP driver keeps the last descriptors from callers, so no exact count follows from these.
callers=()
for _ in {1..8}; do
  on peer socat -u TCP:10.1.0.1:988,sourceport=$((600 + ${#callers[@]})) /dev/null &
  callers+=($!)
done
eventually grep -qE "descriptor was needed|descriptors are running out" node.log
finds descriptors "running out" 10.1.0.2@tcp
kill "${callers[@]}" 2>/dev/null

rails='networks=tcp(eth0),tcp1(eth1)'
set_up "the first rail dies in silence" "$rails" "$rails"
eventually ulnetctl discover 10.1.0.2@tcp
eventually ulnetctl doctor 10.1.0.2@tcp
drop peer 'ip daddr 10.1.0.2'
comes_to 0 "nid: 10.1.0.2@tcp.*status: down.*nid: 10.2.0.2@tcp1.*rail of 10.1.0.2@tcp is down" \
  ulnetctl ping 10.1.0.2@tcp
exits 1 "failed to ping" ulnetctl ping --source 10.1.0.1@tcp 10.1.0.2@tcp
finds connect "only this rail is down, and the node answers at 10.2.0.2@tcp1" 10.1.0.2@tcp
mend peer

set_up "one of two rails loses large frames" "$rails" "$rails"
eventually ulnetctl discover 10.1.0.2@tcp
eventually ulnetctl doctor 10.1.0.2@tcp
drop peer 'iifname eth0 meta length > 1000'
finds MTU "64 KiB to 10.1.0.2@tcp fails.*eth0 has MTU 1500" -t 30 10.1.0.2@tcp
mend peer

set_up "the second rail is dead" "$rails" "$rails"
on peer ip route add blackhole 10.2.0.1/32
finds discovery "also announces 10.2.0.2@tcp1" 10.1.0.2@tcp
echo "the cable is out"
on peer ip link set eth1 down
finds interface "eth1 .*has no carrier"
echo "the interface is down"
ip link set eth0 down
finds interface "eth0 .*is down" 10.1.0.2@tcp
ip link set eth0 up
echo "its address is gone"
ip address del 10.1.0.1/24 dev eth0
finds interface "no longer has that address" 10.1.0.2@tcp

cable node eth4 10.4.0.1 node eth5 10.4.0.2
set_up "two rails share a subnet" 'networks=tcp(eth4,eth5)'
finds interface "share a subnet"
exits 0 "eth4 and eth5 share a subnet" cat node.log
finish
