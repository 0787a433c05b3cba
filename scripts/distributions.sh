# shellcheck shell=bash
# Installs packages, given by their names in Debian 13, with this host's package manager.

# Such as "debian 12" or "rocky 9.4".
# shellcheck source=/dev/null
distribution=$(source /etc/os-release 2>/dev/null && echo "$ID ${VERSION_ID-}") || true

# The names that differ here. An empty one means that the distribution has no such package.
declare -A local_names=([libclang-14-dev]='')
case $distribution in
  'debian 12')
    local_names=([libcatch2-dev]=catch2 [libboost-dev]=libboost1.81-dev
      [libboost-json-dev]=libboost-json1.81-dev [promtool]=prometheus)
    ;;
  'ubuntu 24.04') local_names+=([libcatch2-dev]=catch2) ;;
esac
if [[ $distribution =~ ^(rocky|almalinux|rhel|centos)\ 9 ]]; then
  # Release 9 has no Boost 1.81, and cannot run the guest lab, which boots Debian's kernel.
  local_names+=([g++]=gcc-toolset-13-gcc-c++ [pkg-config]=pkgconf-pkg-config
    [libcatch2-dev]=catch-devel [libboost-dev]='' [libboost-json-dev]='' [libcli11-dev]=cli11-devel
    [libfmt-dev]=fmt-devel [libspdlog-dev]=spdlog-devel [libyaml-dev]=libyaml-devel
    [liburing-dev]=liburing-devel [libisal-dev]=isa-l-devel [libibverbs-dev]=rdma-core-devel
    [librdmacm-dev]=rdma-core-devel [libssl-dev]=openssl-devel [ibverbs-providers]=libibverbs
    [iproute2]=iproute [libfuse3-dev]=fuse3-devel [zlib1g-dev]=zlib-devel [dpkg-dev]='' [xz-utils]=xz
    [qemu-system-x86]='' [busybox-static]='' [rdmacm-utils]=librdmacm-utils [tshark]=wireshark-cli
    [yq]='' [spin]='' [valgrind]=valgrind-devel [libucx-dev]=ucx-devel
    [libfabric-dev]=libfabric-devel [libclang-rt-dev]=compiler-rt [procps]=procps-ng [rpm]=rpm-build)
  PATH=/opt/rh/gcc-toolset-13/root/usr/bin:$PATH
  package_manager=dnf
elif command -v dpkg-query >/dev/null; then
  package_manager=apt-get
else
  package_manager=
fi

is_installed() {
  if [[ $package_manager == dnf ]]; then
    rpm --quiet --query --whatprovides "$1"
  else
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
  fi
}

# Installs those of the packages that are missing, and asks for root only then.
install_packages() {
  local package
  local -a missing=() as_root=(env)
  if [[ ! $package_manager ]]; then
    echo "Nothing is installed on this distribution. Debian 13's names for what is needed: $*"
    return
  fi
  for package; do
    package=${local_names[$package]-$package}
    [[ ! $package ]] || is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  heading "Installing with $package_manager: ${missing[*]}"
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "That needs root, and there is no sudo. As root, run:" \
        "$package_manager install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo env)
  fi
  if [[ $package_manager == dnf ]]; then
    "${as_root[@]}" dnf -q -y install "${missing[@]}" && return
    echo "Some of these packages are in the repositories CRB and EPEL, which must be enabled." >&2
    return 1
  fi
  "${as_root[@]}" apt-get -qq update &&
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive \
      apt-get -qq install --no-install-recommends --no-remove -o Dpkg::Use-Pty=0 "${missing[@]}"
}
