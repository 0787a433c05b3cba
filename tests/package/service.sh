#!/bin/bash
# service.sh PACKAGES [OLDER_PACKAGES]
# Boots systemd in a guest, in a Debian root that has the .deb files of the first folder, and tests
# lnetd.service there. If that folder has the portable archive, the service is run from it too. With
# a second folder, the upgrade from those packages is tested. It needs root and debootstrap, takes
# minutes, and is run by hand.
set -euo pipefail
tree=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/package/roots.sh
source "$tree/tests/package/roots.sh"
packages=$(realpath "${1:?usage: service.sh PACKAGES [OLDER_PACKAGES]}")
older=${2:+$(realpath "$2")}

# The guest has no network, so all that the packages depend on is installed beforehand.
needs=$(for package in "$packages"/*.deb ${older:+"$older"/*.deb}; do
  dpkg-deb --field "$package" Depends
done | tr , '\n' | grep -v ulnet | grep . | sort -u | paste -sd ,)
# shellcheck source=/dev/null
release=$(source /etc/os-release && echo "$VERSION_CODENAME")
root=$(equipped_root "$release" "$needs, systemd, udev, kmod, rdma-core, ibverbs-providers")

exec "$tree/utils/lab/ulnet-lab" "$tree/tests/package/service-guest.sh" "$root" "$packages" "$older"
