// What the double and a real device must both do.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include "connected_pair.hpp"

namespace verbs_test {
namespace {

bool is_readable(int fd) {
  pollfd readable{fd, POLLIN, 0};
  return poll(&readable, 1, 0) == 1;
}

bool is_soft_roce(const RawEndpoint& endpoint) {
  return std::string(ibv_get_device_name(endpoint.id()->verbs->device)).starts_with("rxe");
}

void move_to_error(RawEndpoint& endpoint) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  REQUIRE(ibv_modify_qp(endpoint.id()->qp, &attributes, IBV_QP_STATE) == 0);
}

TEST_CASE("private data arrives padded to the transport's sizes") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  const Bytes data(20, std::byte{7});
  const auto is_padded = [&](const CmNotice& notice, size_t size) {
    const std::span<const std::byte> got = notice.private_data;
    return got.size() == size && holds(got.first(20), 7) && holds(got.subspan(20), 0);
  };
  pair.client.prepare(pair.bed.address(1), Pair::port);
  pair.client.connect(data);
  CHECK(is_padded(pair.server.await_request(), 56));

  SECTION("in an accept") {
    pair.server.accept(data);
    CHECK(is_padded(pair.client.await_event(), 196));
  }
  SECTION("in a reject, whose status is 28") {
    pair.server.reject(data);
    const CmNotice notice = pair.client.await_event();
    CHECK(notice.type == RDMA_CM_EVENT_REJECTED);
    CHECK(notice.status == 28);
    CHECK(is_padded(notice, 148));
  }
}

TEST_CASE("a request cannot carry 57 bytes") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  pair.client.prepare(pair.bed.address(1), Pair::port);
  CHECK_THROWS_WITH(pair.client.connect(Bytes(57)), Catch::Contains("Invalid argument"));
  pair.bed.expect_violation("private data");
}

TEST_CASE("a port without a listener rejects with status 8") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  pair.client.prepare(pair.bed.address(1), Pair::port + 1);
  pair.client.connect();
  const CmNotice notice = pair.client.await_event();
  CHECK(notice.type == RDMA_CM_EVENT_REJECTED);
  CHECK(notice.status == 8);
}

TEST_CASE("a port has one listener") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  RawEndpoint second(pair.bed.address(1));
  CHECK_THROWS_WITH(second.listen(Pair::port), Catch::Contains("in use"));
}

TEST_CASE("a disconnect flushes the caller's receives, and the peer's once it answers") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  pair.connect();
  pair.client.post_receive(1);
  pair.server.post_receive(2);
  REQUIRE(rdma_disconnect(pair.client.id()) == 0);
  CHECK(pair.client.await_completion().status == IBV_WC_WR_FLUSH_ERR);
  CHECK(pair.server.await_event().type == RDMA_CM_EVENT_DISCONNECTED);
  CHECK(!pair.server.poll_completion());
  CHECK(!pair.client.poll_event());
  REQUIRE(rdma_disconnect(pair.server.id()) == 0);
  CHECK(pair.server.await_completion().wr_id == 2);
  CHECK(pair.client.await_event().type == RDMA_CM_EVENT_DISCONNECTED);
}

TEST_CASE("a gathered send arrives as one message, and only the signalled one completes") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  auto& [bed, client, server] = pair;
  pair.connect();
  server.post_receive(0);
  server.post_receive(1);
  fill(client.slot(0), 1);
  fill(client.slot(5), 2);
  ibv_send_wr silent = send_request();
  silent.send_flags = 0;
  REQUIRE(client.post(silent, {client.entry(0, 120), client.entry(5, 999, 3)}) == 0);
  ibv_send_wr signalled = send_request();
  signalled.wr_id = 9;
  REQUIRE(client.post(signalled, {client.entry(0, 8)}) == 0);

  CHECK(server.await_completion().byte_len == 1119);
  CHECK(holds(server.slot(0).first(120), 1));
  CHECK(holds(server.slot(0).subspan(120, 999), 2));
  CHECK(client.await_completion().wr_id == 9);
  CHECK(!client.poll_completion());
}

