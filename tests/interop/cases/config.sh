# shellcheck shell=bash
# One configuration passes from ulnet to the kernel and back, through their exports.
# Lab: --networks 2 --memory 2048

configure() {
  ulnetctl net add --net o2ib1 --if eth1 --peer-credits 16 --credits 512 &&
    ulnetctl route add --net tcp7 --gateway 192.0.2.9@tcp --hop 2 --priority 3 &&
    ulnetctl peer add --prim_nid 192.0.2.20@tcp --nid 198.51.100.20@o2ib1 &&
    ulnetctl udsp add --src o2ib1 --priority 1 &&
    ulnetctl set transaction_timeout 77 && ulnetctl set retry_count 1 &&
    ulnetctl set large_buffers 300 && ulnetctl set routing 1
}

# expect_configuration lnetctl|ulnetctl
expect_configuration() {
  check "  its nets" prints $'192.0.2.1@tcp\n198.51.100.1@o2ib1' "$1" net show
  check "  its tunables" prints $'peer_credits: 16\ncredits: 512' "$1" net show --net o2ib1 -v
  check "  its route" prints $'net: tcp7\n192.0.2.9@tcp\nhop: 2\npriority: 3' "$1" route show -v
  check "  its peer" prints 198.51.100.20@o2ib1 "$1" peer show --nid 192.0.2.20@tcp
  check "  its policy" prints $'src: o2ib1\npriority: 1' "$1" udsp show
  check "  its settings" prints $'transaction_timeout: 77\nretry_count: 1' "$1" global show
  # Until a kernel has waited for its peers' route checks, it shows 3.
  check "  its router" within 60 prints $'enable: 1\nlarge: 300' "$1" routing show
}

guest1() {
  start_lnetd tcp:eth0
  check "ulnetctl configures a node" configure
  ulnetctl export --backup --lnetctl >ulnet-backup.yaml
  stop_lnetd

  start_kernel
  check "lnetctl imports ulnetctl's backup" lnetctl import ulnet-backup.yaml
  expect_configuration lnetctl
  lnetctl export --backup >kernel-backup.yaml
  lnetctl export >kernel-export.yaml
  lnetctl lnet unconfigure

  for file in kernel-backup.yaml kernel-export.yaml; do
    start_lnetd
    check "ulnetctl imports $file" ulnetctl import "$file"
    expect_configuration ulnetctl
    stop_lnetd
  done
}
