# shellcheck shell=bash disable=SC2034 # nodes.sh uses lnet_options.
# Clients with no privilege, which nobody can dial, use a kernel server that has accept=all.
# Lab: --guests 2 --networks 2

readonly kernel=192.0.2.1@tcp

guest1() {
  lnet_options=(accept=all)
  start_kernel tcp:eth0 tcp1:eth1
  start_kernel_selftest
  announce kernel
  await beside_lnetd
  check "the kernel still knows both of lnetd's rails" \
    prints $'Multi-Rail: true\n198.51.100.3@tcp1' lnetctl peer show --nid 192.0.2.3@tcp
  announce kernel_checked
}

# client ADDRESS TEST
client() {
  setpriv --reuid 65534 --regid 65534 --clear-groups env -u ULNET_ADMIN \
    ./lnet-selftest run --if "$1" --option accept=none --to "$kernel" --force --test "$2" \
    --size 1m --check --seconds 1 --timeout 30 --wait sleep --json | tee /dev/stderr |
    jq -e '.ops > 0 and .errors == 0'
}

guest2() {
  chmod 755 .
  cp "$ULNET_BIN_DIR/lnet-selftest" .
  await kernel
  check "a client writes checked bulk" client 192.0.2.4 brw-write
  check "the next client at that address reads checked bulk" client 192.0.2.4 brw-read

  start_lnetd tcp:eth0 tcp1:eth1
  check "lnetd discovers the kernel" ulnetctl discover "$kernel"
  check "a client works at the address of lnetd" client 192.0.2.3 brw-write
  announce beside_lnetd
  await kernel_checked
  stop_lnetd
  check "and there too once lnetd has gone" client 192.0.2.3 brw-read
}