TEST_CASE("inline data is taken at the post, whatever its key, up to the grant") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  pair.client.capacity.max_inline_data = 48;
  pair.connect();
  const uint32_t grant = pair.client.capacity.max_inline_data;
  Bytes data(grant + 1, std::byte{3});
  const auto address = reinterpret_cast<uint64_t>(data.data());
  CHECK(pair.client.post(send_request(IBV_SEND_INLINE), {{address, grant + 1, 0}}) != 0);
  pair.bed.expect_violation("inline");

  REQUIRE(pair.client.post(send_request(IBV_SEND_INLINE), {{address, grant, 0xbad}}) == 0);
  fill(data, 4);
  pair.server.post_receive(0);
  CHECK(pair.server.await_completion().byte_len == grant);
  CHECK(holds(pair.server.slot(0).first(grant), 3));
}

TEST_CASE("an entry that leaves its region is posted, and then fails the queue pair") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  auto& [bed, client, server] = pair;
  pair.connect();
  server.post_receive(0);
  client.post_receive(0);
  REQUIRE(client.post(send_request(), {client.entry(RawEndpoint::slot_count - 1, 200, 4000)}) == 0);
  // Soft-RoCE in Linux 6.12 fails the queue pair first, and then flushes the guilty request too.
  const ibv_wc_status status = client.await_completion().status;
  CHECK((status == IBV_WC_LOC_PROT_ERR || (is_soft_roce(client) && status == IBV_WC_WR_FLUSH_ERR)));
  CHECK(client.await_completion().status == IBV_WC_WR_FLUSH_ERR);
  bed.expect_violation("not covered");
}

TEST_CASE("a queue pair in error flushes even an unsignalled send") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  pair.connect();
  move_to_error(pair.client);
  ibv_send_wr silent = send_request();
  silent.send_flags = 0;
  silent.wr_id = 5;
  REQUIRE(pair.client.post(silent, {pair.client.entry(0, 8)}) == 0);
  const ibv_wc completion = pair.client.await_completion();
  CHECK(completion.status == IBV_WC_WR_FLUSH_ERR);
  CHECK(completion.wr_id == 5);
}

TEST_CASE("a send that finds no buffer and may not retry fails") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  pair.server.rnr_retry_count = 0;
  pair.connect();
  REQUIRE(pair.client.post(send_request(), {pair.client.entry(0, 8)}) == 0);
  CHECK(pair.client.await_completion().status == IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_CASE("a window takes writes until it is invalidated, and none after") {
  Pair pair(GENERATE(from_range(Testbed::profiles_with_windows())));
  auto& [bed, client, server] = pair;
  pair.connect();
  const uint32_t key = server.expose(3, 100);
  const ibv_send_wr write = write_request(server.entry(3, 100).addr, key);
  fill(client.slot(0), 1);
  fill(client.slot(1), 2);
  REQUIRE(client.post(write, {client.entry(0, 100)}) == 0);
  CHECK(client.await_completion().status == IBV_WC_SUCCESS);

  SECTION("by the peer") {
    server.post_receive(0);
    REQUIRE(client.post(invalidating_request(IBV_WR_SEND_WITH_INV, key), {client.entry(0, 8)}) ==
            0);
    const ibv_wc received = server.await_completion();
    CHECK((received.wc_flags & (is_soft_roce(server) ? IBV_WC_IP_CSUM_OK : IBV_WC_WITH_INV)) != 0);
    CHECK(received.invalidated_rkey == key);
    CHECK(client.await_completion().status == IBV_WC_SUCCESS);
  }
  SECTION("by its owner") {
    REQUIRE(server.post(invalidating_request(IBV_WR_LOCAL_INV, key)) == 0);
    CHECK(server.await_completion().status == IBV_WC_SUCCESS);
  }
  REQUIRE(client.post(write, {client.entry(1, 100)}) == 0);
  CHECK(client.await_completion().status == IBV_WC_REM_ACCESS_ERR);
  CHECK(holds(server.slot(3).first(100), 1));
  bed.expect_violation("no access");
}

TEST_CASE("an armed queue signals its channel once") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  pair.connect();
  ibv_cq* queue = pair.server.completion_queue();
  pair.server.post_receive(0);
  pair.server.post_receive(1);
  REQUIRE(ibv_req_notify_cq(queue, 0) == 0);
  CHECK(!is_readable(queue->channel->fd));
  for (int i = 0; i < 2; ++i)
    REQUIRE(pair.client.post(send_request(), {pair.client.entry(0, 8)}) == 0);
  wait_until("the channel's event", [&] { return is_readable(queue->channel->fd); });
  ibv_cq* signalled = nullptr;
  void* context = nullptr;
  REQUIRE(ibv_get_cq_event(queue->channel, &signalled, &context) == 0);
  ibv_ack_cq_events(signalled, 1);
  CHECK(signalled == queue);
  pair.server.await_completion();
  pair.server.await_completion();
  CHECK(!is_readable(queue->channel->fd));
}

