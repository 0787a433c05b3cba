#!/bin/bash
# What sites' scripts type: lctl's commands, and ulnetctl under the names lctl and lnetctl.
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
isolate
begin
PATH=$programs/../lustre-names:$PATH
add_host peer
cable node eth0 10.1.0.1 peer eth0 10.1.0.2
start_with peer 'networks=tcp(eth0),tcp7(eth0) forwarding=enabled' --drain 0
start_with node 'networks=tcp3(eth0),tcp(eth0)'

echo "nets"
same "LNET ready to unload" "$(lctl network down)"
exits 1 "Network is down" lctl list_nids
same "LNET configured" "$(ulnetctl net up)"
same $'0@lo\n10.1.0.1@tcp3\n10.1.0.1@tcp' "$(lctl list_nids all)"
exits 1 "expected up, down or a net" lctl network sideways
exits 2 "has only LNet's commands" lctl get_param version
silent lctl mark $'two\nlines' --and -options
exits 0 "mark: two lines --and -options" cat node.log

echo "ping"
listed=$'12345-0@lo\n12345-10.1.0.2@tcp\n12345-10.1.0.2@tcp7'
same "$listed" "$(lctl ping 10.1.0.2@tcp 30)"
same "$listed" "$(ulnetctl ping --lctl 10.1.0.2@tcp 30 12345)"
same 10.1.0.2@tcp "$(lctl which_nid 1@gni 10.1.0.2@tcp)"

echo "routes"
exits 2 "needs --net" lctl add_route 10.1.0.2@tcp
silent lctl --net tcp7 add_route 10.1.0.2@tcp 1 5
silent lctl <<<$'network tcp8\nadd_route 10.1.0.2@tcp -1\nadd_route 10.1.0.9@tcp'
exits 1 "errno: -17" ulnetctl add_route --net tcp7 10.1.0.2@tcp
same "$(printf 'net %18s hops 1 gw %32s up pri 5' tcp7 10.1.0.2@tcp)" "$(lctl show_route | grep tcp7)"
silent lctl --net tcp8 del_route 10.1.0.9@tcp
same 2 "$(lctl route_list | wc -l)"
silent lctl del_route 10.1.0.2@tcp
silent lctl show_route
exits 1 "no route through" lctl del_route 10.1.0.2@tcp

echo "fault rules"
silent lctl net_drop_add -s tcp -d 10.1.0.99 -r 2
silent lctl net_delay add -s tcp -d 10.1.0.99 -r 2 -l 1
exits 0 "^drop:.*rate: 2" lctl net_drop_list
silent lctl net_drop del -a
silent lctl net_delay_del -a

echo "lnetctl's layout, and its backups"
exits 0 $'\n-     net type: tcp\n      local NI.s.:\n      -     nid: 10.1.0.1@tcp\n' lnetctl net show
exits 0 "--lnd-timeout:" lnetctl net set -h
lnetctl export --backup >backup.yaml
same "1 180 null" "$(yq '.global.discovery, (.net[0]["local NI(s)"][0].tunables | .peer_timeout, .credits)' \
  backup.yaml | xargs)"
same null "$(ulnetctl export --backup | yq .global)"
silent lnetctl import --replace --dry-run backup.yaml
finish
