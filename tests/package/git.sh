#!/bin/bash
# A project fetches ulnet from a git URL, builds it, and installs lnet-selftest.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

git init -q --bare --initial-branch main ulnet.git
snapshot() { git --git-dir ulnet.git --work-tree "$tree" "$@"; }
mkdir -p ulnet.git/info
echo "/${build#"$tree"/}" >ulnet.git/info/exclude
snapshot add --all -- :/
snapshot -c user.name=test -c user.email=test@localhost -c commit.gpgSign=false commit -qm Snapshot

# Compiling it all again takes minutes. With the flags and the relative paths of the preset
# `default`, ccache finds that it has just compiled the same text. Any other build is unoptimised.
fetched=$scratch/fetched
options=(-DULNET_URL="file://$scratch/ulnet.git"
  -DULNET_FETCH_OPTIONS="SOURCE_DIR;$fetched;BINARY_DIR;$fetched/build;PATCH_COMMAND;mkdir;-p;build")
if [[ $build == "$tree/build" ]] && grep -q CCACHE_BASEDIR "$build/CMakeCache.txt"; then
  mapfile -t same < <(sed -nE 's/^(CMAKE_BUILD_TYPE|CMAKE_CXX_FLAGS(_RELEASE)?|ULNET_WERROR):/-D&/p' \
    "$build/CMakeCache.txt")
  echo "set(CMAKE_CXX_COMPILER_LAUNCHER env -C $fetched/build CCACHE_BASEDIR=$fetched ccache)" >cache.cmake
  options+=("${same[@]}" -DCMAKE_PROJECT_ulnet_INCLUDE="$scratch/cache.cmake")
fi

# By default it asks for nothing that only the tests, the programs or RDMA need.
cmake -S consumer -B build -DLANGUAGES=C "${options[@]}"
lacks '^(Catch2|CLI11|spdlog)_DIR|RDMA_CORE|LIBCLANG' cat build/CMakeCache.txt
cmake --build build --parallel "$(nproc)"
talks build/talk_c{,_static}

cmake build -DLANGUAGES='C;CXX' -DULNET_BUILD_PROGRAMS=ON
cmake --build build --parallel "$(nproc)" --target talk_cxx talk_cxx_static lnet-selftest
talks build/talk_cxx{,_static}
cmake --install "$fetched/build/selftest" --prefix installed
rm -rf build "$fetched"
selftest_runs installed/bin/lnet-selftest
