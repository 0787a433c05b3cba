# shellcheck shell=bash
# What the cases `tcp` and `o2ib` share: guest 1 is a kernel, and guest 2 is ulnet, on one net.

# be_kernel NET
be_kernel() {
  local ulnet=192.0.2.3@$1
  start_kernel "$1:eth0"
  start_kernel_selftest
  await lnetd
  check "the kernel pings lnetd" prints "nid: $ulnet" lnetctl ping --timeout 20 "$ulnet"
  check "lst moves checked bulk from a kernel client to lnetd" kernel_bulk "192.0.2.1@$1" "$ulnet"
  check "lst moves checked bulk from lnetd to a kernel server" kernel_bulk "$ulnet" "192.0.2.1@$1"
  announce kernel_done
}

# be_ulnet NET. Each program is a new incarnation of one NID, which the kernel must take in turn.
be_ulnet() {
  local kernel=192.0.2.1@$1
  start_lnetd "$1:eth0"
  announce lnetd
  await kernel_done
  check "lnetd pings the kernel" prints "nid: $kernel" ulnetctl ping --timeout 20 "$kernel"
  check "doctor finds that bulk reaches the kernel" \
    prints "64 KiB reaches" ulnetctl doctor --timeout 20 "$kernel"
  stop_lnetd
  check "ulnetctl pings the kernel with no daemon" \
    prints "nid: $kernel" ulnetctl ping --timeout 20 "$kernel"
  ulnet_selftest "$kernel" true --test ping --concurrency 16
  ulnet_bulk "$kernel" --concurrency 4
}
