// Text for the codes that the double produces.
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#define NAME_OF(code) \
  case code:          \
    return #code

const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    NAME_OF(IBV_WC_SUCCESS);
    NAME_OF(IBV_WC_LOC_LEN_ERR);
    NAME_OF(IBV_WC_LOC_QP_OP_ERR);
    NAME_OF(IBV_WC_LOC_PROT_ERR);
    NAME_OF(IBV_WC_WR_FLUSH_ERR);
    NAME_OF(IBV_WC_MW_BIND_ERR);
    NAME_OF(IBV_WC_REM_INV_REQ_ERR);
    NAME_OF(IBV_WC_REM_ACCESS_ERR);
    NAME_OF(IBV_WC_REM_OP_ERR);
    NAME_OF(IBV_WC_RETRY_EXC_ERR);
    NAME_OF(IBV_WC_RNR_RETRY_EXC_ERR);
    default:
      return "unknown";
  }
}

const char* ibv_event_type_str(ibv_event_type event) {
  switch (event) {
    NAME_OF(IBV_EVENT_CQ_ERR);
    NAME_OF(IBV_EVENT_QP_FATAL);
    NAME_OF(IBV_EVENT_QP_REQ_ERR);
    NAME_OF(IBV_EVENT_QP_ACCESS_ERR);
    NAME_OF(IBV_EVENT_COMM_EST);
    NAME_OF(IBV_EVENT_DEVICE_FATAL);
    NAME_OF(IBV_EVENT_PORT_ACTIVE);
    NAME_OF(IBV_EVENT_PORT_ERR);
    NAME_OF(IBV_EVENT_SRQ_ERR);
    NAME_OF(IBV_EVENT_SRQ_LIMIT_REACHED);
    NAME_OF(IBV_EVENT_QP_LAST_WQE_REACHED);
    default:
      return "unknown";
  }
}

const char* ibv_port_state_str(ibv_port_state port_state) {
  return port_state == IBV_PORT_ACTIVE ? "active" : "down";
}

const char* rdma_event_str(rdma_cm_event_type event) {
  switch (event) {
    NAME_OF(RDMA_CM_EVENT_ADDR_RESOLVED);
    NAME_OF(RDMA_CM_EVENT_ADDR_ERROR);
    NAME_OF(RDMA_CM_EVENT_ROUTE_RESOLVED);
    NAME_OF(RDMA_CM_EVENT_ROUTE_ERROR);
    NAME_OF(RDMA_CM_EVENT_CONNECT_REQUEST);
    NAME_OF(RDMA_CM_EVENT_CONNECT_RESPONSE);
    NAME_OF(RDMA_CM_EVENT_CONNECT_ERROR);
    NAME_OF(RDMA_CM_EVENT_UNREACHABLE);
    NAME_OF(RDMA_CM_EVENT_REJECTED);
    NAME_OF(RDMA_CM_EVENT_ESTABLISHED);
    NAME_OF(RDMA_CM_EVENT_DISCONNECTED);
    NAME_OF(RDMA_CM_EVENT_DEVICE_REMOVAL);
    NAME_OF(RDMA_CM_EVENT_ADDR_CHANGE);
    NAME_OF(RDMA_CM_EVENT_TIMEWAIT_EXIT);
    default:
      return "UNKNOWN EVENT";
  }
}

#undef NAME_OF
