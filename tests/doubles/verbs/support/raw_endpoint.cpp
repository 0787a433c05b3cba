#include "raw_endpoint.hpp"

#include <arpa/inet.h>
#include <fcntl.h>

#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

namespace verbs_test {
namespace {

void must(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

template <typename T>
T* made(T* object, const char* call) {
  must(object != nullptr, call);
  return object;
}

struct SocketAddress : sockaddr_in {
  SocketAddress(const std::string& address, uint16_t port) : sockaddr_in{} {
    sin_family = AF_INET;
    sin_port = htons(port);
    must(inet_pton(AF_INET, address.c_str(), &sin_addr) == 1, "inet_pton");
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(this); }
};

rdma_conn_param parameters_with(std::span<const std::byte> private_data, uint8_t rnr_retry_count) {
  rdma_conn_param parameters{};
  parameters.private_data = private_data.data();
  parameters.private_data_len = static_cast<uint8_t>(private_data.size());
  parameters.retry_count = 2;
  parameters.rnr_retry_count = rnr_retry_count;
  return parameters;
}

void expect_event(const CmNotice& notice, rdma_cm_event_type type) {
  if (notice.type == type) return;
  throw std::runtime_error(std::string(rdma_event_str(notice.type)) + " came in place of " +
                           rdma_event_str(type));
}

}  // namespace

void wait_until(const std::string& what, const std::function<bool()>& turn) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes{1};
  for (unsigned turns = 0; !turn(); ++turns) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("never saw " + what);
    if (turns > 100) std::this_thread::sleep_for(std::chrono::microseconds{100});
  }
}

RawEndpoint::RawEndpoint(std::string address, std::function<void()> while_waiting)
    : address_(std::move(address)),
      while_waiting_(std::move(while_waiting)),
      memory_(slot_bytes * slot_count),
      channel_(made(rdma_create_event_channel(), "rdma_create_event_channel")) {
  fcntl(channel_->fd, F_SETFL, O_NONBLOCK);
}

RawEndpoint::~RawEndpoint() {
  close();
  if (listener_ != nullptr) rdma_destroy_id(listener_);
  rdma_destroy_event_channel(channel_);
}

void RawEndpoint::close() {
  for (ibv_mw* window : std::exchange(windows_, {})) ibv_dealloc_mw(window);
  if (id_ != nullptr && id_->qp != nullptr) rdma_destroy_qp(id_);
  if (shared_queue_ != nullptr) ibv_destroy_srq(std::exchange(shared_queue_, nullptr));
  if (completion_queue_ != nullptr) ibv_destroy_cq(std::exchange(completion_queue_, nullptr));
  if (completion_channel_ != nullptr) {
    ibv_destroy_comp_channel(std::exchange(completion_channel_, nullptr));
  }
  if (region_ != nullptr) ibv_dereg_mr(std::exchange(region_, nullptr));
  if (domain_ != nullptr) ibv_dealloc_pd(std::exchange(domain_, nullptr));
  if (id_ != nullptr) rdma_destroy_id(std::exchange(id_, nullptr));
}

void RawEndpoint::create_queues() {
  domain_ = made(ibv_alloc_pd(id_->verbs), "ibv_alloc_pd");
  region_ = made(ibv_reg_mr(domain_, memory_.data(), memory_.size(),
                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND),
                 "ibv_reg_mr");
  completion_channel_ = made(ibv_create_comp_channel(id_->verbs), "ibv_create_comp_channel");
  completion_queue_ =
      made(ibv_create_cq(id_->verbs, 255, nullptr, completion_channel_, 0), "ibv_create_cq");
  if (shares_receives) {
    ibv_srq_init_attr sizes{nullptr, {slot_count, 1, 0}};
    shared_queue_ = made(ibv_create_srq(domain_, &sizes), "ibv_create_srq");
  }
  ibv_qp_init_attr request{
      nullptr, completion_queue_, completion_queue_, shared_queue_, capacity, IBV_QPT_RC, 0};
  must(rdma_create_qp(id_, domain_, &request) == 0, "rdma_create_qp");
  capacity = request.cap;
}

