# shellcheck shell=bash disable=SC2034,SC2154
# The rows of the comparison: who takes part, at the best settings found for each, and the goals.

network_rows=(latency rate rate-4k bulk unwritten cpu mixed mixed-bulk)
loopback_rows=(router idle-memory idle-rate match workers tls-bulk tls-latency uring-latency
  uring-bulk)

large_segments='UCX_TCP_TX_SEG_SIZE=1m UCX_TCP_RX_SEG_SIZE=1m UCX_RNDV_SCHEME=put_zcopy'
bulk='--size 1048576 --concurrency 4'

row_latency() {
  unit='µs' figure=.latency_us.p50 better=less
  enter_ulnet ulnet ulnet '--size 8'
  enter_ucx '--size 8'
  enter_libfabric '--size 8'
  enter_ucx_perftest tag_lat 8 4e4 ' ' "${prefixes[@]}"
  enter_ucx_perftest ucp_am_lat 8 4e4 ' ' "${prefixes[@]}"
  enter_socket 'bare socket' '--size 8'
  goal '8 B round trip' ulnet peer 0.9
  goal '8 B round trip, to the limit' ulnet limit 1.1
}

# rate_row TITLE BYTES WINDOW GOAL
rate_row() {
  unit='k/s' figure='.ops_per_s / 1e3' better=more
  enter_ulnet ulnet ulnet "--size $2 --concurrency $3"
  enter_ucx "--size $2 --concurrency $3"
  enter_libfabric "--size $2 --concurrency $3"
  enter_ucx_perftest tag_bw "$2" 1e5 ' ' "${prefixes[@]}"
  goal "$1 messages" ulnet peer "$4"
}
row_rate() { rate_row '8 B' 8 512 10; }
row_rate_4k() { rate_row '4 KiB' 4096 256 3; }

# Both operations are set against the others' one-way stream, which is the fastest that they have.
row_bulk() {
  unit='GB/s' figure='.bytes_per_s / 1e9' better=more
  local operation
  enter_ulnet PUT 'ulnet PUT' "$bulk --operation acked-put"
  enter_ulnet GET 'ulnet GET' "$bulk --operation get"
  enter_ucx "$bulk" "$large_segments"
  enter_libfabric "$bulk"
  enter_ucx_perftest tag_bw 1048576 3e3 "$large_segments" "${prefixes[@]:1}"
  enter limit 'iperf3, 128 KiB writes' run_iperf3 128K
  enter limit 'iperf3, 1 MiB writes' run_iperf3 1M
  for operation in PUT GET; do
    goal "1 MiB $operation" "$operation" peer 1
    goal "1 MiB $operation, to the limit" "$operation" limit 0.95
  done
}

# The ucx_perftest of Debian's UCX 1.13, unlike 1.22's, sends memory that it never wrote. That is one
# page of zeros, and much cheaper to copy than data. So it has this row, where ulnet does the same.
row_unwritten() {
  unit='GB/s' figure='.bytes_per_s / 1e9' better=more
  enter_ulnet ulnet ulnet "$bulk --operation acked-put --unwritten"
  enter_ucx_perftest tag_bw 1048576 3e3 "$large_segments" "${prefixes[0]}"
  goal '1 MiB PUT of unwritten memory' ulnet peer 1
}

row_cpu() {
  unit='µs' figure='(.cpu_ns_per_op.client + .cpu_ns_per_op.server) / 1e3' better=less
  local flags='--size 8 --rate 10000 --wait sleep'
  enter_ulnet ulnet ulnet "$flags"
  enter_ucx "$flags"
  enter_libfabric "$flags"
  enter_socket 'blocking socket' "$flags"
  goal 'CPU of a round trip at 10,000/s' ulnet peer 0.8
  goal 'CPU at 10,000/s, to the limit' ulnet limit null
}

enter_mixed() {
  enter_ulnet ulnet ulnet "$bulk --probes"
  enter_ucx "$bulk --probes"
  enter_ucx "$bulk --probes" "$large_segments" ', large segments'
  enter_libfabric "$bulk --probes"
}

