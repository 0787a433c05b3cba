// What the models make of correct requests.
#include "tests/rig/checks/joined_pair.hpp"

namespace rig_test {

TEST_CASE("a gathered send is decoded as it was posted, and is read only when the device runs") {
  JoinedPair pair;
  pair.near.record();
  pair.near.set_paused(true);
  pair.server.post_receive(0);
  const std::vector entries{pair.client.entry(0, 40), pair.client.entry(1, 7, 3),
                            pair.client.entry(2, 900)};
  REQUIRE(pair.client.post(send_request(), entries) == 0);
  rig::step();
  CHECK(!pair.server.poll_completion());

  const auto recorded = pair.near.take_recorded();
  REQUIRE(recorded.size() == 1);
  CHECK(recorded[0].opcode == IBV_WR_SEND);
  CHECK(recorded[0].signalled);
  CHECK(same(std::as_bytes(std::span{recorded[0].entries}), std::as_bytes(std::span{entries})));

  paint(pair.client.slot(2), 5);
  pair.near.step();
  CHECK(pair.server.await_completion().byte_len == 947);
  CHECK(same(pair.server.slot(0).subspan(47, 900), pair.client.slot(2).first(900)));
}

TEST_CASE("messages of every shape arrive whole while the rings go round") {
  const bool shared = GENERATE(false, true);
  if (shared && Bed{}.near.model() == "irdma") return;  // The card has no shared queues.
  JoinedPair pair{[&](JoinedPair& each) {
    each.client.capacity.max_inline_data = 96;
    each.server.shares_receives = shared;
  }};
  for (int round = 0; round < 1500; ++round) {
    const std::size_t size = 3 + round % 94, slot = round % RawEndpoint::slot_count;
    const bool is_inline = round % 5 < 3;
    std::vector entries{pair.client.entry(0, size)};
    if (round % 5 == 4) entries = {pair.client.entry(0, 2), pair.client.entry(0, size - 2, 2)};
    paint(pair.client.slot(0).first(size), round);
    pair.server.post_receive(slot);
    const ibv_wc_status sent = pair.run(send_request(is_inline ? IBV_SEND_INLINE : 0), entries);
    const ibv_wc arrived = pair.server.await_completion();
    REQUIRE(
        (sent == IBV_WC_SUCCESS && arrived.status == IBV_WC_SUCCESS && arrived.wr_id == slot &&
         same(pair.server.slot(slot).first(arrived.byte_len), pair.client.slot(0).first(size))));
  }
  CHECK(pair.near.counters().inline_sends == 900);
}

TEST_CASE("immediate data arrives with a send and with a write") {
  JoinedPair pair;
  const Region sink =
      register_slot(pair.server, 1, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  const bool writes = GENERATE(false, true);
  ibv_send_wr request = write_request(pair.server.entry(1, 0).addr, sink->rkey);
  request.opcode = writes ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM;
  request.imm_data = 0x0102'0304;
  paint(pair.client.slot(0), 1);
  pair.server.post_receive(0);
  REQUIRE(pair.run(request, {pair.client.entry(0, 100)}) == IBV_WC_SUCCESS);
  const ibv_wc arrived = pair.server.await_completion();
  if (pair.far.model() != "irdma") {  // In rdma-core 44 it discards the opcode that the card gives.
    CHECK(arrived.opcode == (writes ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
  }
  CHECK((arrived.wc_flags & IBV_WC_WITH_IMM) != 0);
  CHECK(arrived.imm_data == request.imm_data);
  CHECK(same(pair.server.slot(writes ? 1 : 0).first(100), pair.client.slot(0).first(100)));
}

TEST_CASE("a message that fits its completion entry is copied out by libmlx5", "[mlx5]") {
  const std::size_t entry_bytes = GENERATE(64, 128);
  const std::size_t size = GENERATE(1, 32, 33, 64, 65);
  CAPTURE(entry_bytes, size);
  ::setenv("MLX5_CQE_SIZE", std::to_string(entry_bytes).c_str(), 1);
  JoinedPair pair;
  ::unsetenv("MLX5_CQE_SIZE");
  paint(pair.client.slot(0), 9);
  pair.server.post_receive(0);
  REQUIRE(pair.run(send_request(), {pair.client.entry(0, size)}) == IBV_WC_SUCCESS);
  const bool fits = size <= entry_bytes / 2;
  CHECK(pair.far.counters().scattered_to_cqe == fits);
  CHECK(is_blank(pair.server.slot(0)) == fits);
  CHECK(pair.server.await_completion().byte_len == size);
  CHECK(same(pair.server.slot(0).first(size), pair.client.slot(0).first(size)));
}

TEST_CASE("an armed queue raises one event, and can be destroyed with it unread") {
  JoinedPair pair;
  ibv_cq* queue = pair.server.completion_queue();
  const int fd = queue->channel->fd;
  const bool solicited_only = GENERATE(false, true);
  for (const std::size_t slot : {0, 1, 2}) pair.server.post_receive(slot);
  REQUIRE(ibv_req_notify_cq(queue, solicited_only) == 0);
  rig::step();
  CHECK(!is_readable(fd));
  pair.run(send_request(), {});
  CHECK(is_readable(fd) == !solicited_only);
  pair.run(send_request(IBV_SEND_SOLICITED), {});
  REQUIRE(is_readable(fd));
  if (GENERATE(false, true)) return;

  void* context = nullptr;
  REQUIRE(ibv_get_cq_event(queue->channel, &queue, &context) == 0);
  ibv_ack_cq_events(queue, 1);
  pair.run(send_request(IBV_SEND_SOLICITED), {});
  CHECK(!is_readable(fd));
}

TEST_CASE("a slow command holds up the thread that gives it, and is recorded") {
  using namespace std::chrono_literals;
  JoinedPair pair;
  rig::record_commands();
  rig::set_command_cost(rig::Command::modify_queue_pair, 30ms);
  const auto start = std::chrono::steady_clock::now();
  REQUIRE(move_to(pair.client, IBV_QPS_ERR) == 0);
  CHECK(std::chrono::steady_clock::now() - start >= 30ms);
  const auto commands = rig::take_commands();
  REQUIRE(commands.size() == 1);
  CHECK(commands[0].command == rig::Command::modify_queue_pair);
  CHECK(commands[0].thread == ::gettid());
}

}  // namespace rig_test