void RawEndpoint::listen(uint16_t port) {
  must(rdma_create_id(channel_, &listener_, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  must(rdma_bind_addr(listener_, SocketAddress(address_, port).get()) == 0, "rdma_bind_addr");
  must(rdma_listen(listener_, 8) == 0, "rdma_listen");
}

void RawEndpoint::prepare(const std::string& peer, uint16_t port) {
  constexpr int timeout_ms = 20000;
  must(rdma_create_id(channel_, &id_, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  must(rdma_resolve_addr(id_, SocketAddress(address_, 0).get(), SocketAddress(peer, port).get(),
                         timeout_ms) == 0,
       "rdma_resolve_addr");
  expect_event(await_event(), RDMA_CM_EVENT_ADDR_RESOLVED);
  must(rdma_resolve_route(id_, timeout_ms) == 0, "rdma_resolve_route");
  expect_event(await_event(), RDMA_CM_EVENT_ROUTE_RESOLVED);
  create_queues();
}

void RawEndpoint::connect(std::span<const std::byte> private_data) {
  rdma_conn_param parameters = parameters_with(private_data, rnr_retry_count);
  must(rdma_connect(id_, &parameters) == 0, "rdma_connect");
}

CmNotice RawEndpoint::await_request() {
  CmNotice notice = await_event();
  expect_event(notice, RDMA_CM_EVENT_CONNECT_REQUEST);
  create_queues();
  return notice;
}

void RawEndpoint::accept(std::span<const std::byte> private_data) {
  rdma_conn_param parameters = parameters_with(private_data, rnr_retry_count);
  must(rdma_accept(id_, &parameters) == 0, "rdma_accept");
}

void RawEndpoint::reject(std::span<const std::byte> private_data) {
  must(rdma_reject(id_, private_data.data(), static_cast<uint8_t>(private_data.size())) == 0,
       "rdma_reject");
  close();
}

std::optional<CmNotice> RawEndpoint::poll_event() {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel_, &event) != 0) return std::nullopt;
  const auto* data = static_cast<const std::byte*>(event->param.conn.private_data);
  CmNotice notice{event->event, event->status, {data, data + event->param.conn.private_data_len}};
  rdma_cm_id* requested = event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->id : nullptr;
  rdma_ack_cm_event(event);
  if (requested != nullptr) {
    close();
    id_ = requested;
  }
  return notice;
}

CmNotice RawEndpoint::await_event() {
  std::optional<CmNotice> notice;
  wait_until("an rdma_cm event", [&] {
    while_waiting_();
    return (notice = poll_event()).has_value();
  });
  return *notice;
}

std::span<std::byte> RawEndpoint::slot(size_t index) {
  return std::span(memory_).subspan(index * slot_bytes, slot_bytes);
}

ibv_sge RawEndpoint::entry(size_t slot_index, size_t size, size_t offset) {
  return {reinterpret_cast<uint64_t>(slot(slot_index).data() + offset), static_cast<uint32_t>(size),
          region_->lkey};
}

void RawEndpoint::post_receive(size_t slot_index, size_t size) {
  ibv_sge buffer = entry(slot_index, size);
  ibv_recv_wr request{slot_index, nullptr, &buffer, 1};
  ibv_recv_wr* refused = nullptr;
  errno = shared_queue_ != nullptr ? ibv_post_srq_recv(shared_queue_, &request, &refused)
                                   : ibv_post_recv(id_->qp, &request, &refused);
  must(errno == 0, "ibv_post_recv");
}

int RawEndpoint::post(ibv_send_wr request, std::vector<ibv_sge> entries) {
  request.sg_list = entries.data();
  request.num_sge = static_cast<int>(entries.size());
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(id_->qp, &request, &refused);
}

std::optional<ibv_wc> RawEndpoint::poll_completion() {
  ibv_wc completion{};
  if (ibv_poll_cq(completion_queue_, 1, &completion) != 1) return std::nullopt;
  return completion;
}

ibv_wc RawEndpoint::await_completion() {
  std::optional<ibv_wc> completion;
  wait_until("a completion", [&] {
    while_waiting_();
    return (completion = poll_completion()).has_value();
  });
  return *completion;
}

uint32_t RawEndpoint::expose(size_t slot_index, size_t size) {
  ibv_mw* window =
      windows_.emplace_back(made(ibv_alloc_mw(domain_, IBV_MW_TYPE_2), "ibv_alloc_mw"));
  ibv_send_wr request = send_request();
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw = {window,
                     ibv_inc_rkey(window->rkey),
                     {region_, entry(slot_index, size).addr, size, IBV_ACCESS_REMOTE_WRITE}};
  must(post(request) == 0 && await_completion().status == IBV_WC_SUCCESS, "binding a window");
  return window->rkey = request.bind_mw.rkey;
}

ibv_send_wr send_request(unsigned flags) {
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED | flags;
  return request;
}

ibv_send_wr write_request(uint64_t address, uint32_t key) {
  ibv_send_wr request = send_request();
  request.opcode = IBV_WR_RDMA_WRITE;
  request.wr.rdma = {address, key};
  return request;
}

ibv_send_wr invalidating_request(ibv_wr_opcode opcode, uint32_t key) {
  ibv_send_wr request = send_request();
  request.opcode = opcode;
  request.invalidate_rkey = key;
  return request;
}

}  // namespace verbs_test