row_mixed() {
  unit='µs' figure=.latency_us.p99 better=less
  enter_mixed
  goal 'small p99 beside bulk' ulnet peer 0.25
}

row_mixed_bulk() {
  unit='GB/s' figure='.bytes_per_s / 1e9' better=more
  enter_mixed
  goal 'that bulk' ulnet peer null
}

row_router() {
  unit='µs' figure='.cpu_ns_per_op.relay / 1e3' better=less
  local flags="$bulk --relay --wait sleep"
  enter_ulnet ulnet 'ulnet router' "$flags --operation acked-put"
  enter_socket 'plain relay, 256 KiB reads' "$flags --relay-buffer 262144"
  enter_socket 'plain relay, 1 MiB reads' "$flags --relay-buffer 1048576"
  goal "router's CPU for 1 MiB" ulnet limit 1.2
}

row_idle_memory() {
  unit='KiB' figure='.bytes_per_idle_peer / 1024' better=less most_rounds=3
  enter_ulnet ulnet ulnet '--idle-peers 10000'
  goal 'memory of each of 10,000 idle peers' ulnet none 16
}

row_idle_rate() {
  unit='k/s' figure='.ops_per_s / 1e3' better=more
  enter_ulnet ulnet 'with 10,000 idle peers' '--concurrency 512 --idle-peers 10000'
  enter_ulnet limit 'without them' '--concurrency 512'
  goal '8 B messages beside 10,000 idle peers' ulnet limit 0.9
}

row_match() {
  unit='ns' figure=. better=less
  enter few '10 of 100,000 in use' run_core match '100000 10'
  enter all 'all of 100,000 in use' run_core match '100000 100000'
  enter limit '10 entries' run_core match '10 10'
  goal 'matching, 10 of 100,000 entries in use' few limit 1.2
  goal 'matching, all 100,000 at random' all limit 1.2
}

# tls_row TITLE FLAGS: what encryption costs. Both nodes share one self-signed certificate.
tls_row() {
  local pem=$scratch/tls.pem key=$scratch/tls.key flags
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1 -subj /CN=bench \
    -keyout "$key" -out "$pem" -addext subjectAltName=IP:127.0.0.2,IP:127.0.0.3 2>/dev/null
  flags="$2 --option tls_certificate=$pem --option tls_key=$key --option tls_ca=$pem"
  enter_ulnet ulnet 'TLS' "$flags"
  enter_ulnet limit 'no TLS' "$2"
  goal "$1 with TLS" ulnet limit null
}

row_tls_bulk() {
  unit='GB/s' figure='.bytes_per_s / 1e9' better=more
  tls_row '1 MiB PUT' "$bulk --operation acked-put"
}

row_tls_latency() {
  unit='µs' figure=.latency_us.p50 better=less
  tls_row '8 B round trip' '--size 8'
}

row_workers() {
  unit='k/s' figure='. / 1e3' better=more
  enter ulnet 'two workers' run_core workers "${cpus/,/ }"
  enter limit 'one worker' run_core workers "${cpus%,*}"
  goal 'two workers on 0@lo' ulnet limit 1.8
}

# uring_row TITLE FLAGS TECHNIQUE...: each on a socket with no library. Loopback copies what is sent
# with zero_copy, so that shows only its overhead.
uring_row() {
  local technique
  enter_socket 'bare socket' "$2"
  enter ring 'io_uring' run_library /usr ' ' uring "$2"
  goal "$1 on io_uring" ring limit null
  for technique in "${@:3}"; do
    enter "$technique" "$technique" run_library /usr ' ' uring "$2 --option $technique=1"
    goal "$1 on io_uring, ${technique/_/ }" "$technique" limit null
  done
}

row_uring_latency() {
  unit='µs' figure=.latency_us.p50 better=less
  uring_row '8 B round trip' '--size 8' multishot registered
}

row_uring_bulk() {
  unit='GB/s' figure='.bytes_per_s / 1e9' better=more
  uring_row '1 MiB' "$bulk" multishot zero_copy
}
