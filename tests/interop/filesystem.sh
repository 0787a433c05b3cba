# shellcheck shell=bash
# Brings up a Lustre filesystem whose targets are in memory, and mounts it. A case that uses these
# functions has the line "# Needs: filesystem", and calls start_kernel first.

# In the order in which they load.
readonly client_modules=({obdclass,ptlrpc,fld,fid,lmv,osc,lov,mdc,mgc,lustre}.ko)
readonly server_modules=({lfsck,lquota,osd_wbcfs,mgs,mdd,mdt,lod,ofd,osp}.ko)
readonly fsname=lustre

load_modules() {
  local module
  modprobe crc-t10dif
  for module; do
    [[ -d /sys/module/${module%.ko} ]] || insmod "$ULNET_LUSTRE/$module"
  done
}

# start_target MGS_NID MDT|OST INDEX. The first MDT is also the MGS.
start_target() {
  mkdir -p "/mnt/$2$3" &&
    LUSTRE=$ULNET_LUSTRE OSD_WBC_FSNAME=$fsname OSD_WBC_MGS_NID=$1 OSD_WBC_TGT_TYPE=$2 \
      OSD_WBC_INDEX=$3 OSD_WBC_PRIMARY_MDT=$(($3 == 0)) mount.lustre lustre-wbcfs "/mnt/$2$3"
}

# Each MDT connects to the other MDT and to both OSTs. Until then it cannot create files there.
targets_are_connected() {
  lctl get_param -n 'osp.*.state' | awk '/^current_state: FULL/ { full++ } END { exit full != 6 }'
}

# start_filesystem NID: serves two MDTs and two OSTs at that NID of this kernel.
start_filesystem() {
  local target
  load_modules "${client_modules[@]}" "${server_modules[@]}"
  for target in MDT:0 MDT:1 OST:0 OST:1; do
    check "the kernel starts ${target/:/}" start_target "$1" "${target%:*}" "${target#*:}"
  done
  # The default asks a program, which is not installed, for each user's groups.
  lctl set_param -n 'mdt.*.identity_upcall=NONE'
  check "the targets reach each other" within 120 targets_are_connected
}

# mount_filesystem MGS_NID DIRECTORY
mount_filesystem() {
  load_modules "${client_modules[@]}"
  mkdir -p "$2"
  check "the kernel mounts $1:/$fsname" mount.lustre "$1:/$fsname" "$2"
  # New directories would go to both MDTs in turn, but osd-wbcfs cannot link one from another MDT.
  lfs setdirstripe --default --delete "$2"
}