TEST_CASE(
    "a shared receive queue reports its limit and keeps its buffers when a queue pair fails") {
  Pair pair(Testbed::profiles().front());
  auto& [bed, client, server] = pair;
  server.shares_receives = true;
  pair.connect();
  for (size_t slot = 0; slot < 3; ++slot) server.post_receive(slot);
  ibv_srq_attr limit{0, 0, 3};
  REQUIRE(ibv_modify_srq(server.shared_queue(), &limit, IBV_SRQ_LIMIT) == 0);
  REQUIRE(client.post(send_request(), {client.entry(0, 8)}) == 0);
  CHECK(server.await_completion().qp_num == server.id()->qp->qp_num);

  ibv_context* context = server.id()->verbs;
  bool reached = false;
  wait_until("the limit event", [&] {
    ibv_async_event event{};
    if (!is_readable(context->async_fd) || ibv_get_async_event(context, &event) != 0) return false;
    reached = event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED;
    ibv_ack_async_event(&event);
    return reached;
  });
  move_to_error(server);
  CHECK(!server.poll_completion());
}

TEST_CASE("read-only memory can be registered only for reading") {
  Pair pair(GENERATE(from_range(Testbed::profiles())));
  pair.connect();
  void* page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(ibv_reg_mr(pair.client.domain(), page, 4096, int{IBV_ACCESS_LOCAL_WRITE}) == nullptr);
  ibv_mr* region = ibv_reg_mr(pair.client.domain(), page, 4096, 0);
  REQUIRE(region != nullptr);
  ibv_dereg_mr(region);
  munmap(page, 4096);
}

TEST_CASE("Soft-RoCE grants what its profile does") {
  Pair pair(Testbed::profiles().size() == 1 ? "device" : "rxe");
  pair.connect();
  if (!is_soft_roce(pair.client)) return;
  using Sizes = std::pair<uint32_t, uint32_t>;
  const auto grant = [&](uint32_t entries, uint32_t inline_bytes) {
    ibv_cq* queue = pair.client.completion_queue();
    ibv_qp_init_attr request{nullptr,    queue, queue, nullptr, {4, 4, entries, 1, inline_bytes},
                             IBV_QPT_RC, 0};
    ibv_qp* qp = ibv_create_qp(pair.client.domain(), &request);
    if (qp == nullptr) return Sizes{0, 0};
    ibv_destroy_qp(qp);
    return Sizes{request.cap.max_send_sge, request.cap.max_inline_data};
  };
  CHECK(grant(1, 0) == Sizes{1, 16});
  CHECK(grant(2, 76) == Sizes{4, 76});
  CHECK(grant(8, 512) == Sizes{32, 512});
  CHECK(grant(8, 513) == Sizes{0, 0});
  CHECK(grant(33, 0) == Sizes{0, 0});
}

}  // namespace
}  // namespace verbs_test
