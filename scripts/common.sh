# shellcheck shell=bash disable=SC2034 # The scripts that source this file use the lists.
# What scripts/test, scripts/demo and .ci/run share: the distribution's packages, and the build.

# The lists have the names of Debian 13. scripts/distributions.sh knows where others differ.
build_packages=(g++ ccache cmake ninja-build pkg-config libcatch2-dev libboost-dev libboost-json-dev
  libcli11-dev libfmt-dev libspdlog-dev libyaml-dev liburing-dev libisal-dev libibverbs-dev librdmacm-dev
  libssl-dev openssl ibverbs-providers iproute2 libfuse3-dev zlib1g-dev libfabric-dev)
packaging_packages=(dpkg-dev file)
lab_packages=(qemu-system-x86 cpio kmod xz-utils zstd)
# Installing one busybox would remove the other.
command -v busybox >/dev/null || lab_packages+=(busybox-static)
test_packages=(fio rdmacm-utils perftest tshark nftables jq yq socat mandoc curl spin valgrind
  git libclang-14-dev libucx-dev)
# For the presets asan, fuzz and coverage.
clang_packages=(clang libclang-rt-dev llvm procps)

readonly status_no_guest=125

heading() { printf '\n== %s\n' "$*"; }

source scripts/distributions.sh

# Puts promtool on PATH. On Debian 12, installing its package would also start a Prometheus server.
provide_promtool() {
  local directory=$PWD/build/promtool package=${local_names[promtool]-promtool}
  command -v promtool >/dev/null && return
  if [[ ! -x $directory/promtool ]]; then
    heading "Unpacking promtool from the package $package into build/, without installing it"
    mkdir -p "$directory"
    (cd "$directory" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package") || return
    dpkg-deb --fsys-tarfile "$directory"/*.deb |
      tar -x -C "$directory" --strip-components 3 ./usr/bin/promtool || return
    rm "$directory"/*.deb
  fi
  PATH=$PATH:$directory
}

# build PRESET [TARGET]...
build() {
  local preset=$1
  shift
  heading "Building ${*:-everything} (preset $preset)"
  cmake --preset "$preset" --log-level=WARNING
  cmake --build --preset "$preset" --parallel "$(nproc)" ${1:+--target "$@"}
}
