#!/bin/bash
# Each command of ulnetctl, on a node with one neighbour.
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
isolate
begin
add_host peer
cable node eth0 10.1.0.1 peer eth0 10.1.0.2
cable node eth1 10.2.0.1 peer eth1 10.2.0.2
start_with peer 'networks=tcp(eth0),tcp1(eth1) forwarding=enabled' --drain 0

echo "usage, and no node"
exits 2 "no command 'nte'; did you mean 'net'" ulnetctl nte show
exits 2 "no command 'net sh'" ulnetctl net sh
exits 2 "unknown option --gatway; did you mean '--gateway'" ulnetctl route add --gatway x
exits 2 "may mean --peer-timeout or" ulnetctl net add --net tcp --peer 1
exits 2 "invalid value 'many' for --credits" ulnetctl net add --net tcp --credits many
exits 2 "invalid value '9988' for --metrics" lnetd --check --config /dev/null --metrics 9988
exits 2 "no value for --net" ulnetctl route add --gateway x --net
exits 2 "no value for --net" ulnetctl route add --net= --gateway x
exits 2 "non_mr" ulnetctl peer add --prim_nid 1@gni --non_mr=no
exits 2 "stdin:2: the line has a long dash" ulnetctl <<<$'# pasted\nnet show \xe2\x80\x93v'
exits 2 "needs --gateway" ulnetctl route add --net tcp1
exits 2 "needs --idx or --all" ulnetctl udsp del
exits 2 "did you mean 'retry_count'" ulnetctl set retry_cont 1
exits 1 "errno: -100.*Network is down" ulnetctl net show
echo precious >saved.yaml
exits 1 "Network is down" ulnetctl export saved.yaml
same precious "$(<saved.yaml)"
# shellcheck source=utils/packaging/ulnetctl.bash
source "$here/../../utils/packaging/ulnetctl.bash"
completed() { COMP_WORDS=(ulnetctl "$@") COMP_CWORD=$# && _ulnetctl ulnetctl && echo "${COMPREPLY[*]}"; }
same "route routing" "$(completed rou)"
same "drop delay" "$(completed --json fault '')"
same "--gateway" "$(completed route add --g)"

echo "ping with no node"
exits 0 "primary nid: 10.1.0.2@tcp" ulnetctl ping -t 30 10.1.0.2@tcp
exits 1 "10.2.0.2@tcp1.*failed to ping 10.9.0.2@tcp: .*no IP route" \
  ulnetctl ping -t 30 10.2.0.2@tcp1 10.9.0.2@tcp
exits 1 "failed to ping 10.1.0.1@tcp: Connection refused .cannot connect" ulnetctl ping -t 30 10.1.0.1@tcp
exits 0 "10.2.0.2@tcp1" on peer ulnetctl ping -t 30 10.1.0.2@tcp
exits 1 "failed to ping.*Network is down" at node ping 10.1.0.2@tcp

echo "nets"
start_node node
exits 1 "Network is down" ulnetctl list_nids
for empty in "route show" "peer show" "peer list" "udsp show" "routing show" "debug recovery -p"; do
  # shellcheck disable=SC2086
  silent ulnetctl $empty
done
silent ulnetctl lnet configure
silent ulnetctl net add --net=tcp0 --if eth0 --peer_credits 16 --cred 512
same 'net:
    - net type: lo
      local NI(s):
        - nid: 0@lo
          status: up
    - net type: tcp
      local NI(s):
        - nid: 10.1.0.1@tcp
          status: up
          interfaces:
              0: eth0' "$(ulnetctl net show)"
same 'add:
    - net:
          errno: -17
          descr: "10.1.0.1@tcp on eth0 exists already"' "$(ulnetctl net add -n tcp -i eth0 2>&1)"
same -19 "$(ulnetctl net add -n tcp2 -i 'a"b: c' --json 2>&1 | jq '.add[0].net.errno')"
# A ping in the background can move the counters between the two.
steady='.net | del(.[]["local NI(s)"][] | .statistics, .sent_stats, .received_stats, .dropped_stats)'
same "$(ulnetctl --json export | jq -S "$steady")" "$(ulnetctl export | yq -S "$steady")"
exits 1 "a node is running on 10.1.0.1" ulnetctl ping --alone 10.1.0.2@tcp
silent ulnetctl net set --all --conns-per-peer 2
same "16 512 2" "$(query '.net[0]["local NI(s)"][0] | [.tunables.peer_credits, .tunables.credits,
  .["lnd tunables"].conns_per_peer] | join(" ")' net show -n tcp -v 4)"
