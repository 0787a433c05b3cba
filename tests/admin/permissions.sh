#!/bin/bash
# Who may do what through the admin socket.
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
owner=(setpriv --reuid 61001 --regid 61001 --groups 61100)
monitor=(setpriv --reuid 61002 --regid 61002 --groups 61100)
stranger=(setpriv --reuid 61003 --regid 61003 --clear-groups)
"${owner[@]}" true || skip "only root can act as other users"
begin
chmod 1777 .
cp "$programs"/{lnetd,ulnetctl} .

"${owner[@]}" ./lnetd --admin node.sock --admin-group 61100 &>node.log &
node_pid[node]=$!
eventually test -S node.sock
silent "${owner[@]}" ./ulnetctl set retry_count 1
silent ./ulnetctl peer add --prim_nid 1@gni
before=$(ulnetctl export)

for look in "net show -v" "peer list" "global show" "export --backup" "stats show" metrics; do
  # shellcheck disable=SC2086
  exits 0 . "${monitor[@]}" ./ulnetctl $look
done
for change in "set retry_count 3" "peer del --prim_nid 1@gni" "lnet unconfigure" "stats reset" \
  "udsp add --src tcp" "fault drop add -s tcp -d tcp -r 1" "ping 0@lo" import; do
  # shellcheck disable=SC2086
  exits 1 "errno: -1[^0-9].*only for the user" "${monitor[@]}" ./ulnetctl $change <<<'global: {discovery: 0}'
done
exits 1 "above the limit" "${monitor[@]}" ./ulnetctl import < <(yes '# filler' | head -n 200000)
exits 1 "errno: -13" "${stranger[@]}" ./ulnetctl net show
# A careless chmod lets others look, and still not change.
chmod 666 node.sock
exits 1 "only for the user" "${stranger[@]}" ./ulnetctl set discovery 0
same "$before" "$(ulnetctl export)"

stop_node node
"${owner[@]}" ./lnetd --admin node.sock &>node.log &
node_pid[node]=$!
eventually test -S node.sock
exits 1 "errno: -13" "${monitor[@]}" ./ulnetctl net show
finish
