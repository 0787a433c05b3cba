// What the models make of correct requests.
#include "tests/rig/checks/link.hpp"

namespace rig_test {

TEST_CASE("a gathered send is decoded as it was posted, and is read only when the device runs") {
  Link link;
  link.near.record();
  link.near.set_paused(true);
  link.server.post_receive(0);
  const std::vector entries{link.client.entry(0, 40), link.client.entry(1, 7, 3),
                            link.client.entry(2, 900)};
  REQUIRE(link.client.post(send_request(), entries) == 0);
  rig::step();
  CHECK(!link.server.poll_completion());

  const auto recorded = link.near.take_recorded();
  REQUIRE(recorded.size() == 1);
  CHECK(recorded[0].opcode == IBV_WR_SEND);
  CHECK(recorded[0].signalled);
  CHECK(same(std::as_bytes(std::span{recorded[0].entries}), std::as_bytes(std::span{entries})));

  paint(link.client.slot(2), 5);
  link.near.step();
  CHECK(link.server.await_completion().byte_len == 947);
  CHECK(same(link.server.slot(0).subspan(47, 900), link.client.slot(2).first(900)));
}

TEST_CASE("messages of every shape arrive whole while the rings go round") {
  const bool shared = GENERATE(false, true);
  if (shared && Bed{}.near.model() == "irdma") return;  // The card has no shared queues.
  Link link{[&](Link& each) {
    each.client.capacity.max_inline_data = 96;
    each.server.shares_receives = shared;
  }};
  for (int round = 0; round < 1500; ++round) {
    const std::size_t size = 3 + round % 94, slot = round % RawEndpoint::slot_count;
    const bool is_inline = round % 5 < 3;
    std::vector entries{link.client.entry(0, size)};
    if (round % 5 == 4) entries = {link.client.entry(0, 2), link.client.entry(0, size - 2, 2)};
    paint(link.client.slot(0).first(size), round);
    link.server.post_receive(slot);
    const ibv_wc_status sent = link.run(send_request(is_inline ? IBV_SEND_INLINE : 0), entries);
    const ibv_wc arrived = link.server.await_completion();
    REQUIRE(
        (sent == IBV_WC_SUCCESS && arrived.status == IBV_WC_SUCCESS && arrived.wr_id == slot &&
         same(link.server.slot(slot).first(arrived.byte_len), link.client.slot(0).first(size))));
  }
  CHECK(link.near.counters().inline_sends == 900);
}

TEST_CASE("immediate data arrives with a send and with a write") {
  Link link;
  const Region sink =
      register_slot(link.server, 1, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  const bool writes = GENERATE(false, true);
  ibv_send_wr request = write_request(link.server.entry(1, 0).addr, sink->rkey);
  request.opcode = writes ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM;
  request.imm_data = 0x0102'0304;
  paint(link.client.slot(0), 1);
  link.server.post_receive(0);
  REQUIRE(link.run(request, {link.client.entry(0, 100)}) == IBV_WC_SUCCESS);
  const ibv_wc arrived = link.server.await_completion();
  if (link.far.model() != "irdma") {  // In rdma-core 44 it discards the opcode that the card gives.
    CHECK(arrived.opcode == (writes ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
  }
  CHECK((arrived.wc_flags & IBV_WC_WITH_IMM) != 0);
  CHECK(arrived.imm_data == request.imm_data);
  CHECK(same(link.server.slot(writes ? 1 : 0).first(100), link.client.slot(0).first(100)));
}

TEST_CASE("a message that fits its completion entry is copied out by libmlx5", "[mlx5]") {
  const std::size_t entry_bytes = GENERATE(64, 128);
  const std::size_t size = GENERATE(1, 32, 33, 64, 65);
  CAPTURE(entry_bytes, size);
  ::setenv("MLX5_CQE_SIZE", std::to_string(entry_bytes).c_str(), 1);
  Link link;
  ::unsetenv("MLX5_CQE_SIZE");
  paint(link.client.slot(0), 9);
  link.server.post_receive(0);
  REQUIRE(link.run(send_request(), {link.client.entry(0, size)}) == IBV_WC_SUCCESS);
  const bool fits = size <= entry_bytes / 2;
  CHECK(link.far.counters().scattered_to_cqe == fits);
  CHECK(is_blank(link.server.slot(0)) == fits);
  CHECK(link.server.await_completion().byte_len == size);
  CHECK(same(link.server.slot(0).first(size), link.client.slot(0).first(size)));
}

TEST_CASE("an armed queue raises one event, and can be destroyed with it unread") {
  Link link;
  ibv_cq* queue = link.server.completion_queue();
  const int fd = queue->channel->fd;
  const bool solicited_only = GENERATE(false, true);
  for (const std::size_t slot : {0, 1, 2}) link.server.post_receive(slot);
  REQUIRE(ibv_req_notify_cq(queue, solicited_only) == 0);
  rig::step();
  CHECK(!is_readable(fd));
  link.run(send_request(), {});
  CHECK(is_readable(fd) == !solicited_only);
  link.run(send_request(IBV_SEND_SOLICITED), {});
  REQUIRE(is_readable(fd));
  if (GENERATE(false, true)) return;

  void* context = nullptr;
  REQUIRE(ibv_get_cq_event(queue->channel, &queue, &context) == 0);
  ibv_ack_cq_events(queue, 1);
  link.run(send_request(IBV_SEND_SOLICITED), {});
  CHECK(!is_readable(fd));
}

TEST_CASE("a slow command holds up the thread that gives it, and is recorded") {
  using namespace std::chrono_literals;
  Link link;
  rig::record_commands();
  rig::set_command_cost(rig::Command::modify_queue_pair, 30ms);
  const auto start = std::chrono::steady_clock::now();
  REQUIRE(move_to(link.client, IBV_QPS_ERR) == 0);
  CHECK(std::chrono::steady_clock::now() - start >= 30ms);
  const auto commands = rig::take_commands();
  REQUIRE(commands.size() == 1);
  CHECK(commands[0].command == rig::Command::modify_queue_pair);
  CHECK(commands[0].thread == ::gettid());
}

}  // namespace rig_test
