// What only the double can show: that it catches misuse, and that it keeps mlx5's rules.
#include <unistd.h>

#include "connected_pair.hpp"
#include "verbs_double.hpp"

namespace verbs_test {
namespace {

ibv_qp_init_attr_ex builder_request(RawEndpoint& endpoint, uint64_t operations) {
  ibv_qp_init_attr_ex request{};
  request.send_cq = request.recv_cq = endpoint.completion_queue();
  request.cap = {64, 4, 4, 1, 236};
  request.qp_type = IBV_QPT_RC;
  request.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  request.pd = endpoint.domain();
  request.send_ops_flags = operations;
  return request;
}

TEST_CASE("a buffer sent by reference is read after the post, and is watched until it completes") {
  Pair pair("mlx5");
  auto& [bed, client, server] = pair;
  pair.connect();
  server.post_receive(0);
  REQUIRE(client.post(send_request(), {client.entry(0, 100)}) == 0);
  SECTION("changed before the device reads it") {
    fill(client.slot(0), 9);
    server.await_completion();
    CHECK(holds(server.slot(0).first(100), 9));
  }
  SECTION("changed after the peer has it") {
    server.await_completion();
    fill(client.slot(0), 9);
  }
  client.await_completion();
  bed.expect_violation("before its completion");
}

TEST_CASE("send slots are freed only by polling") {
  Pair pair("three_sge");
  auto& [bed, client, server] = pair;
  client.capacity.max_send_wr = 1;
  pair.connect();
  server.post_receive(0);
  REQUIRE(client.post(send_request(), {client.entry(0, 8)}) == 0);
  server.await_completion();
  CHECK(client.post(send_request(), {client.entry(0, 8)}) == ENOMEM);
  bed.expect_violation("full");
  client.await_completion();
  CHECK(client.post(send_request(), {client.entry(0, 8)}) == 0);
}

TEST_CASE("a completion queue that overruns is a violation") {
  Pair pair("no_inline");
  pair.client.capacity.max_send_wr = 300;
  pair.connect();
  for (int i = 0; i < 256; ++i) REQUIRE(pair.client.post(write_request(0, 0)) == 0);
  pair.bed.device(0).step();
  pair.bed.expect_violation("overran");
}

TEST_CASE("a window is invalidated once") {
  Pair pair("rxe");
  pair.connect();
  const ibv_send_wr invalidate = invalidating_request(IBV_WR_LOCAL_INV, pair.server.expose(0, 8));
  for (const ibv_wc_status expected : {IBV_WC_SUCCESS, IBV_WC_LOC_QP_OP_ERR}) {
    REQUIRE(pair.server.post(invalidate) == 0);
    CHECK(pair.server.await_completion().status == expected);
  }
  pair.bed.expect_violation("not bound");
}

TEST_CASE("an object in use cannot be destroyed, and one left behind is listed") {
  Pair pair("rxe");
  pair.connect();
  CHECK(ibv_dealloc_pd(pair.client.domain()) == EBUSY);
  pair.bed.expect_violation("in use");
  CHECK_THAT(pair.bed.fabric().live_objects(), Catch::VectorContains(std::string("2 queue pairs")));
}

TEST_CASE("mlx5 rounds the inline size by the operations asked for") {
  Pair pair("mlx5");
  pair.connect();
  const auto [operations, grant] =
      GENERATE(table<uint64_t, uint32_t>({{IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE, 284},
                                          {IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_BIND_MW, 252}}));
  ibv_qp_init_attr_ex request = builder_request(pair.client, operations);
  ibv_qp* qp = ibv_create_qp_ex(pair.client.domain()->context, &request);
  REQUIRE(qp != nullptr);
  CHECK(request.cap.max_inline_data == grant);
  ibv_destroy_qp(qp);
}

TEST_CASE("the locked-memory limit counts whole pages of every registration") {
  Pair pair("rxe");
  pair.connect();
  auto& fabric = pair.bed.fabric();
  fabric.set_memlock_limit(fabric.locked_bytes() + getpagesize());
  std::byte* bytes = pair.client.slot(0).data();
  ibv_mr* first = ibv_reg_mr(pair.client.domain(), bytes, 1, 0);
  REQUIRE(first != nullptr);
  const ibv_mr* second = ibv_reg_mr(pair.client.domain(), bytes, 1, 0);
  const int error = errno;
  CHECK(second == nullptr);
  CHECK(error == ENOMEM);
  ibv_dereg_mr(first);
}

TEST_CASE("a removed device flushes nothing") {
  Pair pair("mlx5");
  pair.connect();
  pair.client.post_receive(0);
  pair.bed.device(0).remove();
  CHECK(pair.client.await_event().type == RDMA_CM_EVENT_DEVICE_REMOVAL);
  CHECK(rdma_disconnect(pair.client.id()) != 0);
  CHECK(!pair.client.poll_completion());
  CHECK(pair.server.await_event().type == RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace
}  // namespace verbs_test
