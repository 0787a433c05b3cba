# shellcheck shell=bash disable=SC2016,SC2154 # jq expands $counters; guest.sh sets suite_dir.
# Pings and checked bulk between a kernel and ulnet, over Soft-RoCE.
# Lab: --guests 2

# shellcheck source=tests/interop/direct.sh
source "$suite_dir/direct.sh"

guest1() { be_kernel o2ib; }

guest2() {
  local kernel=192.0.2.1@o2ib
  be_ulnet o2ib
  # The kernel writes through a window, which we revoke ourselves: it knows no extension.
  ulnet_selftest "$kernel" '$counters | .sink_windows > 0 and .invalidations_local > 0
    and .invalidations_remote == 0 and .compact_frames_sent == 0' \
    --test brw-read --size 1m --fragments 256
  ulnet_selftest "$kernel" '.sends.rdma > 0 and $counters.source_bounces == 0' \
    --test brw-write --size 1m --fragments 256
  ulnet_selftest "$kernel" '.sends.chain > 0 and .payload_bytes_copied == 0' \
    --test brw-write --size 3976 --fragments 4 --send-path chain
}
