// UCP's active messages, its thinnest, or its tagged ones. The environment picks the transport.
#include <arpa/inet.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>

#include "end.hpp"

namespace rdma_peers {
namespace {

void check_ucx(ucs_status_t status, const char* call) {
  if (status != UCS_OK)
    throw std::runtime_error{std::string{call} + ": " + ucs_status_string(status)};
}

class UcxEnd final : public End {
 public:
  UcxEnd(ucp_context_h context, bool tagged) : tagged_(tagged) {
    ucp_worker_params_t worker{};
    worker.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker.thread_mode = UCS_THREAD_MODE_SINGLE;
    check_ucx(ucp_worker_create(context, &worker, &worker_), "ucp_worker_create");
    if (tagged) {
      prepare_tagged();
    } else {
      prepare_active();
    }
  }

  // Through rdma_cm, as the others do.
  void connect(UcxEnd& server, const std::string& address) {
    sockaddr_in place{AF_INET, htons(18985), {inet_addr(address.c_str())}, {}};
    ucp_listener_params_t listening{};
    listening.field_mask =
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    listening.sockaddr = {reinterpret_cast<sockaddr*>(&place), sizeof place};
    ucp_ep_params_t accepting{};
    accepting.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    listening.conn_handler = {[](ucp_conn_request_h request, void* place_for_it) {
                                *static_cast<ucp_conn_request_h*>(place_for_it) = request;
                              },
                              &accepting.conn_request};
    ucp_listener_h listener = nullptr;
    check_ucx(ucp_listener_create(server.worker_, &listening, &listener), "ucp_listener_create");

    ucp_ep_params_t dialling{};
    dialling.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
    dialling.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    dialling.sockaddr = listening.sockaddr;
    check_ucx(ucp_ep_create(worker_, &dialling, &endpoint_), "ucp_ep_create");
    for (int tries = 2000; accepting.conn_request == nullptr; --tries) {
      if (tries == 0) throw std::runtime_error{"UCX did not connect"};
      usleep(10000);
      ucp_worker_progress(worker_);
      ucp_worker_progress(server.worker_);
    }
    check_ucx(ucp_ep_create(server.worker_, &accepting, &server.endpoint_), "ucp_ep_create");
  }

  std::size_t send(std::size_t messages) override {
    for (std::size_t left = messages; left != 0; --left) {
      void* request =
          tagged_ ? ucp_tag_send_nbx(endpoint_, outgoing.data(), message_bytes, 0, &sending_)
                  : ucp_am_send_nbx(endpoint_, 0, nullptr, 0, outgoing.data(), message_bytes,
                                    &sending_);
      if (UCS_PTR_IS_ERR(request)) check_ucx(UCS_PTR_STATUS(request), "a send");
      if (request != nullptr) ucp_request_free(request);
    }
    return messages;
  }

  bool poll() override {
    const bool worked = ucp_worker_progress(worker_) != 0;
    if (tagged_) post_receives();
    return worked;
  }

 private:
  void prepare_active() {
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.arg = this;
    handler.cb = [](void* end, const void*, std::size_t, void* data, std::size_t size,
                    const ucp_am_recv_param_t*) {
      auto& self = *static_cast<UcxEnd*>(end);
      if (size != message_bytes) return UCS_OK;
      std::memcpy(self.incoming.data(), data, message_bytes);
      ++self.received;
      return UCS_OK;
    };
    check_ucx(ucp_worker_set_am_recv_handler(worker_, &handler), "ucp_worker_set_am_recv_handler");
  }

  void prepare_tagged() {
    receiving_.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    receiving_.user_data = this;
    receiving_.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t*,
                            void* end) {
      if (status == UCS_OK) ++static_cast<UcxEnd*>(end)->received;
      ucp_request_free(request);
    };
    post_receives();
  }

  void post_receives() {
    for (; posted_ < received + burst; ++posted_) {
      void* request =
          ucp_tag_recv_nbx(worker_, incoming.data(), message_bytes, 0, ~ucp_tag_t{0}, &receiving_);
      if (UCS_PTR_IS_ERR(request)) check_ucx(UCS_PTR_STATUS(request), "ucp_tag_recv_nbx");
    }
  }

  const bool tagged_;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  ucp_request_param_t sending_{}, receiving_{};
  std::size_t posted_ = 0;
};

}  // namespace

Ends open_ucx(const Addresses& addresses, bool tagged) {
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = tagged ? UCP_FEATURE_TAG : UCP_FEATURE_AM;
  ucp_context_h context = nullptr;
  check_ucx(ucp_init(&params, nullptr, &context), "ucp_init");
  auto first = std::make_unique<UcxEnd>(context, tagged);
  auto second = std::make_unique<UcxEnd>(context, tagged);
  first->connect(*second, addresses[1]);
  return {std::move(first), std::move(second)};
}

std::string ucx_version() { return ucp_get_version_string(); }

}  // namespace rdma_peers
