#!/bin/bash
# portable.sh PACKAGES
# Tests what `scripts/package --portable` left in that folder, in roots of Debian 11. It needs root,
# debootstrap, setcap and rpmlint, boots a guest, and is run by hand.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=tests/package/roots.sh
source "$tree/tests/package/roots.sh"
packages=$build
odd='/srv/an odd place/ülnet 1'

# in_root ROOT COMMAND...: nothing that the command starts or mounts outlives it.
in_root() {
  # shellcheck disable=SC2016 # The inner shell expands it.
  unshare --mount --net --pid --fork --kill-child sh -ec '
    ip link set lo up && mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev"
    exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin "$@"' "$@"
}
in_bare() { in_root bare "$@"; }
bare_selftest() { in_bare "$odd/bin/lnet-selftest" "$@"; }
bare_talk() { in_bare "/srv/talk_c" "$@"; }

original=$(debian_root bullseye)
cp -a "$original" bare
original=$(equipped_root bullseye 'gcc, libc6-dev, pkg-config, systemd, ibverbs-providers, librdmacm1')
cp -a "$original" equipped
mkdir unpacked
tar -xf "$packages"/ulnet-*.tar.gz -C unpacked --strip-components 1
for root in bare equipped; do
  mkdir -p "$root${odd%/*}"
  cp -a unpacked "$root$odd"
done
cp consumer/talk.c equipped/srv/

echo "== No symbol is newer than glibc 2.28, or than rdma-core 28"
find unpacked -type f -exec file {} + | sed -n 's/: *ELF .*//p' |
  xargs objdump --private-headers | grep -oE '\b(GLIBC|IBVERBS|RDMACM|MLX5)_\S+' | sort -uV >versions
grep -c GLIBC_ versions
lacks . sed -E '/^GLIBC_2\.(1?[0-9]|2[0-8])(\.|$)|^IBVERBS_1\.[0-8]$|^RDMACM_1\.[0-2]$/d
                /^MLX5_1\.([0-9]|1[0-2])$/d' versions

echo "== The programs run with nothing else installed"
selftest_runs bare_selftest
bare_selftest run --net shm --check --seconds 0.3 --json | jq -e '.ops > 0 and .errors == 0'
in_bare "$odd/bin/ulustre" --version
in_bare "$odd/libexec/ulnet/lustre-names/lnetctl" --help >/dev/null
if bare_selftest run --net o2ib 2>refusal; then false; fi
grep -E 'lib(ibverbs|rdmacm|mlx5)' refusal

echo "== lnetd speaks TLS, and looks up host names and groups"
"$tree/tests/lnd_tcp/certificates" bare make_ca test
"$tree/tests/lnd_tcp/certificates" bare make_node node URI:lnet:127.0.0.0/24@tcp
echo '127.0.0.2 second' >>bare/etc/hosts
for node in 1 2; do
  echo "net: [{nid: 127.0.0.$node@tcp, lnd tunables: {shared_memory: 0,
    tls_certificate: /node.pem, tls_key: /node.key, tls_ca: /ca.pem}}]" >bare/$node.yaml
done
in_bare bash -es "$odd/bin" >session <<'END'
PATH=$1:$PATH
for node in 1 2; do lnetd --config /$node.yaml --admin /$node.sock --admin-group staff & done
timeout 60 sh -c 'until [ -S /1.sock ] && [ -S /2.sock ]; do sleep 0.05; done'
ulnetctl --admin /1.sock ping --timeout 60 second@tcp
ulnetctl --admin /1.sock metrics
END
grep 'primary nid: 127.0.0.2@tcp' session
grep -E 'name="tls_sessions"\} [1-9]' session

echo "== A C program that Debian 11's compiler has built runs there too"
ln -s "$odd" equipped/srv/ulnet # That release's pkg-config does not quote the spaces in a path.
in_root equipped PKG_CONFIG_PATH=/srv/ulnet/lib64/pkgconfig bash -es <<'END'
gcc -std=c11 -Wall -Wextra -Werror /srv/talk.c $(pkg-config --cflags --libs ulnet) -o /srv/talk_c
END
cp -a equipped/srv/{talk_c,ulnet} bare/srv/
talks bare_talk

echo "== CMake finds the moved tree, and C++ is refused with the reason"
cmake -S consumer -B out -DLANGUAGES=C -DCMAKE_PREFIX_PATH="$scratch/bare$odd"
cmake --build out
on_host() { unshare --net sh -c 'ip link set lo up && exec "$@"' sh out/talk_c "$@"; }
talks on_host
if g++ -std=c++20 -I unpacked/include -fsyntax-only consumer/talk.cpp 2>refusal; then false; fi
grep -m 1 'only the C interface' refusal

echo "== From /usr/local, the programs start after setcap, and without /proc"
cp -a unpacked/. bare/usr/local
for program in ulustre lnet-selftest; do setcap cap_net_bind_service=ep bare/usr/local/bin/$program; done
as_nobody() { in_bare setpriv --reuid nobody --regid nogroup --clear-groups "$@"; }
as_nobody /usr/local/bin/ulustre --version
capable_selftest() { as_nobody /usr/local/bin/lnet-selftest "$@" --port 988; }
selftest_runs capable_selftest
chroot bare /usr/local/bin/lnetd --version

echo "== The RPMs pass rpmlint, and need only glibc and rdma-core"
rpms=("$packages"/*.rpm "$packages"/optional/*.rpm)
rpmlint --strict --config "$tree/utils/packaging/portable/rpmlint.toml" "${rpms[@]}"
rpm --query --requires --package "${rpms[@]}" >requires
lacks . sed -E '/^(rpmlib|rtld)\(|^ulnet|^\/bin\/sh$|^\/sbin\/ldconfig$/d
                /^(ld-linux-x86-64|lib(c|m|dl|rt|pthread|gcc_s|ibverbs|rdmacm|mlx5))\.so/d' requires

echo "== The RPMs install, work and leave"
# This root's RPM database does not know of Debian's packages, which provide those libraries.
rpm=(unshare --pid --fork --mount-proc="$scratch/equipped/proc" rpm --root "$scratch/equipped" --nodeps)
"${rpm[@]}" --install "${rpms[@]}" 2>complaints
lacks . sed -E '/alien|assuming you know|^Creating (group|user)/Id' complaints
in_root equipped getent passwd ulnet
in_root equipped getent group ulnet-monitor
in_root equipped lctl --help >/dev/null
in_root equipped ulustre --version
installed_selftest() { in_root equipped lnet-selftest "$@"; }
selftest_runs installed_selftest
"${rpm[@]}" --erase ulnet{,-libs,-devel,-doc,-rdma,-lustre-names}
lacks . find equipped/usr -name '*ulnet*' -o -name 'lnet*'

echo "== The RDMA driver runs on Soft-RoCE with Debian 11's rdma-core"
in_root equipped dpkg-query --show libibverbs1
# shellcheck disable=SC2016 # The guest's shell expands it.
"$tree/utils/lab/ulnet-lab" bash -ec '
  for folder in dev proc sys; do mount --rbind /$folder "$1/$folder"; done
  for size in 8 1m; do
    chroot "$1" "$2/bin/lnet-selftest" run --net o2ib --size $size --check --seconds 1 --json
  done' guest "$scratch/equipped" "$odd" | jq -es 'length == 2 and all(.ops > 0 and .errors == 0)'
echo "All passed."
