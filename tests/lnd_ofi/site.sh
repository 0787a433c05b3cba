#!/bin/bash
# The ofi driver in lnetd, ulnetctl and lnet-selftest, on a site with a router:
#   server 10.1.0.1@ofi  --  10.1.0.2@ofi router 10.2.0.2@tcp  --  10.2.0.3@tcp, the script's host
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/../admin/common.sh"
isolate
begin
add_host server
add_host router
cable server fab0 10.1.0.1 router fab0 10.1.0.2
cable router eth0 10.2.0.2 here eth0 10.2.0.3
provider=${ULNET_OFI_PROVIDER-tcp}

# config NAME NETS [MORE]
config() { echo "{drivers: [ofi], net: [$2], ${3-}}" >"$1.yaml"; }
fabric() { echo "{net type: ofi, interfaces: fab0, tunables: {provider: '$provider', ${1-}}}"; }
config server "$(fabric)" 'route: [{net: tcp, gateway: 10.1.0.2@ofi}]'
config router "$(fabric), {net type: tcp, interfaces: eth0}" 'routing: [{enable: 1}]'
echo 'options lnet networks=tcp(eth0) routes="ofi 10.2.0.2@tcp"' >here.conf
start_node server --config server.yaml --selftest
start_node router --config router.yaml

echo "checked bulk crosses the router both ways"
for test in brw-read brw-write; do
  exits 0 '"errors":0' lnet-selftest run --config here.conf --to 10.1.0.1@ofi --test $test \
    --size 1048576 --check --seconds 0.2 --json
done
exits 0 "Nothing wrong" at router doctor -t 30 10.1.0.1@ofi
exits 0 "uses the provider $provider" at server doctor
exits 0 '"sends_offered"} [1-9]' at server metrics
exits 0 'primary nid: 10.1.0.1@ofi' on router ulnetctl ping -t 30 --tunable provider="$provider" 10.1.0.1@ofi

echo "the selftest starts its own server"
exits 0 '"errors":0.*"payload_bytes_copied":[0-9]{1,4}[,}]' lnet-selftest run --net ofi --test put \
  --option provider="$provider" --size 2048 --check --seconds 0.2 --json

echo "doctor names what is wrong"
stop_node server
exits 1 'FAIL +port.*nothing listens on TCP port 986' at router doctor -t 30 10.1.0.1@ofi
config server "$(fabric 'allow_nids: 10.1.0.9@ofi')"
start_node server --config server.yaml
exits 1 'FAIL +handshake.*not in its allow_nids' at router doctor -t 30 10.1.0.1@ofi
stop_node server
config server "$(provider=shm fabric)"
start_node server --config server.yaml
exits 1 'FAIL +handshake.*it uses the provider shm' at router doctor -t 30 10.1.0.1@ofi
exits 1 'needs the same .*PID namespace' on server unshare -pf ulnetctl ping -t 30 \
  --tunable provider=shm 10.1.0.1@ofi

echo "what cannot be served is refused"
for net in 'nid: 3@kfi' 'net type: efa, interfaces: eth0'; do
  config bad "{$net}"
  exits 1 "protocol of the kernel's efa and kfi nets" lnetd --check --config bad.yaml
done
exits 2 "protocol of the kernel's efa and kfi nets" lnet-selftest run --net efa
config bad '{net type: ofi, interfaces: eth0, tunables: {provider: none}}'
exits 1 "no provider 'none'.*here are: .*tcp" lnetd --check --config bad.yaml
echo 'net: [{net type: ofi, interfaces: eth0}]' >bad.yaml
exits 1 'drivers: \[ofi\]' lnetd --check --config bad.yaml
finish
