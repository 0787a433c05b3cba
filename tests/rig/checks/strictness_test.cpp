// What the models refuse, and how they report it.
#include <sys/mman.h>

#include "tests/rig/checks/joined_pair.hpp"

namespace rig_test {

TEST_CASE("a send's key is checked when the device reads, not when it is posted") {
  JoinedPair pair;
  Region source = register_slot(pair.client, 0, 0);
  ibv_sge entry{pair.client.entry(0, 0).addr, RawEndpoint::slot_bytes, source->lkey};
  const std::string fault = GENERATE("leaves the key's memory", "does not exist", "not valid");
  if (fault == "leaves the key's memory") ++entry.addr;
  if (fault == "not valid") ++entry.lkey;
  pair.server.post_receive(0);
  REQUIRE(pair.client.post(send_request(), {entry}) == 0);
  if (fault == "does not exist") source.reset();
  CHECK(pair.client.await_completion().status == IBV_WC_LOC_PROT_ERR);
  CHECK(!pair.server.poll_completion());
  CHECK(pair.near.queue_pairs().at(0).attributes.qp_state == IBV_QPS_ERR);
  expect_violation(fault);
}

TEST_CASE("a write needs the right and must stay inside its region") {
  JoinedPair pair;
  const bool has_right = GENERATE(false, true);
  const Region sink = register_slot(
      pair.server, 1, IBV_ACCESS_LOCAL_WRITE | (has_right ? IBV_ACCESS_REMOTE_WRITE : 0));
  paint(pair.client.slot(0), 1);
  const auto address = pair.server.entry(1, 0).addr + (has_right ? 1 : 0);
  CHECK(pair.run(write_request(address, sink->rkey),
                 {pair.client.entry(0, RawEndpoint::slot_bytes)}) == IBV_WC_REM_ACCESS_ERR);
  CHECK(is_blank(pair.server.slot(1)));
  CHECK(take_async_event(pair.server.id()->verbs) == IBV_EVENT_QP_ACCESS_ERR);
}

TEST_CASE("a read needs the queue pair's consent as well as the key's") {
  JoinedPair pair;
  const Region source = register_slot(pair.server, 1, IBV_ACCESS_REMOTE_READ);
  paint(pair.server.slot(1), 3);
  const bool consents = GENERATE(false, true);
  ibv_qp_attr attributes{};
  attributes.qp_access_flags = consents ? IBV_ACCESS_REMOTE_READ : 0;
  REQUIRE(ibv_modify_qp(pair.server.id()->qp, &attributes, IBV_QP_ACCESS_FLAGS) == 0);
  ibv_send_wr request = write_request(pair.server.entry(1, 0).addr, source->rkey);
  request.opcode = IBV_WR_RDMA_READ;
  CHECK(pair.run(request, {pair.client.entry(0, 99)}) ==
        (consents ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR));
  CHECK(same(pair.client.slot(0).first(99), pair.server.slot(1).first(99)) == consents);
}

TEST_CASE("a window admits writes to its range until either side invalidates it", "[mlx5]") {
  JoinedPair pair;
  const std::uint32_t key = pair.server.expose(1, 100);
  const std::uint64_t address = pair.server.entry(1, 0).addr;
  paint(pair.client.slot(0), 1);
  REQUIRE(pair.run(write_request(address, key), {pair.client.entry(0, 100)}) == IBV_WC_SUCCESS);
  CHECK(same(pair.server.slot(1).first(100), pair.client.slot(0).first(100)));
  CHECK(pair.far.usage().remotely_writable_bytes == 100);

  std::size_t size = 100;
  SECTION("beyond its end") { size = 101; }
  SECTION("after a send with invalidate") {
    pair.server.post_receive(0);
    pair.run(verbs_test::invalidating_request(IBV_WR_SEND_WITH_INV, key), {});
    CHECK(pair.server.await_completion().invalidated_rkey == key);
  }
  SECTION("after a local invalidation") {
    REQUIRE(pair.server.post(verbs_test::invalidating_request(IBV_WR_LOCAL_INV, key)) == 0);
    CHECK(pair.server.await_completion().status == IBV_WC_SUCCESS);
  }
  CHECK(pair.run(write_request(address, key), {pair.client.entry(0, size)}) ==
        IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("a message that is too long fails both sides, and the other receives are flushed") {
  JoinedPair pair;
  pair.server.post_receive(0, 99);
  pair.server.post_receive(1);
  CHECK(pair.run(send_request(), {pair.client.entry(0, 100)}) == IBV_WC_REM_INV_REQ_ERR);
  CHECK(pair.server.await_completion().status == IBV_WC_LOC_LEN_ERR);
  const ibv_wc flushed = pair.server.await_completion();
  CHECK(flushed.status == IBV_WC_WR_FLUSH_ERR);
  CHECK(flushed.wr_id == 1);
  CHECK(!pair.server.poll_completion());
}

TEST_CASE("a send waits for a receive buffer only if it may retry") {
  const bool retries = GENERATE(false, true);
  JoinedPair pair{[&](JoinedPair& each) { each.server.rnr_retry_count = retries ? 7 : 0; }};
  REQUIRE(pair.client.post(send_request()) == 0);
  rig::step();
  pair.server.post_receive(0);
  CHECK((pair.client.await_completion().status == IBV_WC_SUCCESS) == retries);
  CHECK(pair.near.counters().rnr_waits == 1);
}

TEST_CASE("a send fails when the peer's port stays down") {
  JoinedPair pair;
  pair.server.post_receive(0);
  pair.far.set_port_up(false);
  CHECK(take_async_event(pair.server.id()->verbs) == IBV_EVENT_PORT_ERR);
  CHECK(pair.run(send_request(), {}) == IBV_WC_RETRY_EXC_ERR);
  pair.far.set_port_up(true);
  CHECK(take_async_event(pair.server.id()->verbs) == IBV_EVENT_PORT_ACTIVE);
}

TEST_CASE("a queue pair cannot skip a state, and must not send before it is ready") {
  Bed bed;
  RawEndpoint client{bed.near.address(), rig::step};
  client.prepare(bed.far.address(), JoinedPair::port);
  CHECK(move_to(client, IBV_QPS_RTS) == EINVAL);
  CHECK(move_to(client, IBV_QPS_RTR) == EINVAL);  // It lacks the peer's address.
  if (bed.near.model() != "irdma") return;  // The other providers may refuse the post themselves.
  REQUIRE(client.post(send_request()) == 0);
  rig::step();
  expect_violation("before its queue pair was ready");
}

TEST_CASE("a completion queue that nobody polls overruns") {
  JoinedPair pair{[](JoinedPair& each) { each.server.capacity.max_recv_wr = 1024; }};
  for (int left = 1024; left != 0; --left) pair.server.post_receive(0);
  for (int left = 1024; left != 0; --left) pair.run(send_request(), {});
  CHECK(take_async_event(pair.server.id()->verbs) == IBV_EVENT_CQ_ERR);
  expect_violation("overrun");
}

TEST_CASE("memory that cannot be written cannot be registered for writing") {
  JoinedPair pair;
  void* page = ::mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const unsigned access = IBV_ACCESS_LOCAL_WRITE;
  CHECK(ibv_reg_mr(pair.client.domain(), page, 4096, access) == nullptr);
  CHECK(errno == EFAULT);
  ::munmap(page, 4096);
}

TEST_CASE("a removed device refuses new work, frees the old, and can come back") {
  {
    JoinedPair pair;
    pair.near.remove();
    CHECK(pair.client.await_event().type == RDMA_CM_EVENT_DEVICE_REMOVAL);
    CHECK(pair.server.await_event().type == RDMA_CM_EVENT_DISCONNECTED);
    CHECK(take_async_event(pair.client.id()->verbs) == IBV_EVENT_DEVICE_FATAL);
    CHECK(move_to(pair.client, IBV_QPS_ERR) == EIO);
    CHECK_THROWS(RawEndpoint{pair.near.address()}.listen(JoinedPair::port));
  }
  JoinedPair again;
  again.server.post_receive(0);
  CHECK(again.run(send_request(), {}) == IBV_WC_SUCCESS);
}

// with_rig.sh runs this, and expects with-rig to fail although the test passes.
TEST_CASE("a misuse that nobody takes", "[.untaken]") {
  auto* pair = new JoinedPair;  // Its destructor would take the violation.
  CHECK(pair->run(send_request(), {{0, 1, 0}}) == IBV_WC_LOC_PROT_ERR);
}

}  // namespace rig_test
