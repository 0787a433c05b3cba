# shellcheck shell=bash disable=SC2154 # ulnet-lab sets the variables.
# The guest's kernel and initramfs: fetched and built once, then kept in the user's cache.

# Loaded by the initramfs. Any other module loads on demand from the cache.
readonly boot_modules=(virtio_pci 9pnet_virtio 9p overlay dummy virtio_net
  crc32_generic crc32c_generic ib_uverbs rdma_ucm rdma_rxe)
# The parts of the kernel package that are worth their disk space. Raise the cache's version
# when the list changes. A release may lack some, or have them built in.
readonly cache_version=1
readonly kept_modules=(arch crypto lib net fs/{9p,configfs,fscache,fuse,netfs,overlayfs}
  drivers/virtio drivers/infiniband/core drivers/infiniband/sw drivers/char/hw_random
  drivers/net/{dummy,veth,tun,macvlan,ifb,virtio_net,net_failover}.ko{,.xz,.zst})

# kmod's programs are outside an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

require_programs() {
  local need qemu=qemu-system-x86_64:qemu-system-x86
  [[ ! $aarch64_root ]] || qemu='qemu-system-aarch64:qemu-system-arm'
  [[ $(uname -m) == x86_64 ]] || cannot_start "the lab needs an x86-64 host, not $(uname -m)"
  for need in "$qemu" busybox:busybox-static cpio:cpio depmod:kmod \
    rdma:iproute2 flock:util-linux setpriv:util-linux; do
    command -v "${need%:*}" >/dev/null ||
      cannot_start "${need%:*} is missing; install the package ${need#*:}"
  done
}

# prepare_kernel [RELEASE]: sets kernel_dir, kernel_image and initramfs.
prepare_kernel() {
  local release=$1 cache=${XDG_CACHE_HOME:-${HOME-}/.cache}/ulnet/lab-v$cache_version
  local lock recipe
  mkdir -p "$cache" || cannot_start "cannot make the cache $cache; set XDG_CACHE_HOME"
  cache=$(realpath "$cache")
  [[ -w $cache ]] || cannot_start "cannot write to the cache $cache; set XDG_CACHE_HOME"
  exec {lock}>"$cache/lock"
  flock "$lock"

  # The default stays the same from run to run, so that only the first needs the network.
  if [[ ! $release ]]; then
    release=$(readlink "$cache/default") && [[ -d $cache/$release ]] || release=$(current_release)
    ln -sfn "$release" "$cache/default"
  fi
  kernel_dir=$cache/$release kernel_image=$cache/$release/boot/vmlinuz
  [[ -d $kernel_dir ]] || fetch_kernel "$release" "$cache/partial"

  recipe=$(cat "$lab_dir/init" "$lab_dir/kernel.sh" | sha256sum)
  initramfs=$kernel_dir/initramfs-${recipe:0:16}
  [[ -e $initramfs ]] || build_initramfs "$release" "$cache/partial" "$(command -v busybox)"
  exec {lock}>&-
}

# prepare_aarch64_kernel RELEASE: the same for a kernel in $aarch64_root, which gets the initramfs.
prepare_aarch64_kernel() {
  local release=$1 busybox=$aarch64_root/bin/busybox
  kernel_dir=$aarch64_root kernel_image=$aarch64_root/boot/vmlinuz-$release
  initramfs=$aarch64_root/boot/ulnet-lab-$release
  [[ -e $kernel_image ]] || cannot_start "$kernel_image is missing"
  [[ -e $busybox ]] || busybox=$aarch64_root/usr/bin/busybox
  [[ -e $busybox ]] || cannot_start "$aarch64_root lacks the package busybox-static"
  [[ -e $kernel_dir/lib/modules/$release/modules.dep.bin ]] || depmod -b "$kernel_dir" "$release" ||
    cannot_start "depmod failed on $kernel_dir/lib/modules/$release"
  build_initramfs "$release" "$initramfs.partial" "$busybox"
}

current_release() {
  LC_ALL=C apt-cache depends linux-image-amd64 linux-image-generic 2>/dev/null |
    sed -n 's/^ *Depends: linux-image-//p' | grep -m 1 '^[0-9]' ||
    cannot_start "apt knows neither linux-image-amd64 nor linux-image-generic; run 'apt-get update'"
}

# fetch_kernel RELEASE SCRATCH
fetch_kernel() {
  local release=$1 scratch=$2 log package part
  local from=$scratch/all/lib/modules/$release to=$scratch/root/lib/modules/$release
  local -a packages=("linux-image-$release")
  # Ubuntu's modules are in packages of their own.
  [[ $release != *-generic ]] || packages+=(linux-modules{,-extra}-"$release")
  echo "ulnet-lab: downloading ${packages[*]} (about 100 MB, not installed) into $kernel_dir" >&2
  rm -rf "$scratch" && mkdir -p "$scratch/root/boot" "$to" "$scratch/all"
  log=$(cd "$scratch" && apt-get -q download "${packages[@]}" 2>&1) ||
    cannot_start "cannot download ${packages[*]}; 'apt-get update' may help: $log"
  for package in "$scratch"/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C "$scratch/all" --transform 's,^\./usr/,./,' ||
      cannot_start "cannot unpack ${package##*/}"
  done

  mv "$scratch/all/boot/vmlinuz-$release" "$scratch/root/boot/vmlinuz"
  mv "$from"/modules.* "$to"
  for part in "${kept_modules[@]/#/kernel/}"; do
    [[ -e $from/$part ]] || continue
    mkdir -p "$to/${part%/*}" && mv "$from/$part" "$to/$part"
  done
  depmod -b "$scratch/root" "$release" || cannot_start "depmod failed on linux-image-$release"
  mv "$scratch/root" "$kernel_dir"
  rm -rf "$scratch"
}

# build_initramfs RELEASE SCRATCH BUSYBOX
build_initramfs() {
  local release=$1 scratch=$2 busybox=$3 modules module count=100
  rm -rf "$scratch" && mkdir -p "$scratch"/root/{bin,modules}
  cp "$busybox" "$scratch/root/bin/busybox"
  # Debian has a static busybox and a dynamic one; either will do.
  { ldd "$busybox" 2>/dev/null || true; } | { grep -o '/[^ ]*' || true; } |
    xargs -r cp -L --parents -t "$scratch/root"
  install -m 755 "$lab_dir/init" "$scratch/root/init"

  modules=$(modprobe -C /dev/null -d "$kernel_dir" -S "$release" --show-depends -a \
    "${boot_modules[@]}") || cannot_start "kernel $release lacks a module that the lab needs"
  # Numbered, so that init loads each module after those it depends on.
  while read -r module; do
    case $module in
      *.xz) xz -dc "$module" ;;
      *.zst) zstd -qdc "$module" ;;
      *) cat "$module" ;;
    esac >"$scratch/root/modules/$((count++)).ko" || cannot_start "cannot unpack $module"
  done < <(sed -n 's/^insmod \(.*\.ko[.a-z]*\).*/\1/p' <<<"$modules" | awk '!seen[$0]++')

  (cd "$scratch/root" && find . | cpio --quiet -o -H newc -R 0:0) >"$scratch/initramfs" ||
    cannot_start "cannot write the initramfs in $scratch"
  mv "$scratch/initramfs" "$initramfs"
  rm -rf "$scratch"
}