silent ulnetctl net add --ip2net 'tcp7(eth1) 10.2.0.*; tcp8(eth1) 10.3.0.*'
same $'10.1.0.1@tcp\n10.2.0.1@tcp7' "$(ulnetctl list_nids)"
silent ulnetctl net del --nid 10.2.0.1@tcp7
exits 1 "errno: -2" ulnetctl net del --net tcp7

echo "ping, discover, routes"
same $'12345-0@lo\n12345-10.1.0.2@tcp\n12345-10.2.0.2@tcp1' "$(ulnetctl ping -t 30 --lctl 12345-10.1.0.2)"
exits 1 "failed to ping 1@gni: .*no route" ulnetctl ping --timeo 30 1@gni
same 0 "$(ulnetctl peer list | grep -c 1@gni)"
same 2 "$(query '.discover[0].peer_ni | length' discover -t 30 --force 10.1.0.2@tcp)"
exits 0 "primary nid: 10.1.0.1@tcp" ulnetctl discover -t 30 0@lo
same 0 "$(ulnetctl peer list | grep -c 10.1.0.1@tcp)"
exits 0 "primary nid: 10.1.0.1@tcp" ulnetctl discover -t 30 10.1.0.1@tcp
same 1 "$(ulnetctl peer list | grep -c 10.1.0.1@tcp)"
silent ulnetctl peer del --prim_nid 10.1.0.1@tcp
silent ulnetctl fault drop add -s '*' -d '*' -r 1 -e local_error
exits 1 "failed to discover 10.1.0.2@tcp" ulnetctl discover -t 30 10.1.0.2@tcp
silent ulnetctl fault drop del -a
silent ulnetctl net set --all --health 1000
exits 0 "primary nid: 10.1.0.2@tcp" ulnetctl discover -t 30 10.1.0.2@tcp
silent ulnetctl route add --net tcp1 --gateway 10.1.0.2@tcp --hop -1 --prio 3
silent ulnetctl route add --net o2ib --gateway '10.1.0.[7-9]@tcp' --hop-count 2
exits 1 "errno: -17" ulnetctl route add --net o2ib --gateway '10.1.0.[5-7]@tcp'
exits 1 "errno: -113.*on no local net" ulnetctl route add --net o2ib --gateway 10.5.0.1@tcp5
silent ulnetctl route del --net o2ib --gateway 10.1.0.8@tcp
same $'10.1.0.7@tcp\n10.1.0.9@tcp' "$(query '.route[].gateway' route show --hop 2)"
silent ulnetctl route del --net o2ib
exits 0 "hop: -1.*priority: 3.*state: up" ulnetctl route show -v
exits 1 "errno: -16" ulnetctl peer del --prim_nid 10.1.0.2@tcp
same 10.1.0.9@tcp "$(ulnetctl which_nid 1@gni 10.2.0.9@tcp1 10.1.0.9@tcp)"
exits 0 "interface: eth0.*gateway: 10.1.0.2@tcp.*chosen: true.*why: ." ulnetctl trace 10.2.0.9@tcp1
exits 0 "this node 10.1.0.1@tcp on eth0.*tcp1 .routed.*through 10.1.0.2@tcp" ulnetctl graph
exits 0 '^graph lnet.*"10.1.0.2@tcp" -- "tcp1"' ulnetctl graph --dot
exits 0 "12345-10.1.0.2@tcp" ulnetctl conn_list
exits 0 "^router .*10.1.0.2@tcp +1 +0" ulnetctl table routers
exits 0 '^([0-9]+ ){10}[0-9]+$' ulnetctl table stats
exits 0 "cpt.0.:.*npages: 256.*enable: 1.*buffers:" at peer routing show
(while [[ ! -e enough ]]; do ulnetctl ping 10.1.0.2@tcp; done) &>/dev/null &
eventually holds '.interfaces[0]["send/s"] > 0 and .peers[0].nid == "10.1.0.2@tcp"' top
touch enough && wait $!

