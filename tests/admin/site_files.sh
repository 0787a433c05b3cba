#!/bin/bash
# Files of real sites and output of kernel Lustre, from the folder that ULNET_SHARED_DIR names:
#   configs/NAME.yaml or NAME.conf, with the facts that it must give in NAME.expect
#   captures/lnetctl-*.txt and export-*.yaml, whose keys and nesting we must match
# shellcheck source=tests/admin/common.sh
source "$(dirname "$0")/common.sh"
[[ -d ${ULNET_SHARED_DIR-}/configs ]] || skip "ULNET_SHARED_DIR names no folder with configs/"
shared=$(realpath "$ULNET_SHARED_DIR")
isolate
begin
add_host router
add_host far
cable node eth0 192.0.2.1 router eth0
cable node eth1 198.51.100.1 far unused1
cable node eth2 203.0.113.1 far unused2

# shellcheck disable=SC2016 # The variable is jq's.
facts() {
  query '(.net[]["local NI(s)"][].nid | select(. != "0@lo") | "nid \(.)"),
    (.route[] | "route \(.net) \(.gateway)"),
    (.peer[] | .["primary nid"] as $p | ["peer", $p] + ([.["peer ni"][].nid] - [$p] | sort) | join(" ")),
    (.global | to_entries[] | "global \(.key) \(.value)"),
    (select(.routing) | "routing 1")' export | sort
}

expected_facts() {
  jq -Rr 'split(" ") | if .[0] == "peer" then .[:2] + (.[2:] | sort) else . end | join(" ")' "$1" | sort
}

# check_file FILE EXPECT
check_file() {
  local word empty
  word=$(sed -n 's/^error //p' "$2")
  start_node node --drain 0
  if [[ -n $word ]]; then
    empty=$(facts)
    exits 1 "$word" ulnetctl import "$1"
    same "$empty" "$(facts)"
  else
    exits 0 '' ulnetctl import "$1"
    same "" "$(comm -23 <(expected_facts "$2") <(facts))"
    same "$(expected_facts "$2" | grep -E '^(nid|rout)')" "$(facts | grep -E '^(nid|rout)')"
    same "" "$(ulnetctl import --dry-run "$1" 2>/dev/null)"
  fi
  stop_node node
}

for file in "$shared"/configs/*.{yaml,conf}; do
  echo "${file##*/}"
  check_file "$file" "${file%.*}.expect"
  { printf '\xef\xbb\xbf'; sed 's/$/ \r/' "$file"; } >"retyped.${file##*.}"
  check_file "retyped.${file##*.}" "${file%.*}.expect"
done

echo "the set-up of the captures"
ip address flush dev eth1
ip address flush dev eth0
ip address replace 192.0.2.11/24 dev eth0
on router ip address add 192.0.2.12/24 dev eth0
cable router eth1 198.51.100.12 far eth0 198.51.100.13
start_node router --config "$shared/captures/export-router.yaml" --drain 0
start_node node --config "$shared/captures/export-client.yaml" --drain 0

# Every path of keys, in the order of first appearance.
shape() { yq -r '[paths | map(strings) | join("/")] | .[]' | awk '!seen[$0]++'; }

# compare NODE FILE: runs each captured command that succeeded.
compare() {
  local block words
  csplit -sz -f "$1-" "$2" '/^\$ lnetctl/' '{*}'
  for block in "$1"-[0-9]*; do
    read -ra words <"$block"
    echo "${words[*]:2}"
    if grep -q '^\[exit' "$block"; then
      # 2.17 makes errno and descr siblings of the object; we keep the older nesting.
      exits 1 "errno: -[0-9]+.*descr: " at "$1" "${words[@]:2}"
    elif [[ ${words[2]} == debug ]]; then
      exits 0 '' at "$1" "${words[@]:2}"
    elif [[ ${words[2]} == export ]]; then
      # These nodes were given a timeout, which lnetctl's backup drops and ours keeps.
      same "$(tail -n +2 "$block" | shape)" \
        "$(at "$1" "${words[@]:2}" | shape | grep -v 'lnd tunables/timeout$')"
    else
      same "$(tail -n +2 "$block" | shape)" "$(at "$1" "${words[@]:2}" | shape)"
    fi
  done
}
eventually ulnetctl discover --force 192.0.2.12@tcp
same "$(shape <"$shared/captures/export-client.yaml")" "$(at node export | shape)"
same "$(shape <"$shared/captures/export-router.yaml")" "$(at router export | shape)"
compare router "$shared/captures/lnetctl-router.txt"
compare node "$shared/captures/lnetctl-client.txt"

echo "kernel backups"
for name in router node; do
  silent at $name import --replace --dry-run <(at $name export --backup)
  tail -n +2 "$(grep -l 'export --backup' $name-[0-9]*)" >backup.yaml
  silent at $name import --replace backup.yaml
  same "$(yq -S '.peer |= sort_by(.["primary nid"])' backup.yaml)" \
    "$(at $name export --backup | yq -S '.peer |= sort_by(.["primary nid"])')"
done
finish
