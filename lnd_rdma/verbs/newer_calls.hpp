// The calls that rdma-core 28 lacks. They are weak, so that a driver which was linked against that
// release loads with any later one. Each is null where the host's rdma-core does not have it.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

// Since rdma-core 31.
#pragma weak ibv_query_ece
#pragma weak ibv_set_ece
#pragma weak rdma_get_remote_ece
#pragma weak rdma_set_local_ece
// Since rdma-core 34.
#pragma weak ibv_reg_dmabuf_mr
// Since rdma-core 35.
#pragma weak ibv_is_fork_initialized
