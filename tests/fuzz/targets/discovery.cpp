// Peers that tell a node anything in their pings and pushes, while it sends and is configured.
#include <set>

#include "lnet/wire/ping_buffer.hpp"
#include "tests/fuzz/harness/application.hpp"
#include "tests/fuzz/harness/message_fabric.hpp"

namespace ulnet::fuzz {
namespace {

Nid nid_on_tcp(std::uint16_t net, std::uint8_t host) {
  return Nid{{NetType::tcp, net}, 0x0a000000U | net << 8 | host};
}

// The node is host 1 on nets 0 and 1. Net 2 is behind routers.
Nid choose_neighbour(Script& script) {
  const std::uint16_t net = script.below(2);
  return nid_on_tcp(net, 2 + script.below(3));
}

Nid choose_nid(Script& script) {
  static const Nid large = sim::nid_of("fd00::2@tcp");
  if (!script.one_in(4)) return choose_neighbour(script);
  return script.pick({nid_on_tcp(2, 2), nid_on_tcp(2, 2), nid_on_tcp(2, 3), large, nid_on_tcp(0, 1),
                      Nid{{NetType::o2ib, 0}, 7}, Nid::loopback(), Nid{}});
}

Bytes choose_ping_buffer(Script& script, const Nid& sender) {
  using enum wire::NiStatus;
  wire::PingBuffer buffer{script.mostly({0x1aU, 0x1eU, 0x1eU, 0x0eU, 0x06U, 0x02U}),
                          script.mostly({lustre_pid}), script.mostly({1U, 2U, 3U, 4U, ~0U})};
  for (unsigned count = script.below(5); count != 0; --count) {
    buffer.entries.push_back({choose_nid(script), script.pick({up, up, up, down, invalid})});
  }
  if (!script.one_in(8)) {
    buffer.entries.insert(buffer.entries.begin() + script.below(buffer.entries.size() + 1),
                          {sender});
  }
  for (unsigned more = script.one_in(32) ? script.byte() : 0; more != 0; --more) {
    buffer.entries.push_back({nid_on_tcp(3, more)});
  }
  Bytes bytes = encode_ping_buffer(buffer);
  script.spoil(bytes);

  if (const auto decoded = wire::decode_ping_buffer(bytes, 300)) {
    const auto again = expect(wire::decode_ping_buffer(encode_ping_buffer(*decoded), 300));
    require(again.entries.size() == decoded->entries.size() &&
                (again.entries.empty() || again.entries[0] == decoded->entries[0]),
            "a ping buffer changes on a round trip");
  }
  return bytes;
}

void push_ping_buffer(Script& script, MessageFabric& wires) {
  const Nid last_hop = choose_neighbour(script), local = nid_on_tcp(last_hop.net().number, 1);
  const Nid source = script.one_in(8) ? choose_nid(script) : last_hop;
  wires.deliver(local, last_hop,
                {{{local}, {source}, wire::MessageType::put, 0, {1, 2}, wire::ping_match_bits},
                 choose_ping_buffer(script, source)});
}

void answer_sent(Script& script, MessageFabric& wires) {
  for (const Message& message : std::exchange(wires.sent, {})) {
    const wire::Header& request = message.header;
    const bool is_get = request.type == wire::MessageType::get;
    if ((!is_get && request.type != wire::MessageType::put) || script.one_in(8)) continue;
    const Nid &local = request.source.nid, &asked = request.destination.nid;
    const Nid last_hop = asked.net() == local.net() ? asked : nid_on_tcp(local.net().number, 2);
    wires.deliver(local, last_hop,
                  response_to(request, is_get ? choose_ping_buffer(script, asked) : Bytes{}));
  }
}

void reconfigure(Script& script, control::Control& control) {
  const Nid nid = choose_neighbour(script), other = choose_nid(script);
  const Net remote{NetType::tcp, 2};
  const unsigned choice = script.below(6);
  control::Settings settings = control.settings();
  settings.discovery = !script.one_in(3);
  // Each may be refused.
  if (choice == 0) static_cast<void>(control.add_peer({nid, {other}, true, script.one_in(2)}));
  if (choice == 1) static_cast<void>(control.remove_peer(nid, {}, script.one_in(2)));
  if (choice == 2) static_cast<void>(control.remove_peer(nid, {other}, script.one_in(2)));
  if (choice == 3) static_cast<void>(control.add_route({remote, nid}));
  if (choice == 4) static_cast<void>(control.remove_route(remote, nid));
  if (choice == 5) expect(control.set_settings(settings));
}

void require_sound_peers(const control::Control& control) {
  std::set<Nid> seen;
  for (const auto& peer : control.peers()) {
    bool has_primary = false;
    for (const auto& ni : peer.nis) {
      require(seen.insert(ni.nid).second, "{} is listed twice", ni.nid);
      require(!ni.nid.is_any(), "a peer has the wildcard as a NID");
      has_primary = has_primary || ni.nid == peer.primary_nid;
    }
    require(has_primary, "the peer {} lacks its primary NID", peer.primary_nid);
  }
}

void fuzz_discovery(std::span<const std::byte> input) {
  Script script{input};
  Stage<MessageFabric> stage{script};
  MessageFabric& wires = stage.wires();
  wires.answers_pings = false;
  control::Settings settings = choose_settings(script);
  settings.discovery = 1;
  settings.alive_router_check_interval = 5;
  settings.router_ping_timeout = 3;
  sim::Host& host = stage.add({.nids = {nid_on_tcp(0, 1), nid_on_tcp(1, 1)},
                               .settings = settings,
                               .routes = {{{NetType::tcp, 2}, nid_on_tcp(0, 2)}}});
  Application application{host,
                          {nid_on_tcp(0, 2), nid_on_tcp(0, 3), nid_on_tcp(1, 3), nid_on_tcp(2, 2)}};

  for (stage.world.run_for(1ms); !script.ended(); stage.world.run_for(100us)) {
    const unsigned choice = script.below(16);
    const Nid neighbour = choose_neighbour(script), local = nid_on_tcp(neighbour.net().number, 1);
    if (choice < 4) {
      push_ping_buffer(script, wires);
    } else if (choice < 8) {
      answer_sent(script, wires);
    } else if (choice < 11) {
      application.act(script);
    } else if (choice == 11) {
      wire::Header header = choose_header(script, local, neighbour, {});
      if (script.one_in(2)) header.destination.nid = choose_nid(script);
      wires.deliver(local, neighbour, {header, Bytes(header.payload_bytes)});
    } else if (choice == 12) {
      reconfigure(script, host.control());
    } else if (choice == 13) {
      const auto health = static_cast<lnd::Health>(1 + script.below(10));
      wires.outcome = script.one_in(3) ? lnd::Outcome{Errc::io_error, health} : lnd::Outcome{};
      wires.lose(local, neighbour);
    } else {
      stage.world.run_for(choose_pause(script));
      require_sound_peers(host.control());
    }
  }

  require_sound_peers(host.control());
  wires.outcome = {Errc::connection_refused, lnd::Health::remote_dropped, true};
  application.require_rest(stage.world);
  application.finish();
}

}  // namespace

Target discovery_target() { return {fuzz_discovery}; }

}  // namespace ulnet::fuzz
