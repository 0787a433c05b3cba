#!/bin/bash
# Driver modules in lnetd and in the conformance suite. The second argument is their folder.
modules=$(realpath "$2")
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/../admin/common.sh"
begin
prefix=ulnet-test-${scratch##*.}
mkdir site
cp "$modules"/*.so site/

# nsenter needs privilege, and these nodes need no namespace.
launch_node() {
  lnetd --admin "$1.sock" "${@:2}" &>"$1.log" &
  node_pid[$1]=$!
}

# config MODULE NID
config() {
  printf 'drivers:\n  - %s\nnet:\n  - nid: %s\n    lnd tunables:\n      prefix: %s\n' "$@" "$prefix"
}

exits 0 'All tests passed' ulnet-conformance site/unix.so 1@ext 2@ext --tunable prefix="$prefix"
exits 1 'FAILED' ulnet-conformance site/numbered_driver.so '1@<200:0>' '2@<200:0>' -- 'a ping*'
exits 2 'serves ext, not tcp' ulnet-conformance site/unix.so 192.0.2.1@tcp 2@ext

config ./unix.so 1@ext >site/one.yaml
start_node one --config site/one.yaml
start_node two --workers 3 --config <(config "$scratch/site/unix.so" 2@ext | sed 's/$/\r/; s/^d/D/')
exits 0 'primary nid: 2@ext' at one ping -t 30 2@ext
exits 0 'primary nid: 1@ext' at two discover 1@ext
exits 0 '1@ext is up' at one doctor -t 30 2@ext
exits 1 'refused' at one ping -t 30 3@ext

silent at one net add --nid 7@ext1 --tunable prefix="$prefix"
exits 1 '7@ext1 exists already' at one net add --nid 7@ext1
exits 1 'an interface of ext2 needs one' at one net add --net ext2
silent at one route add --net tcp9 --gateway 2@ext
at one export --backup >saved.yaml
silent at one net del --net ext1
silent at one import saved.yaml
same "$(cat saved.yaml)" "$(at one export --backup)"
kill -HUP "${node_pid[one]}"
eventually grep -q reloaded one.log
same '0@lo 1@ext' "$(at one --json net show | jq -r '[.. | .nid? // empty] | join(" ")')"

printf 'drivers: ./numbered_driver.so\nnet:\n  - nid: ab@<200:1>\n    interfaces: card0\n' >site/three.yaml
start_node three --config site/three.yaml
exits 0 'ab@<200:1>.*card0' at three net show
at three export --backup >saved.yaml
exits 0 "^net " lnetd --check --config site/three.yaml --config saved.yaml

# refuses PATTERN MODULE
refuses() {
  config "$2" 4@ext >site/bad.yaml
  exits 1 "site/bad.yaml:$1" lnetd --check --config site/one.yaml --config site/bad.yaml
}
cp site/unix.so site/twin.so
refuses '2: .*built for ulnet [0-9.]+999; build it again' ./other_release_driver.so
refuses '2: .*no absent.so in /' absent
refuses '2: .*one.yaml: ' ./one.yaml
refuses '2: .*has no ULNET_DRIVER_MODULE' "$(ldd site/unix.so | grep -o '/.*libulnet\S*')"
refuses '2: .*serves ext, and so does' ./twin.so
refuses '2: .*invalid' 'path: ./unix.so'
LC_ALL=C sed 's/ULNET_CXX_[0-9]/ULNET_CXX_X/g' site/unix.so >site/old.so
refuses '2: .*built for another release' ./old.so
tail -n +3 site/one.yaml >site/bad.yaml
exits 1 "no driver for ext .*'drivers'" lnetd --check --config site/bad.yaml
finish