echo "peers, settings, rules"
silent ulnetctl peer add --prim_nid 10.1.0.50 --nid '10.1.0.[50-52]@tcp,7@gni' --lock_prim
silent ulnetctl peer add --prim_nid 10.1.0.50 --nid '10.1.0.[51-52]@tcp'
exits 1 "is Multi-Rail" ulnetctl peer add --prim_nid 10.1.0.50 --non_mr
exits 1 "errno: -16.*is a gateway" ulnetctl peer add --prim_nid 10.1.0.2
exits 2 "give it the first NID" ulnetctl peer add --nid 10.1.0.60
silent ulnetctl peer add --prim_nid 1@kfi --nid 2@gni,3@kfi,4@gni
same "1@kfi 3@kfi 2@gni 4@gni" "$(query '[.peer[0]["peer ni"][].nid] | join(" ")' peer show --nid 1@kfi)"
silent ulnetctl peer add --prim_nid 1@kfi --lock_prim
exits 0 "only its other NIDs go" ulnetctl peer del --prim_nid 1@kfi
same 1@kfi "$(query '.peer[0]["peer ni"][].nid' peer show --nid 1@kfi)"
silent ulnetctl peer del --prim_nid 1@kfi --force
exits 1 "no peer has" ulnetctl peer show --nid 1@kfi
exits 1 "only one NID" ulnetctl peer add --prim_nid 10.1.0.60 --nid 10.1.0.61 --non_mr
# With discovery off, a kernel exports such peers.
odd_peer='peer: [{primary nid: 10.1.0.60, Multi-Rail: False, peer ni: [8@gni]}]'
silent ulnetctl import <<<"$odd_peer"
silent ulnetctl import --del <<<"$odd_peer"
exits 1 "no peer has" ulnetctl peer show --nid 8@gni
silent ulnetctl peer del --prim_nid 10.1.0.60
exits 1 "errno: -17" ulnetctl peer add --prim_nid 10.1.0.60 --nid 10.1.0.51
silent ulnetctl peer del --prim-nid 10.1.0.50 --nid 10.1.0.51
same 3 "$(query '.peer[0]["peer ni"] | length' peer show --nid 7@gni)"
silent ulnetctl peer set --nid 10.1.0.52 --health 300
exits 0 "Peer NI recovery:.*nid-[0-9]: 10.1.0.52@tcp" ulnetctl debug recovery --peer
exits 0 "health value: 300" ulnetctl debug peer --nid 10.1.0.52
same 10.1.0.2@tcp "$(ulnetctl debug nidlist 10.1.0.1@tcp/30 10.1.0.2@tcp)"
exits 1 "is not in" ulnetctl debug nidlist 10.1.0.1@tcp/30 10.1.0.4@tcp
same fd00::/16@tcp "$(ulnetctl debug nidlist fd00::/16@tcp)"
silent ulnetctl set routing 0
exits 0 "enable: 0" ulnetctl routing show
silent ulnetctl net set --net tcp --lnd-timeout 0
exits 0 " timeout: 49" ulnetctl net show -n tcp -v
exits 0 "lnd_timeout: 49" ulnetctl global show -v
same $'1@gni\n3@gni' "$(ulnetctl debug nidlist '[1-3/2]@gni')"
silent ulnetctl <<'END'
set transaction_timeout 31   # comments and quotes are understood
set "router_ping_timeout" 20
udsp add --src tcp --priority 5
udsp add --dst *@tcp1 --rte 10.1.0.2@tcp --idx 0
udsp add --src tcp0 --priority 1
END
same "31 10" "$(query '.global | "\(.transaction_timeout) \(.lnd_timeout)"' global show)"
exits 1 "retry_count" ulnetctl set retry_count 40
same '[{"idx":0,"dst":"*@tcp1","rte":"10.1.0.2@tcp"},{"idx":1,"src":"tcp","action":{"priority":1}}]' \
  "$(ulnetctl udsp show | yq -c .udsp)"
