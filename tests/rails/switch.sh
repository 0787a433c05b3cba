# shellcheck shell=bash disable=SC2154 # The sourcing script has $scratch.
# The script's own network namespace is a set of switches, and each node has a namespace that is
# cabled to them. A cable is named NODE followed by the number of the node's device.

make_switches() {
  nft -f - <<<'table netdev faults {}'
  ip link add switch0 up type bridge
  ip link add switch1 up type bridge
}

inside() { nsenter --net="$scratch/$1.net" "${@:2}"; }

# make_host NAME SWITCH:ADDRESS...
make_host() {
  local name=$1 index=0 plug
  shift
  : >"$scratch/$name.net"
  unshare --net="$scratch/$name.net" ip link set lo up
  # What docs/tcp.md asks for where two devices share a subnet.
  inside "$name" sh -c 'cd /proc/sys/net/ipv4/conf/all && echo 1 >arp_ignore && echo 2 >arp_announce'
  for plug; do
    ip link add "$name$index" up master "switch${plug%:*}" type veth \
      peer name "eth$index" netns "$scratch/$name.net"
    inside "$name" ip -batch - <<<"address add ${plug#*:}/24 dev eth$index
      link set eth$index up"
    index=$((index + 1))
  done
}

# The node's device loses its carrier.
unplug() { ip link set "$1" down; }
plug() { ip link set "$1" up; }

# The cables lose every packet both ways, and nothing tells the node.
silence() {
  local cable
  for cable; do
    echo "add chain netdev faults $cable-in { type filter hook ingress device $cable priority 0; policy drop; }"
    echo "add chain netdev faults $cable-out { type filter hook egress device $cable priority 0; policy drop; }"
  done | nft -f -
}
end_silence() { nft -f - <<<'delete table netdev faults; table netdev faults {}'; }

# Both ways, as the switch saw them.
cable_bytes() { awk -v name="$1:" '$1 == name { printf "%.0f", $2 + $10 }' /proc/net/dev; }
