#!/bin/bash
# Usage: cluster_lab.sh LNET_SELFTEST [ssh] [slurm] [slow-link] [browser]
#
# The selftest on 64 hosts that are network namespaces. It needs root, and openssh-server, slurmctld,
# slurmd, slurm-client, munge, nftables and chromium, so ctest does not run it. Its servers live in
# namespaces of its own, and end with it. REPORT_DIR keeps the report and a screenshot.
if [[ ${1-} != --inside ]]; then
  exec unshare --net --mount --uts --pid --fork --mount-proc --kill-child "$0" --inside "$@"
fi
shift
# shellcheck source=tests/selftest/common.sh
source "$(dirname "$0")/common.sh"
selftest=$(realpath "$selftest")
PATH=$PATH:/usr/sbin:/sbin
report_dir=${REPORT_DIR:-$work}
halves=(--from 'node[01-32]' --to 'node[33-64]' --distribute 2:2 --test brw-write --size 64k --check
  --rate 20 --wait sleep --timeout 20 --json)

build_hosts() {
  local number host
  mount -t tmpfs tmpfs /run
  hostname head
  ip link set lo up
  ip link add switch up type bridge
  ip address add 198.18.0.254/24 dev switch
  printf '127.0.0.1 localhost\n198.18.0.254 head\n' >"$work/hosts"
  for number in {1..64}; do
    printf -v host node%02d "$number"
    ip netns add "$host"
    ip link add "$host" master switch up type veth peer eth0 netns "$host"
    ip -n "$host" -batch - <<<"link set lo up
      link set eth0 up
      address add 198.18.0.$number/24 dev eth0"
    echo "198.18.0.$number $host" >>"$work/hosts"
  done
  mount --bind "$work/hosts" /etc/hosts
}

agents_on() {
  local pid
  for pid in $(ip netns pids "$1"); do
    [[ $(readlink "/proc/$pid/exe") != "$selftest" ]] || echo "$pid"
  done
}
has_agent() { [[ $(agents_on "$1") ]]; }
has_no_agent() { ! has_agent "$1"; }
is_sending() { (($(ip netns exec "$1" cat /sys/class/net/eth0/statistics/tx_bytes) > $2)); }
await_traffic() {
  local before
  before=$(ip netns exec "$1" cat /sys/class/net/eth0/statistics/tx_bytes)
  eventually is_sending "$1" $((before + 1000000))
}

# run_64 LAUNCHER
run_64() {
  local host
  exits 0 run --launch "$1" "${halves[@]}" --seconds 3
  holds '.errors == 0 and ([.nodes[] | select(.cpu.ns_per_op > 0)] | length) == 64'

  echo "A node that is killed is named, and the other 63 are reported."
  background run run --launch "$1" "${halves[@]}" --seconds 600 --warmup 0
  await_traffic node32
  kill -KILL "$(agents_on node40)"
  await_traffic node32
  kill -INT "$pid"
  ends 1 run "$pid"
  complains '198.18.0.40@tcp failed'
  holds '([.nodes[] | select(.cpu.ns_per_op > 0)] | length) == 63
         and ([.flows[] | select(.errors > 0).to] | unique) == ["198.18.0.40@tcp"]'

  echo "A console that is killed leaves no agent."
  background run run --launch "$1" "${halves[@]}" --seconds 600 --warmup 0
  await_traffic node32
  kill -KILL "$pid"
  for host in node{01..64}; do eventually has_no_agent "$host"; done
}

check_ssh() {
  local host
  mkdir -p /run/sshd
  ssh-keygen -q -t ed25519 -N '' -f "$work/key"
  echo "* $(<"$work/key.pub")" >"$work/known_hosts"
  printf '%s\n' "IdentityFile $work/key" 'IdentitiesOnly yes' "UserKnownHostsFile $work/known_hosts" \
    'KexAlgorithms curve25519-sha256' >"$work/ssh_config"
  mount --bind "$work/ssh_config" /etc/ssh/ssh_config
  for host in node{01..64}; do
    ip netns exec "$host" unshare --uts sh -c "hostname $host && exec \"\$@\"" sh /usr/sbin/sshd -f /dev/null \
      -h "$work/key" -o "AuthorizedKeysFile=$work/key.pub" -o StrictModes=no -o PidFile=none
  done
  run_64 ssh
}

slurm_is_up() { [[ $(sinfo --noheader --format %T 2>/dev/null) == idle ]]; }

check_slurm() {
  mkdir -p /run/munge /run/slurm
  mungekey --keyfile /run/munge/key
  munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
  export SLURM_CONF=/run/slurm/slurm.conf
  cat >$SLURM_CONF <<END
ClusterName=lab
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldLogFile=/run/slurm/slurmctld.log
SlurmdLogFile=/run/slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=head CPUs=256
PartitionName=all Nodes=head Default=YES
END
  slurmctld
  slurmd
  eventually slurm_is_up
  measures '.nodes[1].host == "head"' --launch srun --to head --wait sleep
  # Slurm has one node, so each task steps into the namespace of its host.
  run_64 'srun --ntasks=1 --unbuffered --quiet ip netns exec {host}'
}

survey_six() {
  exits "$1" survey --launch 'ip netns exec {host}' --to 'node[01-06]' --wait sleep --timeout 30 \
    --seconds 0.2 --parallel 1 --slow 25 --json --output "$report_dir/survey.json"
}

# slow_down HOST MATCH: drops what exceeds 5 MB/s.
slow_down() {
  ip netns exec "$1" nft -f - <<END
flush ruleset
table ip slow { chain in { type filter hook input priority 0; $2 limit rate over 5 mbytes/second drop; }; }
END
}

check_slow_link() {
  survey_six 0
  slow_down node05 ''
  survey_six 1
  holds '[.findings[] | [.kind, .from]] == [["node", "198.18.0.5@tcp"]]'
  slow_down node05 'ip saddr 198.18.0.2'
  survey_six 1
  holds '[.findings[] | [.kind, .from, .to]] == [["link", "198.18.0.2@tcp", "198.18.0.5@tcp"]]'
}

# After slow-link. The namespace has no route out, so the page is rendered with no network.
check_browser() {
  local -a browser=(chromium --headless --no-sandbox --disable-gpu "--user-data-dir=$work/profile"
    --enable-logging=stderr "file://$report_dir/report.html")
  jq '.sweep[-1].nodes[0].host = "<img src=x onerror=alert(1)>"' "$report_dir/survey.json" >"$work/hostile.json"
  exits 0 techniques --net tcp --seconds 3 --timeout 30 --output "$work/techniques.json"
  exits 0 report "$work/hostile.json" "$work/techniques.json" --output "$report_dir/report.html"
  "${browser[@]}" --dump-dom >"$work/out" 2>"$work/err"
  prints '&lt;img src=x onerror'
  ! grep CONSOLE "$work/err" || fail "the browser's console is not empty"
  "${browser[@]}" --window-size=1200,2700 "--screenshot=$report_dir/report.png" &>"$work/err"
}

shift
(($# > 0)) || set -- ssh slurm slow-link browser
build_hosts
for part; do
  echo "== $part"
  "check_${part//-/_}"
done
