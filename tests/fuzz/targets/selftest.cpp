// A console and test peers that send a selftest node anything, in lst's protocol and in ulnet's.
#include "selftest/node/agent.hpp"
#include "tests/fuzz/harness/application.hpp"
#include "tests/fuzz/harness/message_fabric.hpp"

namespace ulnet::fuzz {
namespace {

namespace lst = selftest::lst;
using selftest::control::Verb;

const Nid tested_nid{{NetType::tcp, 0}, 1}, console_nid{{NetType::tcp, 0}, 2};

Message console_put(std::uint32_t portal, std::uint64_t match_bits, Bytes payload,
                    std::uint64_t header_data = 0) {
  return {
      {{tested_nid}, {console_nid}, wire::MessageType::put, 0, {}, match_bits, header_data, portal},
      std::move(payload)};
}

Bytes encode_lst(Script& script, const lst::Body& body) {
  Bytes bytes(lst::message_bytes);
  const bool odd = script.one_in(12);
  lst::encode({body, odd ? script.below(4) : 1, odd ? script.below(3) : 1, script.one_in(8)},
              bytes);
  script.spoil(bytes);
  if (const auto decoded = lst::decode(bytes)) {
    Bytes first(lst::message_bytes), second(lst::message_bytes);
    lst::encode(*decoded, first);
    lst::encode(expect(lst::decode(first)), second);
    require(first == second, "an lst message changes on a round trip");
  }
  return bytes;
}

Message choose_lst_request(Script& script) {
  const auto message = [&]<class Request>(const Request& request) {
    const bool is_test = Request::service_id >= lst::ServiceId::brw;
    return console_put(is_test ? lst::test_portal : lst::framework_portal,
                       static_cast<std::uint64_t>(Request::service_id),
                       encode_lst(script, request));
  };
  const lst::SessionId session =
      script.one_in(16) ? lst::SessionId{script.one_in(2) ? 1 : ~0UL, 2} : lst::SessionId{1, 1};
  const lst::Direction direction{script.mostly({1U, 2U})};
  const lst::Check check{script.mostly({1U, 2U, 3U})};
  const std::uint32_t size = script.mostly({8U, 8U, 4096U, 5000U, 1U});
  switch (script.below(12)) {
    case 0:
    case 1:
      return message(lst::MakeSessionRequest{1, session, script.below(2), lst::Name::from("s")});
    case 2:
      return script.one_in(2) ? message(lst::RemoveSessionRequest{1, session})
                              : message(lst::DebugRequest{1, session});
    case 3:
      return message(lst::StatRequest{1, session});
    case 4:
    case 5:
    case 6:
      return message(lst::TestRequest{
          1, 2, session, script.below(2), lst::ServiceId{script.mostly({11U, 12U})},
          script.mostly({1, 3, -1}), script.mostly({1U, 2U}), !script.one_in(4), script.one_in(2),
          script.mostly({1U, 2U}), direction, check, size, script.mostly({0U, 8U})});
    case 7:
    case 8:
      return message(lst::BatchRequest{1, session, script.below(2),
                                       lst::BatchOperation{script.mostly({1U, 1U, 2U, 3U})},
                                       script.below(3), script.below(2)});
    case 9:
      return message(lst::PingRequest{});
    default:
      return message(lst::BrwRequest{1, 2, direction, size, check});
  }
}

selftest::Workload choose_workload(Script& script) {
  return {.test = static_cast<selftest::Test>(script.below(6)),
          .size = script.mostly({8U, 0U, 100U, 5000U}),
          .fragments = script.mostly({1U, 1U, 3U, 256U}),
          .offset = script.mostly({0U, 0U, 5U}),
          .concurrency = script.mostly({1U, 2U, 3U}),
          .memory = static_cast<selftest::MemoryKind>(script.below(3)),
          .check = static_cast<selftest::DataCheck>(script.below(3)),
          .rate = script.pick({0.0, 0.0, 0.1, 100.0, 1e9}),
          .seconds = script.pick({0.0, 1.0, 1.0, 1e-9, 1e6}),
          .warmup_seconds = script.pick({0.0, 0.0, 0.5})};
}

Message choose_control_request(Script& script) {
  namespace control = selftest::control;
  using enum Verb;
  control::Request request{script.mostly({prepare, prepare, prepare, start_load, start_load,
                                          start_meter, status, stop_load, finish, open_target,
                                          open_target, tally, close_target, describe, routes}),
                           1 + script.below(2)};
  const double lease = script.pick({100.0, 100.0, 1.0, 1e300});
  if (request.verb == prepare) {
    const std::vector<std::string> servers(script.pick({1, 1, 2, 0}), to_string(console_nid));
    control::JobPlan plan{lease, choose_workload(script), servers};
    if (script.one_in(8)) plan.client = plan.gateway = to_string(console_nid);
    request.argument = control::encode(plan);
  } else if (request.verb == open_target) {
    request.argument = control::encode(control::TargetPlan{lease, choose_workload(script)});
  }
  Bytes bytes = bytes_of(request.argument);
  script.spoil(bytes);
  return console_put(control::request_portal, request.match_bits(), bytes, 1);
}

// As the server of the node's load.
void answer_lst(Script& script, MessageFabric& wires, const Message& sent) {
  const lst::Body body = expect(lst::decode(sent.payload)).body;
  const std::uint32_t status = script.mostly({0U});
  if (const auto* ping = std::get_if<lst::PingRequest>(&body)) {
    const lst::PingReply reply{.status = status, .sequence = ping->sequence};
    wires.deliver(console_put(lst::reply_portal, ping->reply_id, encode_lst(script, reply)));
  } else if (const auto* brw = std::get_if<lst::BrwRequest>(&body)) {
    Message bulk = console_put(lst::reply_portal, brw->bulk_id,
                               Bytes(std::min(brw->size_bytes, 20'000U) + script.one_in(16)));
    bulk.header.length_bytes = bulk.payload.size();
    if (brw->direction == lst::Direction::write) bulk.header.type = wire::MessageType::get;
    if (!script.one_in(16)) wires.deliver(bulk);
    const lst::BrwReply reply{status};
    wires.deliver(console_put(lst::reply_portal, brw->reply_id, encode_lst(script, reply)));
  }
}

void answer_node(Script& script, MessageFabric& wires, const Message& sent) {
  namespace control = selftest::control;
  const wire::Header& header = sent.header;
  if (header.type == wire::MessageType::get) {
    const std::vector servers(header.length_bytes / lst::destination_bytes, ProcessId{console_nid});
    Bytes bytes = header.length_bytes <= 24 ? lst::encode_destinations(servers)
                                            : Bytes(std::min(header.length_bytes, 20'000U));
    bytes.resize(std::min(header.length_bytes, 20'000U));
    script.spoil(bytes);
    return wires.deliver(response_to(header, bytes));
  }
  if (header.type != wire::MessageType::put) return;
  if (!header.handle.is_none()) wires.deliver(response_to(header));
  if (header.portal == lst::test_portal) answer_lst(script, wires, sent);
  if (header.portal != control::request_portal) return;
  Bytes tally = bytes_of(
      control::encode(control::Tally{script.mostly({0UL, 1UL, 1000UL}), script.one_in(4), "here"}));
  script.spoil(tally);
  wires.deliver(console_put(lst::reply_portal, header.header_data, tally, script.mostly({0UL})));
}

void fuzz_selftest(std::span<const std::byte> input) {
  Script script{input};
  Stage<MessageFabric> stage{script};
  MessageFabric& wires = stage.wires();
  sim::Host& host = stage.add({.nids = {tested_nid}, .settings = {.discovery = 0}});
  selftest::Agent agent{host.node(), {.max_memory_bytes = 1 << 20}};
  expect(agent.open());
  // A load of PUTs with no ACK needs no peer, and would fill all that time.
  const auto skip = [&](Duration time) {
    const std::uint64_t most_events = stage.world.event_count() + 1000;
    stage.world.run_until([&] { return stage.world.event_count() > most_events; }, time);
  };

  for (stage.world.run_for(1ms); !script.ended(); stage.world.run_for(60us)) {
    const unsigned choice = script.below(16);
    if (choice < 5) {
      wires.deliver(choose_lst_request(script));
    } else if (choice < 9) {
      wires.deliver(choose_control_request(script));
    } else if (choice < 14) {
      const auto sent = std::exchange(wires.sent, {});
      for (std::size_t i = 0; i < std::min<std::size_t>(sent.size(), 12); ++i) {
        answer_node(script, wires, sent[sent.size() - 1 - i]);
      }
    } else if (choice == 14) {
      const auto bits = selftest::control::data_match_bits(1 + script.below(2), 0);
      Message data = console_put(selftest::control::data_portal, bits, Bytes(script.below(101)));
      data.header.length_bytes = data.payload.size();
      if (script.one_in(2)) data.header.type = wire::MessageType::get;
      wires.deliver(data);
    } else {
      skip(script.pick<Duration>({1ms, 300ms, 300ms, 2s, 200s}));
    }
  }

  agent.stop();
  for (unsigned tries = 0; tries < 20 && !agent.idle(); ++tries) skip(2s);
  require(agent.idle(), "the selftest cannot be stopped");
  skip(2s);
  require(agent.context().memory.used_bytes() == 0, "memory is still charged for");
}

}  // namespace

Target selftest_target() { return {fuzz_selftest}; }

}  // namespace ulnet::fuzz