exits 1 "a udsp rule has" ulnetctl udsp add --src tcp --rte tcp
silent ulnetctl fault drop add -s '*@tcp' -d 10.1.0.1@tcp -r 1 -m reply
exits 1 "failed to ping.*timed out" ulnetctl ping --source 10.1.0.1@tcp 10.1.0.2@tcp
eventually holds '.drop[0].reply > 0' fault drop show
silent ulnetctl fault drop del -a
silent ulnetctl fault delay add -s tcp -d 10.1.0.99 -i 5 -l 2 -p 9
same "512 2" "$(query '.delay[0] | "\(.portal_mask) \(.latency)"' fault delay show)"
silent ulnetctl fault delay del -s tcp -d 10.1.0.99
sent=$(query .statistics.send_count stats show)
silent ulnetctl stats reset
holds ".statistics.send_count < $sent" stats show || failed "stats reset left the counters"

echo "export and import"
silent ulnetctl net add --nid 10.2.0.1@tcp3 --tunable nagle=1
exits 0 "left out.*lock primary, nagle, router_ping_timeout" ulnetctl export --backup --lnetctl kernel.yaml
ulnetctl export --backup --ulnet >backup.yaml
silent ulnetctl export full.yaml
silent ulnetctl import --dry-run backup.yaml
configuration() { ulnetctl export -b --ulnet; }
cat >bad.yaml <<'END'
global: {discovery: 0}
peer: [{primary nid: 10.1.0.70}]
net: [{net type: tcp4, interfaces: eth1}, {net type: tcp5, interfaces: eth9}]
END
exits 1 "bad.yaml:3: no interface eth9" ulnetctl import bad.yaml
# This one passes every check, and fails only when the second interface is opened.
sed -i 's/interfaces: eth9/interfaces: eth0, tunables: {congestion: nonesuch}/' bad.yaml
exits 0 "~ discovery 0 .was 1" ulnetctl import --dry-run bad.yaml
exits 1 "cannot bring up 10.1.0.1@tcp5" ulnetctl import bad.yaml
same "$(<backup.yaml)" "$(configuration)"
echo 'ping: [{nids: {0: 10.1.0.2@tcp}}]' >ping.yaml
comes_to 0 "primary nid: 10.1.0.2@tcp" ulnetctl import --exec ping.yaml
exits 0 "^route:" ulnetctl import --show <<<'route:'
silent ulnetctl import --del backup.yaml
silent ulnetctl import --del backup.yaml
silent configuration
silent ulnetctl import <backup.yaml
same "$(<backup.yaml)" "$(configuration)"
stop_node node
start_node node --config full.yaml
# A full export has the discovered peers too, and they come back configured.
same "" "$(ulnetctl import --replace --dry-run backup.yaml | grep -v '^- peer')"
exits 0 "lock primary: true.*7@gni" configuration
silent ulnetctl lnet unconfigure
silent ulnetctl peer list
exits 0 "taking eth0" ulnetctl lnet configure --all
same 10.1.0.1@tcp "$(ulnetctl list_nids)"
finish
