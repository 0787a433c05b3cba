#!/bin/bash
# The part of service.sh that runs in the guest: service-guest.sh ROOT PACKAGES OLDER_PACKAGES
# lnetd is a router there, between a TCP net on the device late0 and an RDMA net on Soft-RoCE.
set -Eeuo pipefail
root=$1 packages=$2 older=$3
read -r router far <<<"$ULNET_RDMA_ADDRESSES"

inside() { nsenter --target "$init" --mount --pid --cgroup -- "$@"; }
unit() { inside systemctl show --value --property "$1" lnetd; }
is() { [[ $(unit "$1") =~ $2 ]]; }
eventually() {
  local deadline=$((SECONDS + 120))
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || { "$@"; return; }
    sleep 1
  done
}
logged() { inside journalctl --quiet --output cat --unit lnetd --grep "$1"; }
# Without its sources, apt does not spend a minute on reading their lists.
install_from() {
  inside sh -c "apt-get -qq -o Dir::Etc::SourceList=/dev/null install /packages/$1/*.deb" >/dev/null
}
purge() { inside dpkg --purge libulnet0 libulnet-dev ulnet ulnet-rdma ulnet-ofi &>/dev/null; }
near() { inside /peers/usr/bin/ulnetctl --admin /run/near.sock "$@"; }
routes() { near ping --timeout "${1:-5}" "$far@o2ib" >/dev/null; }
runs_from() { [[ $(inside readlink "/proc/$(unit MainPID)/exe") == "$1" ]]; }
stage() { echo "== $1 (at $SECONDS s)"; }
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2; inside journalctl --unit lnetd >&2' ERR

mkdir -p "$root"/packages/{new,old}
cp "$packages"/*.deb "$root/packages/new"
[[ ! $older ]] || cp "$older"/*.deb "$root/packages/old"
chroot "$root" sh -c 'dpkg --install /packages/new/*.deb && systemctl enable lnetd' >/dev/null
# The two peers run from a copy, which outlasts the packages.
for package in "$packages"/ulnet{,-rdma}_*.deb; do dpkg-deb --extract "$package" "$root/peers"; done
cat >"$root/etc/lnet.conf" <<END
net:
  - {net type: tcp, local NI(s): [{interfaces: {0: late0}}]}
  - {nid: $router@o2ib}
routing: [{enable: 1}]
END

stage "At boot, the service waits for a late interface, and for the RDMA modules"
rdma link delete rxe0
modprobe --remove rdma_rxe rdma_ucm ib_uverbs
[[ ! -e /dev/infiniband ]]
# systemd is process 1 of new namespaces, with the guest's devices and network.
# shellcheck disable=SC2016 # The inner shell expands it.
env -i unshare --pid --fork --mount --cgroup /bin/sh -ec '
  mount --bind "$1" "$1" && cd "$1" && mkdir -p lib/modules old
  mount --rbind /dev dev && mount --bind /lib/modules lib/modules
  mount -t proc proc proc && mount -t sysfs sys sys && mount -t cgroup2 cgroup sys/fs/cgroup
  /sbin/pivot_root . old && umount --lazy /old
  exec /lib/systemd/systemd --unit=multi-user.target' boot "$root" &
until read -r init <"/proc/$!/task/$!/children" || [[ $init ]]; do sleep 0.1; done
eventually is StatusText '^waiting up to 60 s'
ip link add late0 up type dummy
ip address add 198.51.100.1/24 dev late0
ip address add 198.51.100.2/24 dev late0
is ActiveState activating
# Remote filesystems, which may need this node, wait for it.
[[ $(inside systemctl list-jobs remote-fs-pre.target) == *waiting* ]]
# udev loads rdma_ucm, as it does for a card.
modprobe rdma_rxe
rdma link add rxe0 type rxe netdev eth0
eventually is ActiveState '^active'
is StatusText "^ready as 198.51.100.1@tcp, $router@o2ib"
is NRestarts '^0$'
inside systemctl --quiet is-active remote-fs-pre.target

stage "It routes between TCP and RDMA as an unprivileged user"
pid=$(unit MainPID)
inside grep -q "^Uid:.$(inside id --user ulnet)\b" "/proc/$pid/status"
inside grep -q 'CapEff:.0*400$' "/proc/$pid/status"
echo "{net: [{nid: 198.51.100.2@tcp}], route: [{net: o2ib, gateway: 198.51.100.1@tcp}]}" >"$root/near"
echo "{net: [{nid: $far@o2ib}], route: [{net: tcp, gateway: $router@o2ib}]}" >"$root/far"
for peer in near far; do
  inside /peers/usr/bin/lnetd --config /$peer --admin /run/$peer.sock --selftest 2>/dev/null &
done
eventually routes
inside lnet-selftest run --admin /run/near.sock --to "$far@o2ib" --size 1m --check --seconds 1 \
  --timeout 60 --json | jq -e '.ops > 0 and .errors == 0'
inside ulnetctl doctor

stage "A member of ulnet-monitor may look, and not change"
as_monitor=(setpriv --reuid nobody --regid nogroup --groups ulnet-monitor)
inside "${as_monitor[@]}" ulnetctl net show | grep "$router@o2ib"
if inside "${as_monitor[@]}" ulnetctl set routing 0; then false; fi

stage "A reload applies a change, and fails for a bad file"
echo 'global: {retry_count: 1}' >>"$root/etc/lnet.conf"
inside systemctl reload lnetd
inside ulnetctl global show | grep 'retry_count: 1'
echo 'nonsense: 1' >>"$root/etc/lnet.conf"
if inside systemctl reload lnetd; then false; fi
sed -i '$d' "$root/etc/lnet.conf"
eventually logged nonsense
is ActiveState '^active'
is MainPID "^$pid$"
routes

stage "A stop waits for the message that the router holds"
inside ulnetctl fault delay add --source 198.51.100.2@tcp --dest "$far@o2ib" --rate 1 --latency 6
routes 30 &
holds_one() { [[ $(inside ulnetctl fault delay show) =~ count:\ [1-9] ]]; }
eventually holds_one
inside systemctl stop lnetd
wait $!
logged '^draining'
is Result success
is ExecMainStatus '^0$'

if [[ $older ]]; then
  stage "An upgrade leaves the old process running until it is restarted"
  purge
  install_from old
  inside systemctl enable --now lnetd
  pid=$(unit MainPID)
  eventually routes
  install_from new
  is MainPID "^$pid$"
  is UnitFileState '^enabled'
  is NeedDaemonReload no
  routes
  inside systemctl restart lnetd
  runs_from /usr/bin/lnetd
  inside systemctl reload lnetd
  eventually routes
fi

stage "Removing the package stops the service"
inside systemctl start lnetd
purge
is ActiveState inactive

for archive in "$packages"/*.tar.gz; do
  [[ -e $archive ]] || continue
  stage "The service runs from the portable archive in /usr/local"
  inside userdel ulnet
  inside tar -xz -C /usr/local --strip-components 1 --no-overwrite-dir --keep-directory-symlink \
    <"$archive"
  inside systemd-sysusers
  inside systemctl enable --now lnetd
  runs_from /usr/local/bin/lnetd
  inside systemctl reload lnetd
  eventually routes
done

inside journalctl --unit lnetd --output cat
stage "All passed"
