# shellcheck shell=bash disable=SC2034 # The scripts that source this file use the lists.
# What scripts/test, scripts/demo and .ci/run share: Debian's packages, and the build.

build_packages=(g++ ccache cmake ninja-build pkg-config catch2 libboost1.81-dev libboost-json1.81-dev
  libcli11-dev libfmt-dev libspdlog-dev libyaml-dev liburing-dev libisal-dev libibverbs-dev librdmacm-dev
  libssl-dev openssl ibverbs-providers iproute2 libfuse3-dev zlib1g-dev libsystemd-dev libfabric-dev)
packaging_packages=(dpkg-dev file)
lab_packages=(qemu-system-x86 cpio kmod)
# Installing one busybox would remove the other.
command -v busybox >/dev/null || lab_packages+=(busybox-static)
test_packages=(fio rdmacm-utils perftest tshark nftables jq yq socat mandoc curl spin valgrind
  git libclang-14-dev libucx-dev)
# For the presets asan, fuzz and coverage.
clang_packages=(clang libclang-rt-dev llvm procps)

readonly status_no_guest=125

heading() { printf '\n== %s\n' "$*"; }

# Installs those of the packages that are missing, and asks for root only then.
install_packages() {
  local package
  local -a missing=() as_root=(env)
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. Debian 12's names for what is needed: $*"
    return
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  heading "Installing with apt-get: ${missing[*]}"
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "That needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo env)
  fi
  "${as_root[@]}" apt-get -qq update &&
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive \
      apt-get -qq install --no-install-recommends --no-remove -o Dpkg::Use-Pty=0 "${missing[@]}"
}

# Puts promtool on PATH. Installing its package would also start a Prometheus server.
provide_promtool() {
  local directory=$PWD/build/promtool
  command -v promtool >/dev/null && return
  if [[ ! -x $directory/promtool ]]; then
    heading "Unpacking promtool from the package prometheus into build/, without installing it"
    mkdir -p "$directory"
    (cd "$directory" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus) || return
    dpkg-deb --fsys-tarfile "$directory"/*.deb |
      tar -x -C "$directory" --strip-components 3 ./usr/bin/promtool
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
