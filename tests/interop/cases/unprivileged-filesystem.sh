# shellcheck shell=bash disable=SC2034,SC2154 # The suite shares its variables with a case.
# Several ulustre processes, with no privilege and one address, read from servers with accept=all.
# Needs: filesystem
# Lab: --guests 2

readonly server=192.0.2.1@tcp

guest1() {
  lnet_options=(accept=all)
  start_kernel tcp:eth0
  start_filesystem "$server"
  mount_filesystem "$server" /mnt/lustre
  lfs setstripe --stripe-count 2 --stripe-size 1M /mnt/lustre/file
  head -c 5M /dev/urandom | tee /mnt/lustre/file | md5sum >"$ULNET_LAB_SHARE/sum"
  announce filesystem
  await clients_done
  check "the servers never dialled the clients" lacks "port 988" dmesg
}

reads_file() {
  setpriv --reuid 65534 --regid 65534 --clear-groups \
    ./ulustre --timeout 60 --config client.conf cat "$server:/$fsname/file" |
    md5sum | cmp - "$ULNET_LAB_SHARE/sum"
}

three_read_at_once() {
  local pid pids=()
  for _ in 1 2 3; do
    reads_file &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || return; done
}

guest2() {
  chmod 755 .
  cp "$ULNET_BIN_DIR/ulustre" .
  echo 'options lnet networks=tcp(eth0) accept=none' >client.conf
  await filesystem
  check "three clients read a file at once" three_read_at_once
  check "a later one reads it too" reads_file
  announce clients_done
}
