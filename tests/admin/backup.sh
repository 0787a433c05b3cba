#!/bin/bash
# A backup has all that the site set and nothing else, and is saved whole or not at all.
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
isolate
begin
cable node eth0 10.1.0.1 node eth1 10.2.0.1

echo "what was set comes back, even where it is the default"
cat >site.yaml <<'END'
net:
  - net type: tcp
    local NI(s):
      - interfaces: {0: eth0}
        tunables: {peer_timeout: 180}
        lnd tunables: {timeout: 20, accept: secure, accept_port: 6988, check_address: 1}
        CPT: "[0,1]"
  - net type: tcp1
    local NI(s):
      - interfaces: {0: eth1}
global: {discovery: 1, router_ping_timeout: 9}
END
start_node node --config site.yaml
exits 0 "kept, .*: accept, accept_port, check_address, router_ping_timeout" ulnetctl export -b saved.yaml
same "$(yq -S . site.yaml)" "$(yq -S . saved.yaml)"
exits 0 "left out" ulnetctl export --backup --lnetctl kernel.yaml
same '{"timeout":20}{"discovery":1}' "$(yq -cj '.net[0]["local NI(s)"][0]["lnd tunables"], .global' kernel.yaml)"

echo "what is no longer set goes"
sed -i '/peer_timeout/d; s/discovery: 1, //' site.yaml
exits 0 '' ulnetctl import --replace site.yaml
same "$(yq -S . site.yaml)" "$(ulnetctl export -b --ulnet | yq -S .)"
stop_node node

echo "module options, flags and commands count as set"
start_with node 'networks=tcp(eth0[1]) accept=none' --port 7988
silent ulnetctl import <<<'options ksocklnd allow_nids=tcp'
silent ulnetctl net set --all --conns-per-peer 2
same '{"CPT":"[1]","interfaces":{"0":"eth0"},"lnd tunables":{"accept":"none","accept_port":7988,"allow_nids":"tcp","conns_per_peer":2}}' \
  "$(ulnetctl export -b --ulnet | yq -cS '.net[0]["local NI(s)"][0]')"
stop_node node

echo "a backup of release 0.1 means the same"
start_node node --config "$here/saved/backup-0.1.yaml" --drain 0
same "$(yq -S . "$here/saved/backup-0.1.yaml")" "$(ulnetctl export -b --ulnet | yq -S .)"
exits 0 "10.1.0.1@tcp.*peer_credits: 16.*10.2.0.1@tcp1.*enable: 1.*transaction_timeout: 77" ulnetctl export

echo "a full disk leaves the old file, and no other"
mkdir small
echo precious >small/saved.yaml
chmod 640 small/saved.yaml
ln -s small/saved.yaml link.yaml
exits 1 "cannot write link.yaml" env --ignore-signal=XFSZ prlimit --fsize=1024 ulnetctl export link.yaml
same "precious saved.yaml" "$(<small/saved.yaml) $(ls -A small)"
silent ulnetctl export link.yaml
same "640 net:" "$(stat -c %a small/saved.yaml) $(head -n 1 small/saved.yaml)"
{ echo first && ulnetctl export /dev/stdout; } >both.txt
same $'first\nnet:' "$(head -n 2 both.txt)"
finish
