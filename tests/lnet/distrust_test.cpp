// What a peer that lies, floods or never reads can do to a node.
#include "tests/lnet/wired_node.hpp"

namespace ulnet::test {
namespace {

using wire::MessageType;

struct Distrustful : WiredNode {
  Distrustful() {
    must(node->worker().attach({.portal = 9}, {.accept_put = true, .handler = &ignore}));
  }
  ~Distrustful() { node->stop(); }

  bool put_from(const ProcessId& source, const ProcessId& last_hop, bool ack = false) {
    wire::Header header{};
    header.source = source;
    header.type = MessageType::put;
    header.portal = 9;
    if (ack) header.handle = {1, 1};
    return arrive(header, last_hop);
  }

  wire::Handle ask(const ProcessId& peer) {
    must(node->worker().put({.target = peer, .portal = 9, .ack = true, .handler = &events}));
    settle();
    return wire->sent.back().handle;
  }

  bool acknowledge(const ProcessId& source, const ProcessId& last_hop, wire::Handle handle) {
    wire::Header header{};
    header.source = source;
    header.type = MessageType::ack;
    header.handle = handle;
    return arrive(header, last_hop);
  }

  void push_from(const Nid& source, std::uint32_t sequence, const std::vector<Nid>& nids) {
    namespace feature = wire::ping_feature;
    wire::PingBuffer buffer{
        .features = feature::ni_status | feature::multi_rail | feature::discovery,
        .sequence = sequence};
    for (const Nid& each : nids) buffer.entries.push_back({each, wire::NiStatus::up});
    wire::Header header{};
    header.source = {source};
    header.type = MessageType::put;
    header.match_bits = wire::ping_match_bits;
    REQUIRE(arrive(header, {source}, wire::encode_ping_buffer(buffer)));
  }

  static Nid made_up(std::uint32_t number) { return {Net{NetType::tcp, 7}, number}; }
  std::size_t known_nids() { return core().parts.network.peers.nid_count(); }

  struct : EventHandler {
    void on_event(const Event& /*event*/) override {}
  } ignore;
  // Processes with a PID of their own need no discovery.
  const ProcessId honest{nid("10.0.0.2@tcp"), user_pid_flag | 2};
  const ProcessId liar{nid("10.0.0.3@tcp"), user_pid_flag | 3};
};

TEST_CASE_METHOD(Distrustful, "a response counts only from the process that was asked") {
  const wire::Handle asked = ask(honest), seen = ask(liar);
  CHECK_FALSE(acknowledge(liar, liar, asked));
  CHECK_FALSE(acknowledge(liar, liar, {seen.node_cookie, asked.object_cookie}));
  CHECK_FALSE(acknowledge(honest, liar, {seen.node_cookie, asked.object_cookie}));
  const ProcessId neighbour{honest.nid, user_pid_flag | 4};
  const wire::Handle neighbours = ask(neighbour);
  CHECK_FALSE(acknowledge(neighbour, neighbour, asked));
  CHECK_FALSE(acknowledge(neighbour, neighbour, {neighbours.node_cookie, asked.object_cookie}));
  CHECK(events.size() == 0);
  CHECK(acknowledge(honest, honest, asked));
  CHECK_FALSE(acknowledge(honest, honest, asked));
  CHECK(events.count(Errc::ok) == 1);
}

TEST_CASE_METHOD(Distrustful, "one peer's handle tells nothing of another's") {
  Distrustful twin;
  const auto difference = [&](Distrustful& each) {
    return each.ask(honest).node_cookie ^ each.ask(liar).node_cookie;
  };
  CHECK(difference(*this) != difference(twin));
}

TEST_CASE_METHOD(Distrustful, "made-up sources are forgotten, and a peer that is asked is not") {
  const wire::Handle asked = ask(honest);
  const Nid configured = made_up(0);
  must(control::Control::of(*node).add_peer({.primary_nid = configured}));
  const Nid connected = nid("10.0.0.4@tcp");
  put_from({connected}, {connected});
  std::size_t most = 0;
  for (std::uint32_t i = 1; i <= 20'000; ++i) {
    put_from({made_up(i)}, liar);
    most = std::max(most, known_nids());
  }
  CHECK(most > 1000);
  CHECK(most < 2100);
  CHECK(control::Control::of(*node).peer(configured).has_value());
  CHECK(control::Control::of(*node).peer(connected).has_value());
  CHECK(acknowledge(honest, honest, asked));
}

TEST_CASE_METHOD(Distrustful, "a table that is too large for a worker is swept too") {
  constexpr std::uint32_t configured = core::TableSweeper::most_nids_on_a_worker;
  control::Control& control = control::Control::of(*node);
  for (std::uint32_t i = 0; i < configured; ++i)
    must(control.add_peer({.primary_nid = made_up(1'000'000 + i)}));
  // A view goes in the second sweep after its last use, and this many NIDs set off three.
  for (std::uint32_t i = 1; i <= 5000; ++i) {
    put_from({made_up(i)}, liar);
    core().parts.sweeper.join();
  }
  CHECK(!control.peer(made_up(1)).has_value());
  CHECK(control.peer(made_up(5000)).has_value());
  CHECK(control.peer(made_up(1'000'000)).has_value());
}

TEST_CASE_METHOD(Distrustful, "clients that come and go on one address are forgotten") {
  for (std::uint32_t port = 1; port <= 6000; ++port) {
    const ProcessId client{honest.nid, user_pid_flag | port};
    put_from(client, client, true);
    wire->host->peer_lost(client, Errc::connection_lost, "it closed the connection");
  }
  CHECK(wire->sent.size() == 6000);
  CHECK(core().parts.network.peers.find(honest.nid)->links.size() < 2100);
}

TEST_CASE_METHOD(Distrustful, "a peer that lists new NIDs in each push cannot fill the table") {
  for (std::uint32_t round = 0; round < 200; ++round) {
    std::vector<Nid> nids;
    for (std::uint32_t i = 0; i < 50; ++i) nids.push_back(made_up(round * 50 + i));
    nids.push_back(liar.nid);
    push_from(liar.nid, round + 1, nids);
  }
  CHECK(known_nids() < 2100);
  const core::Peer& peer = *core().parts.network.peers.find(liar.nid)->peer;
  CHECK(peer.nis.size() == 51);
  CHECK(peer.former_nis.empty());
}

TEST_CASE_METHOD(Distrustful, "peers that never read their ACKs get less and less room") {
  wire->deaf = liar.nid;
  std::vector<std::size_t> taken;
  for (std::uint32_t port = 1; port <= 3; ++port) {
    const ProcessId each{liar.nid, user_pid_flag | port};
    for (taken.push_back(0); put_from(each, each, true);) ++taken.back();
  }
  CHECK(taken == std::vector<std::size_t>{32768, 16384, 10845});
  CHECK(wire->held.size() == 3);
  CHECK(put_from(honest, honest, true));
  CHECK(wire->sent.back().destination == honest);
}

}  // namespace
}  // namespace ulnet::test
