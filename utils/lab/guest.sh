# shellcheck shell=bash disable=SC2154 # The job file and the kernel's command line set variables.
# Process 1 of a guest: sets up its networks, runs the job, and reports through the run directory.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

readonly run_dir=/run/ulnet-lab guest=$ulnet_guest
readonly subnets=(192.0.2 198.51.100 203.0.113)
readonly job_cgroup=/sys/fs/cgroup/job
# shellcheck source=/dev/null
source "$run_dir/job"

set_up_files() {
  local index
  # The cache holds this kernel's modules; the host's own are of no use here.
  mkdir -p /lib/modules
  mount --bind "$run_dir/modules" /lib/modules
  for index in "${!shares[@]}"; do
    mkdir -p "${shares[index]}"
    mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 "share$index" "${shares[index]}"
  done
}

set_up_networks() {
  local index
  echo "guest$guest" >/proc/sys/kernel/hostname
  {
    echo "link set lo up"
    for ((index = 0; index < networks; index++)); do
      ((guests > 1)) || echo "link add eth$index type dummy"
      # Room for RoCE's largest packet, which makes emulated bulk four times cheaper.
      echo "link set eth$index mtu 9000 up"
      echo "address add ${subnets[index]}.$((2 * guest - 1))/24 dev eth$index"
      echo "address add ${subnets[index]}.$((2 * guest))/24 dev eth$index"
    done
  } | ip -batch -
  for ((index = 0; index < networks; index++)); do
    rdma link add "rxe$index" type rxe netdev "eth$index"
  done
}

run_command() {
  echo "$BASHPID" >"$job_cgroup/cgroup.procs"
  ulimit -l unlimited -n 65536
  cd "$directory"
  # shellcheck disable=SC2016 # The inner shell expands it, with the caller's PATH.
  exec env -i "${environment[@]}" ULNET_LAB=1 ULNET_LAB_GUEST="$guest" ULNET_LAB_GUESTS="$guests" \
    ULNET_LAB_SHARE="$run_dir/share" \
    ULNET_RDMA_ADDRESSES="${subnets[0]}.$((2 * guest - 1)) ${subnets[0]}.$((2 * guest))" \
    /bin/bash -c 'exec -- "$@"' ulnet-lab "${command[@]}"
}

set_up_files
set_up_networks
mkdir "$job_cgroup"
: >"$run_dir/$guest/ready"
until [[ -e $run_dir/go ]]; do sleep 0.05; done

# Pipes, so that a command which reopens /dev/stdout cannot truncate what it wrote.
exec {output}> >(exec cat >>"$run_dir/$guest/stdout")
copiers=($!)
exec {errors}> >(exec cat >>"$run_dir/$guest/stderr" {output}>&-)
copiers+=($!)
status=0
(
  exec </dev/null >&"$output" 2>&"$errors" {output}>&- {errors}>&-
  if $merge_output; then exec 2>&1; fi
  run_command
) || status=$?

# What the command left running would hold the pipes open.
echo 1 >"$job_cgroup/cgroup.kill"
exec {output}>&- {errors}>&-
wait "${copiers[@]}" || true
echo "$status" >"$run_dir/$guest/status.new"
mv "$run_dir/$guest/status.new" "$run_dir/$guest/status"

# The kernel may still be serving other guests. The host ends them all.
while true; do sleep 1000; done
