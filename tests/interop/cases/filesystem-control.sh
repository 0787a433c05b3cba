# shellcheck shell=bash disable=SC2034,SC2154 # The sourced files use and set variables.
# The case `filesystem` with kernel routers and no ulnet, for stalls to compare with.
# Needs: filesystem
# Lab: --guests 4 --networks 2 --timeout 1200

# shellcheck source=tests/interop/router_loss.sh
source "$suite_dir/router_loss.sh"

router_tool=lnetctl

start_router() {
  start_kernel tcp:eth0 o2ib:eth1
  lnetctl set routing 1
}

# The nearest that a kernel's LNet comes to being killed.
stop_router() {
  lnetctl lnet unconfigure
  rmmod ko2iblnd ksocklnd lnet libcfs
}
