// Tagged messages of UCP. The environment picks the transport. The process ends with the run, so
// nothing is torn down.
#include <ucp/api/ucp.h>

#include <stdexcept>
#include <utility>

#include "tests/bench/tcp/channel.hpp"

namespace bench {
namespace {

void check_ucx(ucs_status_t status, const std::string& call) {
  if (status != UCS_OK) throw std::runtime_error{call + ": " + ucs_status_string(status)};
}

class UcxChannel final : public Channel {
 public:
  explicit UcxChannel(const Setup& setup) : setup_(setup) {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG | (setup.sleeping ? UCP_FEATURE_WAKEUP : 0);
    ucp_context_h context = nullptr;
    check_ucx(ucp_init(&params, nullptr, &context), "ucp_init");
    ucp_worker_params_t worker{};
    worker.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker.thread_mode = UCS_THREAD_MODE_SINGLE;
    check_ucx(ucp_worker_create(context, &worker, &worker_), "ucp_worker_create");

    ucp_address_t* own = nullptr;
    std::size_t size = 0;
    check_ucx(ucp_worker_get_address(worker_, &own, &size), "ucp_worker_get_address");
    setup.side.tell(own, size);
    const auto peer = setup.side.hear();
    ucp_ep_params_t endpoint{};
    endpoint.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    endpoint.address = reinterpret_cast<const ucp_address_t*>(peer.data());
    check_ucx(ucp_ep_create(worker_, &endpoint, &endpoint_), "ucp_ep_create");
    post_receives(setup.window);
  }

  bool send(std::size_t size_bytes) override {
    const ucp_request_param_t params{};
    void* request = ucp_tag_send_nbx(endpoint_, setup_.outgoing.data(), size_bytes, 0, &params);
    if (UCS_PTR_IS_ERR(request)) check_ucx(UCS_PTR_STATUS(request), "ucp_tag_send_nbx");
    if (request != nullptr) ucp_request_free(request);
    // Left for now, so that it does not delay an answer.
    post_receives(std::exchange(used_, 0));
    return true;
  }

  Arrivals receive() override {
    if (setup_.window > 1) post_receives(std::exchange(used_, 0));
    if (ucp_worker_progress(worker_) == 0 && arrived_.total() == 0 && setup_.sleeping) {
      check_ucx(ucp_worker_wait(worker_), "ucp_worker_wait");
    }
    check_ucx(status_, "a receive");
    used_ += arrived_.total();
    return std::exchange(arrived_, {});
  }

 private:
  void post_receives(std::size_t count) {
    ucp_request_param_t params{};
    params.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    params.user_data = this;
    params.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t* info,
                        void* data) {
      auto* self = static_cast<UcxChannel*>(data);
      self->arrived_.add(info->length);
      if (status != UCS_OK) self->status_ = status;
      ucp_request_free(request);
    };
    for (; count != 0; --count) {
      void* request = ucp_tag_recv_nbx(worker_, setup_.incoming.data(), setup_.incoming.size(), 0,
                                       ~ucp_tag_t{0}, &params);
      if (UCS_PTR_IS_ERR(request)) check_ucx(UCS_PTR_STATUS(request), "ucp_tag_recv_nbx");
    }
  }

  Setup setup_;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  Arrivals arrived_;
  std::size_t used_ = 0;
  ucs_status_t status_ = UCS_OK;
};

}  // namespace

std::unique_ptr<Channel> open_ucx_channel(const Setup& setup) {
  return std::make_unique<UcxChannel>(setup);
}

}  // namespace bench
