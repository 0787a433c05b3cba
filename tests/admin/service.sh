#!/bin/bash
# lnetd as a service: checking, waiting, readiness, reloading, metrics and stopping.
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
isolate
begin
add_host peer

echo "checking"
cat >site.yaml <<'END'
net:
  - net type: tcp
    interfaces: eth0
END
printf 'global:\n  discovry: 1\n  retry_count: x\n' >bad.yaml
exits 1 "bad.yaml:2.*bad.yaml:3.*site.yaml:3: no interface eth0" lnetd --check -c site.yaml -c bad.yaml
echo '{drivers: [o2ib], net: [{nid: 127.0.0.1@o2ib, lnd tunables: {send_path: chain, send_sge: 1}}]}' >rdma.yaml
exits 1 "rdma.yaml:1: .*send_path=chain needs send_sge above 1" lnetd --check -c rdma.yaml
exits 1 "cannot read absent.yaml" lnetd --check -c absent.yaml
exits 2 "did you mean '--config'" lnetd --confg site.yaml
exits 2 "invalid value '70000'" lnetd --port 70000
exits 1 "waiting up to 1 s.*error: site.yaml:3" lnetd -c site.yaml --admin node.sock --wait 1

echo "a late interface"
socat -u UNIX-RECV:notify.sock OPEN:notified.log,creat &
host_pid[systemd]=$!
eventually test -S notify.sock
NOTIFY_SOCKET=$scratch/notify.sock launch_node node -c site.yaml --wait 300 --metrics 127.0.0.1:9988
eventually grep -q STATUS=waiting notified.log
[[ ! -e node.sock && $(<notified.log) != *READY* ]] || failed "ready with no interface"
cable node eth0 10.1.0.1 peer eth0 10.1.0.2
eventually grep -q READY=1 notified.log
same 10.1.0.1@tcp "$(ulnetctl list_nids)"
same 1 "$(grep -c '10.1.0.1@tcp.*eth0' node.log)"
echo 'options lnet routes="o2ib 2 10.1.0.9" forwarding=enabled' >routes.conf
same $'net 10.1.0.1@tcp on eth0\nroute o2ib via 10.1.0.9@tcp hop 2 priority 0\nrouting on' \
  "$(lnetd --check -c site.yaml -c routes.conf 2>&1)"

echo "ports and sockets that are taken or denied"
exits 1 "holds the port.*--port" lnetd -c site.yaml --admin other.sock
# Like kernel LNet, this listener lacks SO_REUSEADDR. It closes first, which leaves TIME_WAIT.
socat -u /dev/null TCP-LISTEN:7990,reuseaddr=0 &
socat -u TCP:10.1.0.1:7990,retry=100,interval=0.1 /dev/null
wait $!
exits 1 "no listener.*for a minute$" lnetd -c site.yaml --admin other.sock --port 7990
exits 1 "another node listens" lnetd --admin node.sock
exits 1 "is no socket" lnetd --admin site.yaml
unprivileged=(setpriv --bounding-set -all)
exits 1 "CAP_NET_BIND_SERVICE.*--port" on peer "${unprivileged[@]}" lnetd -c site.yaml --admin peer.sock
"${unprivileged[@]}" lnetd -c site.yaml --admin high.sock --port 7988 &>high.log &
node_pid[high]=$!
eventually test -S high.sock
exits 0 "primary nid: 10.1.0.1@tcp" on peer "${unprivileged[@]}" ulnetctl ping --alone --port 7988 -t 30 10.1.0.1
stop_node high
exits 0 '"errno":71' socat -t 30 - UNIX:node.sock <<<'{"version": 1, "command": 7'

