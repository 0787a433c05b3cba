#!/bin/bash
# tls_tools.sh LNET_SELFTEST LNETD ULNETCTL: TLS as an admin sets it up.
here=$(dirname "$0")
# shellcheck source=tests/selftest/common.sh
source "$here/../selftest/common.sh"
lnetd=$2 ulnetctl=$3

"$here/certificates" "$work" make_ca test
"$here/certificates" "$work" make_node node URI:lnet:127.0.0.0/8@tcp
measures '.settings.options.tls_ca' --tls "$work" --test brw-write --size 1m --check
refuses 'needs --net tcp' run --tls "$work" --net o2ib

cat >"$work/lnet.conf" <<END
options ksocklnd tls_certificate=$work/node.pem tls_key=$work/node.key tls_ca=$work/ca.pem
END
cat >"$work/lnet.yaml" <<END
net:
  - net type: tcp
    local NI(s):
      - nid: $subnet.1@tcp
        lnd tunables:
          tls_certificate: $work/node.pem
          tls_key: $work/node.key
          tls_ca: $work/ca.pem
          allow_nids: 127.0.0.0/8@tcp 192.0.2.[1,5-9]@tcp
END
"$lnetd" --check --config "$work/lnet.conf"
"$lnetd" --config "$work/lnet.yaml" --admin "$work/admin" --port "$port" --selftest 2>"$work/log" &
started+=("$!")
eventually test -S "$work/admin"
export ULNET_ADMIN=$work/admin

measures true --tls "$work" --to "$subnet.1@tcp" --port "$port"
exits 1 run --to "$subnet.1@tcp" --port "$port"
complains 'it requires TLS'
eventually grep -q 'it does not use TLS' "$work/log"

"$ulnetctl" export --backup >"$work/out"
prints "tls_key: .?$work/node.key"
"$ulnetctl" import "$work/out"
! grep -qF "$(sed -n 2p "$work/node.key")" "$work/out" "$work/log" || fail 'the key was shown'

! "$ulnetctl" net add --nid "$subnet.2@tcp1" >"$work/err" 2>&1 \
  --tunable "tls_certificate=$work/node.pem,tls_key=$work/node.key,tls_ca=$work/ca.pem" ||
  fail 'a certificate for another net was taken'
complains 'node.pem: it is for 127.0.0.0/8@tcp'
