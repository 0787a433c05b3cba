#!/bin/bash
# lnet-selftest over shared memory.
# shellcheck source=tests/selftest/common.sh
source "$(dirname "$0")/common.sh"

measures '.settings.net == "shm" and (.where | startswith("shared memory within one host"))' --net shm
measures true --net shm --test brw-read --size 1m --fragments 256 --concurrency 3 --check --workers 2
measures '.payload_bytes_copied >= .ops * 524288' --net shm --size 1m --check --wait sleep --option one_copy=0
measures '.where | startswith("shared memory")' --net tcp --option shared_memory=1 --size 64k --check
refuses 'no port' run --net shm --port 5988
refuses 'needs --net tcp' run --net shm --engine epoll

serve "$$@shm7"
measures '.cpu_ns_per_op.server > 0' --to "$$@shm7" --test get --size 64k --check
background long run --to "$$@shm7" --size 1m --concurrency 8 --seconds 600 --timeout 60
await_load_on "${started[0]}"
kill -KILL "$pid"
measures true --to "$$@shm7" --size 1m --check
exits 1 run --to "$$@shm8"
complains 'no process in this network namespace'