echo "reloading"
start_node peer -c site.yaml --selftest
exits 0 "10.1.0.2@tcp" ulnetctl discover -t 30 10.1.0.2@tcp
connections() { ss -Htn state established dst 10.1.0.2 | awk '{ print $3, $4 }' | sort; }
before=$(connections)
[[ -n $before ]] || failed "no connection to keep"
reload() {
  : >node.log
  kill -HUP "${node_pid[node]}"
  eventually grep -qa -- "$1" node.log
}
cp site.yaml plain.yaml
silent ulnetctl reload
echo 'route: [{net: o2ib, gateway: 10.1.0.9}]' >>site.yaml
exits 0 '^\+ route o2ib via 10.1.0.9@tcp' ulnetctl reload --dry-run
silent ulnetctl route show
exits 0 '^\+ route o2ib via 10.1.0.9@tcp' ulnetctl reload
silent ulnetctl route del --net o2ib
reload "reloaded, with 1 changes"
echo 'global: {discovery: 0, nonsense: 1}' >>site.yaml
reload "the old configuration stays"
exits 1 "site.yaml:5: invalid key .nonsense" ulnetctl reload
same "o2ib 1" "$(query '.route[].net' route show) $(query .global.discovery global show)"
cp plain.yaml site.yaml
reload "site.yaml: all routes would go"
exits 1 "all routes would go" lnetd --check -c site.yaml --admin node.sock
exits 1 "all routes would go" ulnetctl reload
exits 0 "^- route o2ib" ulnetctl reload --force --dry-run
same o2ib "$(query '.route[].net' route show)"
echo 'route: []' >>site.yaml
exits 0 "^net 10.1.0.1@tcp on eth0$" lnetd --check -c site.yaml --admin node.sock
reload "- route o2ib"
silent ulnetctl route show
: >site.yaml
reload "site.yaml: the file is empty, and the node would change (- net 10.1.0.1@tcp"
exits 1 "the file is empty, and" ulnetctl import --replace site.yaml
exits 0 "the file is empty" ulnetctl import --replace site.yaml plain.yaml
exits 1 "nothing but comments" ulnetctl import --replace <<<'# no nets'
exits 1 "the last net, tcp, would go" ulnetctl import --replace <<<'net:'
exits 0 "- .*10.1.0.1@tcp" ulnetctl import --replace --dry-run <<<'net: []'
exits 0 "- .*10.1.0.1@tcp" ulnetctl import --replace --force --dry-run <<<'# no nets'
cp plain.yaml site.yaml
same "" "$(comm -23 <(echo "$before") <(connections))"

start_node piped --port 7989 -c <(cat site.yaml)
kill -HUP "${node_pid[piped]}"
eventually grep -q reloaded piped.log
same 10.1.0.1@tcp "$(at piped list_nids)"
stop_node piped

echo "metrics"
ulnetctl route add --net o2ib --gateway 10.1.0.2
ulnetctl set routing 1
exits 0 "10.1.0.2@tcp" ulnetctl ping -t 30 10.1.0.2@tcp
curl -sf --noproxy '*' http://127.0.0.1:9988/metrics >metrics.txt
if command -v promtool >/dev/null; then
  silent promtool check metrics <metrics.txt
else
  echo "There is no promtool, so the format of the metrics is not checked."
fi
exits 0 'ulnet_ni_health.nid="10.1.0.1@tcp". 1000.*duration_seconds_count.operation="get". [1-9].*ulnet_route_up' \
  cat metrics.txt
exits 22 '' curl -sf --noproxy '*' http://127.0.0.1:9988/other

echo "the link goes down and comes back"
status='.net[0]["local NI(s)"][0].status'
on peer ip link set eth0 down
eventually holds "$status == \"down\"" net show -n tcp
on peer ip link set eth0 up
eventually holds "$status == \"up\"" net show -n tcp

echo "stopping"
stop_node node
[[ ! -e node.sock ]] || failed "the socket is left"
eventually grep -q STOPPING=1 notified.log
# Its pings to a gateway that does not answer are no reason to stay.
start_with node 'networks=tcp(eth0) routes="o2ib 10.1.0.9"' --drain 30
stop_node node
[[ $(<node.log) != *"in progress"* ]] || failed "an idle node waited for its own pings"
start_node node
exits 1 "not started from files" ulnetctl reload
kill -KILL "${node_pid[node]}"
wait "${node_pid[node]}" 2>/dev/null
launch_node node
eventually ulnetctl net show
finish
