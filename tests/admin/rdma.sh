#!/bin/bash
# lnetd, ping and doctor on real verbs. It runs under utils/lab/with-rdma.
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
begin
read -r near far _ <<<"${ULNET_RDMA_ADDRESSES:?}"
port=(--rdma-port 20987)
net() { echo "net: [{nid: $1@o2ib${2-}}]"; }

net "$far" >peer.yaml
start_node peer -c peer.yaml "${port[@]}"
exits 0 "primary nid: $far@o2ib" ulnetctl ping -t 60 "${port[@]}" --source "$near@o2ib" "$far@o2ib"

net "$near" >node.yaml
start_node node -c node.yaml "${port[@]}"
exits 0 "primary nid: $far@o2ib" ulnetctl ping -t 60 "$far@o2ib"
exits 0 "ok +ping" ulnetctl doctor -t 60 "$far@o2ib"
exits 0 "peercredits_hiw: .*map_on_demand: .*ntx: .*conns_per_peer: 1" ulnetctl net show -v
silent ulnetctl net set --all --tunable send_path=copy
ulnetctl export >full.yaml
exits 0 "send_path: copy" cat full.yaml
exits 0 "only kernel LNet has a use for" ulnetctl import --replace --dry-run full.yaml
same "" "$(ulnetctl import --dry-run full.yaml 2>/dev/null | grep net)"

echo "the peer's net has another number"
silent at peer import --replace <(net "$far" 3)
# The first ping may leave on the connection that the peer has just closed.
comes_to 1 "FAIL +connect +.*does not have that NID" ulnetctl doctor -t 60 "$far@o2ib"
echo "nothing listens"
stop_node peer
exits 1 "FAIL +connect +.*listen" ulnetctl doctor -t 60 "$far@o2ib"
echo "too little locked memory"
stop_node node
prlimit --memlock=$((32 << 20)) setpriv --bounding-set -ipc_lock lnetd -c node.yaml --admin node.sock "${port[@]}" &>node.log &
node_pid[node]=$!
eventually test -S node.sock || finish
exits 1 "FAIL +memlock +the memlock limit is 32768 KiB" ulnetctl doctor
finish
