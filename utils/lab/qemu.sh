# shellcheck shell=bash disable=SC2154 # ulnet-lab sets the variables.
# The QEMU processes: their devices, their networks and their output.

qemu_pids=()

# add_share TAG DIRECTORY [OPTIONS]
add_share() {
  qemu_arguments+=(
    -fsdev "local,id=$1,path=${2//,/,,},security_model=none,multidevs=remap${3-}"
    -device "virtio-9p-pci,fsdev=$1,mount_tag=$1")
}

# add_network GUEST NETWORK. Guest 1's QEMU holds a hub, which the others join over Unix sockets.
add_network() {
  local guest=$1 network=$2 other
  if ((guest == 1)); then
    qemu_arguments+=(-netdev "hubport,id=net$network,hubid=$network")
    for ((other = 2; other <= guests; other++)); do
      qemu_arguments+=(
        -netdev "stream,id=to$network-$other,server=on,addr.type=unix,addr.path=net$network-$other"
        -netdev "hubport,id=port$network-$other,hubid=$network,netdev=to$network-$other")
    done
  else
    while [[ ! -S $run_dir/net$network-$guest ]] && guest_is_running 1; do sleep 0.1; done
    qemu_arguments+=(
      -netdev "stream,id=net$network,server=off,addr.type=unix,addr.path=net$network-$guest")
  fi
  qemu_arguments+=(
    -device "virtio-net-pci,netdev=net$network,mac=52:54:00:00:0$network:0$guest,romfile=")
}

# This function and the next set qemu, and add to qemu_arguments and kernel_options.
choose_x86_64() {
  # A kernel that sees these two features copies memory with `rep movsb`, which is emulated a byte
  # at a time and takes three times as long.
  local cpu=max,la57=off
  [[ $accelerator != tcg ]] || cpu+=,erms=off,fsrm=off
  qemu=qemu-system-x86_64 qemu_arguments+=(-cpu "$cpu")
  # The checks of timer and TSC fail on a busy host, and without the TSC each reading of the clock
  # is a system call.
  kernel_options+=" console=ttyS0 no_timer_check tsc=reliable"
  # A guest's TSC is the host's. A guest that measures its rate on a busy host can be wrong by a
  # factor of six, and so are all its timeouts then. BogoMIPS is twice that rate in MHz.
  kernel_options+=$(awk '/^bogomips/ { printf " tsc_early_khz=%d", $3 * 500; exit }' /proc/cpuinfo)
}

choose_aarch64() {
  # A server's CPU without pointer authentication, which is very slow to emulate.
  qemu=qemu-system-aarch64 qemu_arguments+=(-machine "virt,gic-version=3" -cpu neoverse-n1)
  kernel_options+=" console=ttyAMA0"
}

start_guest() {
  local guest=$1 index stream qemu
  local kernel_options="loglevel=4 panic=-1 oops=panic mitigations=off ulnet_guest=$guest"
  kernel_options+=" cryptomgr.notests" # The self-tests only slow the boot.
  local -a qemu_arguments=(
    -accel "$accelerator" -smp "$cpus" -m "$memory_mib"
    -nodefaults -no-user-config -display none -no-reboot -serial "file:$guest/console"
    -kernel "$kernel_image" -initrd "$initramfs")
  if [[ $aarch64_root ]]; then choose_aarch64; else choose_x86_64; fi
  qemu_arguments+=(-append "$kernel_options")
  add_share host "${aarch64_root:-/}" ,readonly=on
  add_share run "$run_dir"
  for index in "${!shares[@]}"; do add_share "share$index" "${shares[index]}"; done
  if ((guests > 1)); then
    for ((index = 0; index < networks; index++)); do add_network "$guest" "$index"; done
  fi

  mkdir "$run_dir/$guest"
  touch "$run_dir/$guest"/{console,stdout,stderr}
  # QEMU dies with this script, however that ends, and leaves Ctrl-C to it. Its working directory
  # keeps the sockets' paths short.
  (
    cd "$run_dir" || exit
    # QEMU holds a descriptor for each host file that the guest has open.
    ulimit -n "$(ulimit -Hn)"
    exec setsid setpriv --pdeathsig KILL "$qemu" "${qemu_arguments[@]}"
  ) </dev/null &>"$run_dir/$guest/qemu" &
  qemu_pids[guest]=$!

  local -a follow=(tail -c +1 -f -s 0.1 --pid "${qemu_pids[guest]}")
  stream=$run_dir/$guest
  "${follow[@]}" "$stream/stdout" &
  "${follow[@]}" "$stream/stderr" >&2 &
}

start_guests() {
  local guest
  for ((guest = 1; guest <= guests; guest++)); do start_guest "$guest"; done
}

guest_is_running() { kill -0 "${qemu_pids[$1]}" 2>/dev/null; }

# Returns once all output has been passed on.
stop_guests() {
  ((${#qemu_pids[@]} == 0)) || kill "${qemu_pids[@]}" 2>/dev/null || true
  wait
}
