# shellcheck shell=bash disable=SC2154 # ulnet-lab sets the variables.
# The guest's kernel and initramfs: fetched and built once, then kept in the user's cache.

# Loaded by the initramfs. Any other module loads on demand from the cache.
readonly boot_modules=(virtio_pci 9pnet_virtio 9p overlay dummy virtio_net
  crc32_generic crc32c_generic ib_uverbs rdma_ucm rdma_rxe)
# The parts of the kernel package that are worth their disk space. Raise the cache's version
# when the list changes.
readonly cache_version=1
readonly kept_modules=(arch crypto lib net fs/{9p,configfs,fscache,fuse,netfs,overlayfs}
  drivers/virtio drivers/infiniband/core drivers/infiniband/sw drivers/char/hw_random
  drivers/net/{dummy,veth,tun,macvlan,ifb,virtio_net,net_failover}.ko)

# kmod's programs are outside an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin

require_programs() {
  local need
  [[ $(uname -m) == x86_64 ]] || cannot_start "the lab needs an x86-64 host, not $(uname -m)"
  for need in qemu-system-x86_64:qemu-system-x86 busybox:busybox-static cpio:cpio depmod:kmod \
    rdma:iproute2 flock:util-linux setpriv:util-linux; do
    command -v "${need%:*}" >/dev/null ||
      cannot_start "${need%:*} is missing; install the package ${need#*:}"
  done
}

# prepare_kernel [RELEASE]: sets kernel_dir and initramfs.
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
  kernel_dir=$cache/$release
  [[ -d $kernel_dir ]] || fetch_kernel "$release" "$cache/partial"

  recipe=$(cat "$lab_dir/init" "$lab_dir/kernel.sh" | sha256sum)
  initramfs=$kernel_dir/initramfs-${recipe:0:16}
  [[ -e $initramfs ]] || build_initramfs "$release" "$cache/partial"
  exec {lock}>&-
}

current_release() {
  LC_ALL=C apt-cache depends linux-image-amd64 2>/dev/null |
    sed -n 's/^ *Depends: linux-image-//p' | grep -m 1 . ||
    cannot_start "apt does not know the package linux-image-amd64; run 'apt-get update'"
}

# fetch_kernel RELEASE SCRATCH
fetch_kernel() {
  local release=$1 scratch=$2 log
  echo "ulnet-lab: downloading linux-image-$release (70 MB, not installed) into $kernel_dir" >&2
  rm -rf "$scratch" && mkdir -p "$scratch/root"
  log=$(cd "$scratch" && apt-get -q download "linux-image-$release" 2>&1) ||
    cannot_start "cannot download linux-image-$release; 'apt-get update' may help: $log"
  dpkg-deb --fsys-tarfile "$scratch"/*.deb |
    tar -x -C "$scratch/root" --wildcards "./boot/vmlinuz-$release" \
      "./lib/modules/$release/modules.*" "${kept_modules[@]/#/./lib/modules/$release/kernel/}" ||
    cannot_start "cannot unpack linux-image-$release"
  depmod -b "$scratch/root" "$release" || cannot_start "depmod failed on linux-image-$release"
  mv "$scratch/root/boot/vmlinuz-$release" "$scratch/root/boot/vmlinuz"
  mv "$scratch/root" "$kernel_dir"
  rm -rf "$scratch"
}

# build_initramfs RELEASE SCRATCH
build_initramfs() {
  local release=$1 scratch=$2 busybox modules module count=100
  busybox=$(command -v busybox)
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
    cp "$module" "$scratch/root/modules/$((count++))-${module##*/}"
  done < <(sed -n 's/^insmod \(.*\.ko\).*/\1/p' <<<"$modules" | awk '!seen[$0]++')

  (cd "$scratch/root" && find . | cpio --quiet -o -H newc -R 0:0) >"$scratch/initramfs" ||
    cannot_start "cannot write the initramfs in $scratch"
  mv "$scratch/initramfs" "$initramfs"
  rm -rf "$scratch"
}
