# shellcheck shell=bash disable=SC2154 # The sourcing script sets $tree.
# Debian roots for the tests that are run by hand. They are kept in build/roots/ between runs.

# debian_root RELEASE: prints the folder of a root that has only what debootstrap requires.
debian_root() {
  local root=$tree/build/roots/$1
  if [[ ! -d $root ]]; then
    rm -rf "$root.partial" && mkdir -p "$root.partial"
    debootstrap --variant=minbase "$1" "$root.partial" >&2 && mv "$root.partial" "$root" || return
  fi
  echo "$root"
}

# equipped_root RELEASE DEPENDENCIES: the same, with those packages added.
equipped_root() {
  local bare root
  bare=$(debian_root "$1") || return
  root=$bare-equipped
  [[ -d $root ]] || { cp -aT "$bare" "$root.partial" && mv "$root.partial" "$root"; } || return
  cp /etc/resolv.conf /etc/hosts "$root/etc/"
  DEBIAN_FRONTEND=noninteractive chroot "$root" sh -ec "
    apt-get -qq update && apt-get -qq satisfy --no-install-recommends '$2'" >"$root.log" 2>&1 ||
    { cat "$root.log" >&2 && return 1; }
  echo "$root"
}
