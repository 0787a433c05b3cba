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
options lnet networks=tcp(lo)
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

# succeeds COMMAND..., and is_refused PATTERN COMMAND...
succeeds() { "$@" >"$work/out" 2>"$work/err" || fail "$* failed"; }
is_refused() {
  ! "${@:2}" >"$work/out" 2>"$work/err" || fail "${*:2} succeeded"
  complains "$1"
}
files() { echo "tls_certificate=$1.pem,tls_key=$1.key,tls_ca=${2:-$work/ca.pem}"; }
probe=("$ulnetctl" ping --alone --timeout 60 --port "$port" "$subnet.1@tcp")

echo "a probe with the right certificate, none, or a wrong one"
succeeds "${probe[@]}" --tunable "$(files "$work/node")"
is_refused 'it requires TLS' "${probe[@]}"
mkdir "$work/other"
"$here/certificates" "$work/other" make_ca other
"$here/certificates" "$work/other" make_node node URI:lnet:127.0.0.0/8@tcp
cat "$work/ca.pem" "$work/other/ca.pem" >"$work/both.pem"
is_refused 'it refused our certificate: .*unknown ca' \
  "${probe[@]}" --tunable "$(files "$work/other/node" "$work/both.pem")"
eventually grep -q 'no CA in tls_ca has signed it' "$work/log"
succeeds "$ulnetctl" doctor
prints 'certificate .* lasts until 2'
succeeds "$ulnetctl" metrics
prints 'driver_property.*tls_expires'

echo "the doctor names a gateway that tls_routers lacks"
succeeds "$ulnetctl" route add --net tcp7 --gateway "$subnet.7@tcp"
for target in '' 192.0.2.1@tcp7; do
  is_refused "gateway $subnet.7@tcp .*tls_routers" "$ulnetctl" doctor ${target:+"$target"}
done
succeeds "$ulnetctl" route del --net tcp7

echo "either export brings TLS and the list of peers back"
for form in --backup ''; do
  succeeds "$ulnetctl" export ${form:+"$form"}
  cp "$work/out" "$work/saved.yaml"
  ! grep -qF "$(sed -n 2p "$work/node.key")" "$work/out" "$work/log" || fail 'the key was shown'
  succeeds "$ulnetctl" net del --net tcp
  succeeds "$ulnetctl" import "$work/saved.yaml"
  succeeds "$ulnetctl" net show -v
  prints 'allow_nids: .*192.0.2..1,5-9.@tcp'
  is_refused 'it requires TLS' "${probe[@]}"
  succeeds "${probe[@]}" --tunable "$(files "$work/node")"
done
succeeds "$ulnetctl" net set --all --tunable allow_nids=none
is_refused 'not in allow_nids' "$ulnetctl" doctor --timeout 60 "$subnet.9@tcp"
succeeds "$ulnetctl" net set --all --tunable allow_nids=127.0.0.0/8@tcp,o2ib,nagle=0
succeeds "$ulnetctl" net show -v
prints 'allow_nids: 127.0.0.0/8@tcp o2ib'

echo "bad files are refused before the interface is touched"
"$here/certificates" "$work" make_node stranger URI:lnet:192.0.2.1@tcp
cp "$work/node.key" "$work/expired.key"
cp "$work/node.key" "$work/absent.key"
openssl req -new -key "$work/node.key" -subj /CN=old -addext "subjectAltName=IP:$subnet.1" |
  openssl x509 -req -copy_extensions copy -CA "$work/ca.pem" -CAkey "$work/ca.key" -days 0 \
    -out "$work/expired.pem"
has_expired() { [[ $(openssl verify -CAfile "$work/ca.pem" "$1" 2>&1) == *"has expired"* ]]; }
eventually has_expired "$work/expired.pem"
succeeds "${probe[@]}" --tunable "$(files "$work/node")"
while read -r name reason; do
  sed "s|$work/node|$work/$name|" "$work/lnet.yaml" >"$work/bad.yaml"
  reason="bad.yaml:4: tls_certificate $work/$name.pem: .*$reason"
  is_refused "$reason" "$lnetd" --check --config "$work/bad.yaml"
  is_refused "$reason" "$lnetd" --config "$work/bad.yaml" --admin "$work/second" --port "$port"
  is_refused "$reason" "$ulnetctl" import "$work/bad.yaml"
done <<END
absent No such file
expired certificate has expired
other/node unable to get local issuer
stranger is for 192.0.2.1@tcp, not for $subnet.1@tcp
END
succeeds "$ulnetctl" metrics
prints 'name="tls_sessions". [1-9]'
