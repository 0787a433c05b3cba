#!/bin/bash
# lnet-selftest on real verbs. It needs ULNET_RDMA_ADDRESSES, as with-rdma sets it.
# shellcheck source=tests/selftest/common.sh
source "$(dirname "$0")/common.sh"
read -r address _ <<<"$ULNET_RDMA_ADDRESSES"
rdma=(--net o2ib --wait sleep)

measures '.sends.chain == .ops and .sends.copy == 0 and .payload_bytes_copied == 0' \
  "${rdma[@]}" --send-path chain --size 3976 --fragments 4 --check
measures '.sends.copy == .ops and .payload_bytes_copied == .ops * 3976' \
  "${rdma[@]}" --send-path copy --size 3976 --test get --check
measures '.sends.inline == .ops' "${rdma[@]}" --send-path inline --test put-noack --concurrency 8
measures '.sends.rdma == .ops and .invalidations == {local: 0, remote: .ops}' \
  "${rdma[@]}" --size 1m --fragments 256 --check
measures '.invalidations == {local: .ops, remote: 0}' \
  "${rdma[@]}" --test brw-write --size 64k --memory registered --check --option remote_invalidation=0

serve "$address@o2ib" --rdma-port "$port" --wait sleep
measures true --to "$address@o2ib" --rdma-port "$port" --test brw-read --size 64k --memory unregistered --check

exits 0 compare "${rdma[@]}" --json --size 8,3976 --fragments 2 --seconds 1 --rounds 2 --timeout 60
holds '[.contests[].variants[] | .client_cpu_ns_per_op != null] == [true, true, true, true, true, false]'
holds '.contests[1].variants[2].not_measured | startswith("does not apply")'

exits 0 compare "${rdma[@]}" --technique remote_invalidation,dmabuf --seconds 0.5 --rounds 2 --timeout 60
prints '^remote_invalidation .*invalidations_local 1 -> 0'
prints '^dmabuf .*available'
