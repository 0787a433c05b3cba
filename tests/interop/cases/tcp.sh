# shellcheck shell=bash disable=SC2016,SC2154 # jq expands $counters; guest.sh sets suite_dir.
# Pings and checked bulk between a kernel and ulnet, over TCP.
# Lab: --guests 2

# shellcheck source=tests/interop/direct.sh
source "$suite_dir/direct.sh"

guest1() { be_kernel tcp; }

guest2() {
  be_ulnet tcp
  for engine in uring epoll; do
    ulnet_selftest 192.0.2.1@tcp '$counters.zero_copy_acks > 0' \
      --test brw-read --size 64k --fragments 16 --concurrency 8 --engine "$engine"
  done
}
