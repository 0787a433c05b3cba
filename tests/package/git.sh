#!/bin/bash
# A project fetches ulnet from a git URL, builds it unoptimised, and installs lnet-selftest.
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

git init -q --bare --initial-branch main ulnet.git
snapshot() { git --git-dir ulnet.git --work-tree "$tree" "$@"; }
snapshot add --all -- :/ ':/!build*'
snapshot -c user.name=test -c user.email=test@localhost -c commit.gpgSign=false commit -qm Snapshot

# By default it asks for nothing that only the tests, the programs or RDMA need.
cmake -S consumer -B build -DLANGUAGES=C -DULNET_URL="file://$scratch/ulnet.git"
lacks '^(Catch2|CLI11|spdlog)_DIR|RDMA_CORE|LIBCLANG' cat build/CMakeCache.txt
cmake --build build --parallel "$(nproc)"
talks build/talk_c{,_static}

cmake build -DLANGUAGES='C;CXX' -DULNET_BUILD_PROGRAMS=ON
cmake --build build --parallel "$(nproc)" --target talk_cxx talk_cxx_static lnet-selftest
talks build/talk_cxx{,_static}
cmake --install build/_deps/ulnet-build/selftest --prefix installed
rm -rf build
selftest_runs installed/bin/lnet-selftest
