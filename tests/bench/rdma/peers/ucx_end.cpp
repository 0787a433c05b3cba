// UCP's active messages, its thinnest, or its tagged ones. The environment picks the transport.
#include <arpa/inet.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "end.hpp"

namespace rdma_peers {
namespace {

[[noreturn, gnu::noinline]] void fail_ucx(ucs_status_t status, const char* call) {
  throw std::runtime_error{std::string{call} + ": " + ucs_status_string(status)};
}

void check_ucx(ucs_status_t status, const char* call) {
  if (status != UCS_OK) fail_ucx(status, call);
}

ucp_context_h open_context(const Ports& ports, bool tagged) {
  std::string devices;
  for (const Port& port : ports) devices += (devices.empty() ? "" : ",") + port.device + ":1";
  ucp_config_t* config = nullptr;
  check_ucx(ucp_config_read(nullptr, nullptr, &config), "ucp_config_read");
  check_ucx(ucp_config_modify(config, "NET_DEVICES", devices.c_str()), "ucp_config_modify");
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = tagged ? UCP_FEATURE_TAG : UCP_FEATURE_AM;
  ucp_context_h context = nullptr;
  check_ucx(ucp_init(&params, config, &context), "ucp_init");
  ucp_config_release(config);
  return context;
}

sockaddr_in place_of(const Port& port, std::uint16_t service) {
  return {AF_INET, htons(service), {inet_addr(port.address.c_str())}, {}};
}

class UcxEnd final : public End {
 public:
  UcxEnd(ucp_context_h context, bool tagged, std::size_t max_bytes)
      : tagged_(tagged), memory_(2 * max_bytes) {
    outgoing = std::span{memory_}.first(max_bytes);
    incoming = std::span{memory_}.last(max_bytes);
    ucp_mem_map_params_t mapping{};
    mapping.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    mapping.address = memory_.data();
    mapping.length = memory_.size();
    check_ucx(ucp_mem_map(context, &mapping, &sending_long_.memh), "ucp_mem_map");
    sending_long_.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;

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
  void connect(const Port& from, UcxEnd& server, const Port& to) {
    const sockaddr_in source = place_of(from, 0);
    const sockaddr_in place = place_of(to, static_cast<std::uint16_t>(18000 + endpoints_.size()));
    ucp_listener_params_t listening{};
    listening.field_mask =
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    listening.sockaddr = {reinterpret_cast<const sockaddr*>(&place), sizeof place};
    ucp_ep_params_t accepting{};
    accepting.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    listening.conn_handler = {[](ucp_conn_request_h request, void* place_for_it) {
                                *static_cast<ucp_conn_request_h*>(place_for_it) = request;
                              },
                              &accepting.conn_request};
    ucp_listener_h listener = nullptr;
    check_ucx(ucp_listener_create(server.worker_, &listening, &listener), "ucp_listener_create");

    ucp_ep_params_t dialling{};
    dialling.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                          UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
    dialling.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    dialling.sockaddr = listening.sockaddr;
    dialling.local_sockaddr = {reinterpret_cast<const sockaddr*>(&source), sizeof source};
    check_ucx(ucp_ep_create(worker_, &dialling, &endpoints_.emplace_back()), "ucp_ep_create");
    for (int tries = 20000; accepting.conn_request == nullptr; --tries) {
      if (tries == 0) throw std::runtime_error{"UCX did not connect"};
      usleep(1000);
      ucp_worker_progress(worker_);
      ucp_worker_progress(server.worker_);
    }
    check_ucx(ucp_ep_create(server.worker_, &accepting, &server.endpoints_.emplace_back()),
              "ucp_ep_create");
  }

  std::size_t send(std::size_t peer, std::size_t size_bytes, std::size_t messages) override {
    ucp_ep_h endpoint = endpoints_[peer];
    const ucp_request_param_t* how = size_bytes > 256 ? &sending_long_ : &sending_;
    for (std::size_t left = messages; left != 0; --left) {
      void* request =
          tagged_ ? ucp_tag_send_nbx(endpoint, outgoing.data(), size_bytes, 0, how)
                  : ucp_am_send_nbx(endpoint, 0, nullptr, 0, outgoing.data(), size_bytes, how);
      if (request == nullptr) continue;
      if (UCS_PTR_IS_ERR(request)) fail_ucx(UCS_PTR_STATUS(request), "a send");
      ucp_request_free(request);
    }
    return messages;
  }

  bool poll() override {
    const bool worked = ucp_worker_progress(worker_) != 0;
    if (tagged_) post_receives();
    return worked;
  }

 private:
  // The handler copies the message out, as the other libraries do. That rules out a rendezvous.
  void prepare_active() {
    sending_long_.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    sending_long_.flags = UCP_AM_SEND_FLAG_EAGER;
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.arg = this;
    handler.cb = [](void* end, const void*, std::size_t, void* data, std::size_t size,
                    const ucp_am_recv_param_t*) {
      auto& self = *static_cast<UcxEnd*>(end);
      if (size == small_bytes) {  // One move, as in a program that knows its message's type.
        std::memcpy(self.incoming.data(), data, small_bytes);
      } else {
        std::memcpy(self.incoming.data(), data, std::min(size, self.incoming.size()));
      }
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
      void* request = ucp_tag_recv_nbx(worker_, incoming.data(), incoming.size(), 0, ~ucp_tag_t{0},
                                       &receiving_);
      if (UCS_PTR_IS_ERR(request)) check_ucx(UCS_PTR_STATUS(request), "ucp_tag_recv_nbx");
    }
  }

  const bool tagged_;
  std::vector<std::byte> memory_;
  ucp_worker_h worker_ = nullptr;
  std::vector<ucp_ep_h> endpoints_;
  ucp_request_param_t sending_{}, sending_long_{}, receiving_{};
  std::size_t posted_ = 0;
};

}  // namespace

Ends open_ucx(const Layout& layout, bool tagged) {
  auto hub = std::make_unique<UcxEnd>(open_context(layout.ends[0], tagged), tagged,
                                      layout.max_message_bytes);
  ucp_context_h of_peers = open_context(layout.ends[1], tagged);
  Ends ends(1);
  for (std::size_t index = 1; index < layout.ends.size(); ++index) {
    auto peer = std::make_unique<UcxEnd>(of_peers, tagged, layout.max_message_bytes);
    hub->connect(layout.ends[0][0], *peer, layout.ends[1][0]);
    ends.push_back(std::move(peer));
  }
  ends[0] = std::move(hub);
  return ends;
}

std::string ucx_version() { return ucp_get_version_string(); }

}  // namespace rdma_peers
