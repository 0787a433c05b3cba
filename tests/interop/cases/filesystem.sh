# shellcheck shell=bash disable=SC2034,SC2154 # The sourced files use and set variables.
# A kernel client uses a Lustre filesystem through two lnetd routers, of which one fails.
# Needs: filesystem
# Lab: --guests 4 --networks 2 --timeout 1200

# shellcheck source=tests/interop/router_loss.sh
source "$suite_dir/router_loss.sh"

router_tool=ulnetctl

start_router() {
  start_lnetd tcp:eth0 o2ib:eth1
  ulnetctl set routing 1
}

stop_router() {
  kill -KILL "$lnetd_pid"
  wait "$lnetd_pid" 2>/dev/null || true
  rm "$ULNET_ADMIN"
}
