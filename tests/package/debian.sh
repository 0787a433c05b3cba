#!/bin/bash
# The Debian packages, unpacked somewhere else than they were made for, serve each kind of user.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"
command -v dpkg-shlibdeps >/dev/null || { echo "skipped: there is no dpkg-dev" && exit 77; }

cpack --config "$build/CPackConfig.cmake" -B "$scratch/debs" -D CPACK_DEBIAN_COMPRESSION_TYPE=gzip
usr=$scratch/root/usr

echo "== A host with TCP alone"
for package in libulnet0 libulnet-dev ulnet; do
  dpkg-deb -x debs/"$package"_*.deb root
  lacks 'rdma|verbs' dpkg-deb -f debs/"$package"_*.deb Depends Recommends
done
dpkg-deb -f debs/libulnet0_*.deb Depends | grep 'libssl.*liburing.*libyaml'
dpkg-deb -f debs/ulnet-rdma_*.deb Depends | grep 'libibverbs.*librdmacm'
ls "$usr"/{lib/systemd/system/lnetd.service,share/bash-completion/completions/ulnetctl} \
  "$usr"/share/man/man{1/lnet-selftest.1,5/lnet.conf.5,8/lnetd.8,8/ulnetctl.8}*
library=$(find "$usr" -name libulnet.so.0)
lacks 'rdma|verbs|mlx5' ldd "$library" "$usr"/bin/*
lacks "$tree|$build" readelf -d "$library" "$usr"/bin/*
selftest_runs "$usr/bin/lnet-selftest"

echo "== Lustre's names come only with their own package"
[[ ! -e $usr/sbin ]]
dpkg-deb -x debs/ulnet-lustre-names_*.deb root
for name in "$usr"/{sbin,libexec/ulnet/lustre-names}/{lnetctl,lctl,lst}; do "$name" --help >/dev/null; done

echo "== Only the public interface is exported, and all of it has a version"
nm -D --defined-only --demangle "$library" | cut -d ' ' -f 3- >symbols
lacks '^ulnet::(core|tcp|admin|config|control)::' cat symbols
lacks . sed -E '/^ULNET_|^ulnet_\w+@@ULNET_[0-9.]+$|ulnet::.*@@ULNET_CXX_[0-9.]+$/d' symbols

echo "== find_package, from C alone and from C++"
cmake -S consumer -B c -DLANGUAGES=C -DCMAKE_PREFIX_PATH="$usr"
cmake --build c
cmake -S consumer -B cxx -DLANGUAGES='C;CXX' -DCMAKE_PREFIX_PATH="$usr"
cmake --build cxx --target talk_cxx talk_cxx_static
talks c/talk_c{,_static} cxx/talk_cxx{,_static}
lacks libulnet ldd c/talk_c_static cxx/talk_cxx_static

echo "== pkg-config"
export PKG_CONFIG_PATH=${library%/*}/pkgconfig
read -ra flags < <(pkg-config --cflags --libs ulnet)
cc -std=c11 -Wall -Wextra -pedantic -Werror consumer/talk.c "${flags[@]}" -o shared
LD_LIBRARY_PATH=${library%/*} talks ./shared
read -ra flags < <(pkg-config --cflags --libs --static ulnet)
cc consumer/talk.c "${flags[@]/#-lulnet/-l:libulnet.a}" -o static
talks ./static

echo "== A driver that is built outside the tree"
cmake -S unix_driver -B driver -DCMAKE_PREFIX_PATH="$usr" -DCMAKE_INSTALL_RPATH="\$ORIGIN/.." \
  -DCMAKE_UNITY_BUILD=ON
cmake --build driver --target install
prefix=ulnet-test-${scratch##*.}
"$usr/bin/ulnet-conformance" unix 1@ext 2@ext --tunable prefix="$prefix"
for node in 1 2; do
  echo "{drivers: [unix], net: [{nid: $node@ext, tunables: {prefix: $prefix}}]}" >$node.yaml
  "$usr/bin/lnetd" --config $node.yaml --admin $node.sock &
done
timeout 60 sh -c 'until [ -S 1.sock ] && [ -S 2.sock ]; do sleep 0.05; done'
"$usr/bin/ulnetctl" --admin 1.sock ping --timeout 60 2@ext | grep 'primary nid: 2@ext'

echo "== The RDMA module is found from the library and from the programs"
dpkg-deb -x debs/ulnet-rdma_*.deb root
echo 'drivers: [o2ib]' >rdma.yaml
LD_DEBUG=files "$usr/bin/lnetd" --check --config rdma.yaml 2>loaded
grep "calling init: $usr/.*/o2ib.so" loaded
LD_DEBUG=files cxx/talk_cxx --rdma 2>loaded
grep "calling init: $usr/.*/o2ib.so" loaded

echo "== The libfabric driver is a package of its own"
dpkg-deb -f debs/ulnet-ofi_*.deb Depends | grep libfabric | grep libulnet0
lacks fabric ldd "$library" "$usr"/bin/*
dpkg-deb -x debs/ulnet-ofi_*.deb root
echo 'drivers: [ofi]' >ofi.yaml
"$usr/bin/lnetd" --check --config ofi.yaml

echo "== With the module but no usable rdma-core, TCP still runs"
mkdir broken
touch broken/lib{ibverbs,rdmacm,mlx5}.so.1
export LD_LIBRARY_PATH=$scratch/broken
if cxx/talk_cxx --rdma; then false; fi
selftest_runs "$usr/bin/lnet-selftest"
echo "net: [{nid: $subnet.1@tcp}]" >tcp.yaml
"$usr/bin/lnetd" --config tcp.yaml --port 19881 --admin tcp.sock &
timeout 60 sh -c 'until [ -S tcp.sock ]; do sleep 0.05; done'
"$usr/bin/ulnetctl" --admin tcp.sock net show | grep "$subnet.1@tcp"
