# shellcheck shell=bash disable=SC2154 # scripts/test-aarch64 sets the variables.
# The arm64 system in $root, which is the compiler's sysroot and the guests' root. Its packages are
# unpacked and never configured, so the host runs no Arm program and keeps its own packages.

mapfile -t library_packages < <(printf '%s\n' "${build_packages[@]}" | grep -e '-dev$')
readonly guest_packages=(linux-image-arm64 busybox-static kmod mount iproute2 ibverbs-providers
  cmake openssl fuse3 procps mawk)

unpack_system() {
  local package link suite new=$root.partial
  local -a includes=('--include=?essential')
  heading "Unpacking Debian's arm64 packages into $root"
  for package in "${library_packages[@]}" "${guest_packages[@]}"; do
    includes+=("--include=${local_names[$package]-$package}")
  done
  # shellcheck source=/dev/null
  suite=$(source /etc/os-release && echo "$VERSION_CODENAME")
  rm -rf "$new"
  mmdebstrap --quiet --mode=chrootless --variant=extract --architectures=arm64 "${includes[@]}" \
    "$suite" "$new"

  # The linker would follow an absolute link out of the sysroot.
  while read -r link; do
    ln -sfr "$new$(readlink "$link")" "$link"
  done < <(find "$new/usr/lib/aarch64-linux-gnu" -maxdepth 1 -lname '/*')
  # Configuring the packages would have made these.
  cp "$new/usr/share/base-passwd/passwd.master" "$new/etc/passwd"
  cp "$new/usr/share/base-passwd/group.master" "$new/etc/group"
  echo "127.0.0.1 localhost" >"$new/etc/hosts"
  ln -s mawk "$new/usr/bin/awk"
  mv "$new" "$root"
}

# Debian 12 has no kernel with 64 KiB pages, so this builds a small one from Debian's source.
build_64k_kernel() {
  local source=$directory/linux package
  local -a make=(make -s -C "$source" -j "$(nproc)" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-)
  heading "Building a kernel with 64 KiB pages in $source"
  if [[ ! -d $source ]]; then
    package=$(LC_ALL=C apt-cache depends linux-source | sed -n 's/^ *Depends: //p')
    rm -rf "$source.partial" && mkdir "$source.partial"
    (cd "$source.partial" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package")
    dpkg-deb --fsys-tarfile "$source.partial"/*.deb | tar -xO "./usr/src/$package.tar.xz" |
      tar -xJ -C "$source.partial" --strip-components 1
    mv "$source.partial" "$source"
  fi
  "${make[@]}" KCONFIG_ALLCONFIG="$PWD/tests/aarch64/kernel-64k.config" allnoconfig
  "${make[@]}" Image modules
  "${make[@]}" INSTALL_MOD_PATH="$root" modules_install
  cp "$source/arch/arm64/boot/Image" "$root/boot/vmlinuz-$("${make[@]}" kernelrelease)"
}
