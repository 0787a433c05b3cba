# shellcheck shell=bash
# The environment of every run of rdma-peer-bench: nothing but verbs, and no search for more.
export UCX_WARN_UNUSED_ENV_VARS=n UCX_MEM_EVENTS=n UCX_MODULES=ib,mlx5,rdmacm
export UCX_SOCKADDR_TLS_PRIORITY=rdmacm FI_PROVIDER=verbs,ofi_rxm
# UCX would copy with `rep movsb` on some CPUs, which callgrind counts once for each byte.
export UCX_BUILTIN_MEMCPY_MIN=inf
