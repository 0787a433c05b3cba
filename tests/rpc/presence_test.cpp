// Who is there: heartbeats, sessions, and calls from a service to its clients.
#include "tests/rpc/sites.hpp"

namespace ulnet::sim {
namespace {

using rpc::Presence;
using Presences = std::vector<Presence>;

// A client with one rail, and a server on its net or behind a router.
struct Watching : Sites {
  Watching() {
    server = &add({routed ? "10.0.3.2@tcp3" : "10.0.2.2@tcp2"},
                  {.nids = {}, .routes = routes("tcp2", "10.0.3.9@tcp3"), .workers = 2});
    if (routed) add({"10.0.2.9@tcp2", "10.0.3.9@tcp3"}, {.nids = {}, .settings = {.routing = 1}});
    world.run_for(70s);
    make_client();
  }
  ~Watching() {
    kept.clear();
    callbacks.reset();
    service.reset();
    client.reset();
    cluster.stop_all();
  }

  std::vector<control::RouteConfig> routes(const char* net, const char* gateway) const {
    if (!routed) return {};
    return {{net_of(net), nid_of(gateway)}};
  }
  void make_client() {
    client =
        must(rpc::Client::create(lone.node(), {.on_server = [this](const rpc::ServerEvent& event) {
                                   of_server.push_back(event.presence);
                                 }}));
  }
  rpc::ServiceOptions following() {
    return {.on_client = [this](const rpc::Session& session, Presence presence) {
      of_clients.push_back(presence);
      sessions.push_back(session);
    }};
  }
  // Its node stops first, so that it says no goodbye.
  void kill_client() {
    lone.node().stop();
    client.reset();
    lone.stop();
  }
  Duration time_until(const std::function<bool()>& holds) {
    const TimePoint began = world.now();
    REQUIRE(world.run_until(holds, 1min));
    return world.now() - began;
  }
  std::uint64_t session_number() const { return client->session(server->nid(), portal); }

  const bool routed = GENERATE(false, true);
  Host& lone = add({"10.0.2.1@tcp2"}, {.nids = {}, .routes = routes("tcp3", "10.0.2.9@tcp2")});
  Presences of_server, of_clients;
  std::vector<rpc::Session> sessions;
  std::unique_ptr<rpc::Service> callbacks;
};

TEST_CASE_METHOD(Watching, "the requests of a client that dies or falls silent lose their place") {
  const bool dies = GENERATE(false, true);
  CAPTURE(routed, dies);
  keep_requests({.max_requests = 4});
  for (int i = 0; i < 2; ++i) start({.timeout = Duration::max()});
  world.run_for(1min);
  REQUIRE(kept.size() == 2);
  int told = 0;
  kept[0].on_cancel([&] { ++told; });
  CHECK_FALSE(kept[0].is_cancelled());

  dies ? kill_client() : fabric.set_cable(lone.nid(), Cable::silent);
  const Duration time = time_until([&] { return told != 0; });
  CHECK(time > 1s);
  CHECK(time < (dies && !routed ? 2500ms : 4500ms));
  world.run_for(1s);
  CHECK(told == 1);
  CHECK(kept[1].is_cancelled());
  CHECK(count("in_progress") == 0);
  CHECK(count("abandoned") == 2);
}

TEST_CASE_METHOD(Watching, "a call that was broken off runs again, marked, only if it waits") {
  const bool waits = GENERATE(false, true);
  keep_requests();
  auto& call = start({.timeout = 2min, .wait_for_server = waits});
  rpc::Request& request = next_request();
  request.on_cancel([&] { request.fail(Errc::cancelled); });
  expect(server->control().add_fault_rule({.source = only("10.0.2.1@tcp2"), .rate = 1}));
  time_until([&] { return !request; });
  server->control().remove_fault_rules([](const auto&) { return true; });
  if (waits) {
    CHECK(next_request().may_be_duplicate());
    kept.back().reply();
  }
  const Error error = finish(call).error();
  CHECK(error.code == (waits ? Errc::ok : Errc::connection_lost));
  CHECK_FALSE(error.from_handler);
}

TEST_CASE_METHOD(Watching, "a service hears of a client's arrival, restart and goodbye") {
  CAPTURE(routed);
  echo(following());
  must(run({}));
  world.run_for(5min);
  CHECK(of_clients == Presences{Presence::arrived});
  CHECK(count("sessions") == 1);

  kill_client();
  lone.start();
  make_client();
  must(run({.wait_for_server = true}));
  world.run_for(3s);
  CHECK(of_clients == Presences{Presence::arrived, Presence::arrived, Presence::restarted});
  CHECK(sessions.at(2) == sessions[0]);
  CHECK(sessions[1].id() != sessions[0].id());

  client.reset();
  CHECK(time_until([&] { return of_clients.back() == Presence::gone; }) < 200ms);
  CHECK(sessions[1].has_ended());
  CHECK(count("sessions") == 0);
}

TEST_CASE_METHOD(Watching, "a client hears that a service has gone, is back, and has restarted") {
  CAPTURE(routed);
  echo();
  must(client->watch(server->nid(), portal));
  world.run_for(1min);
  CHECK(of_server == Presences{Presence::arrived});
  fabric.set_cable(server->nid(), Cable::silent);
  CHECK(time_until([&] { return of_server.back() == Presence::gone; }) < 4500ms);
  fabric.set_cable(server->nid(), Cable::whole);
  time_until([&] { return of_server.back() == Presence::arrived; });
  service.reset();
  CHECK(time_until([&] { return of_server.back() == Presence::gone; }) < 1s);
  echo();
  CHECK(time_until([&] { return of_server.back() == Presence::restarted; }) < 1s);
  CHECK(of_server.size() == 5);

  client->unwatch(server->nid(), portal);
  service.reset();
  world.run_for(10s);
  CHECK(of_server.size() == 5);
}

TEST_CASE_METHOD(Watching, "a client doubts its session before the service ends it") {
  CAPTURE(routed);
  serve([this](rpc::Request request) { sessions.push_back(request.session()), request.reply(); });
  must(run({}));
  CHECK(time_until([&] { return session_number() != 0; }) < 1s);
  const std::uint64_t first = session_number();
  CHECK_FALSE(world.run_until([&] { return session_number() != first; }, 1min));

  fabric.set_cable(lone.nid(), Cable::silent);
  time_until([&] { return session_number() == 0; });
  CHECK_FALSE(sessions[0].has_ended());
  time_until([&] { return sessions[0].has_ended(); });
  fabric.set_cable(lone.nid(), Cable::whole);
  time_until([&] { return of_server.back() == Presence::evicted; });
  CHECK(session_number() == 0);
  must(run({}));
  time_until([&] { return session_number() != 0; });
  CHECK(session_number() != first);
}

TEST_CASE_METHOD(Watching, "a service calls its client, until that has gone") {
  CAPTURE(routed);
  callbacks = must(rpc::Service::create(lone.node(), {.portal = 20}, [this](rpc::Request request) {
    request.opcode() == 0 ? request.reply(request.body()) : kept.push_back(std::move(request));
  }));
  echo(following());
  must(run({}));
  world.run_for(1s);
  const rpc::Session session = sessions.at(0);
  std::string reply(6, '.');
  must(finish(watch(session.call({.portal = 20, .request = "revoke"sv, .reply = reply}))));
  CHECK(reply == "revoke");
  CHECK(finish(watch(session.call({.portal = 21}))).code() == Errc::no_service);

  auto& unanswered = watch(session.call({.portal = 20, .opcode = 1, .timeout = 1h}));
  world.run_for(1min);
  CHECK_FALSE(kept.at(0).is_cancelled());
  fabric.set_cable(lone.nid(), Cable::silent);
  CHECK(time_until([&] { return unanswered.has_value(); }) < 4500ms);
  CHECK(unanswered->code() == Errc::connection_lost);
  CHECK(session.call({.portal = 20}).get().code() == Errc::connection_lost);
}

TEST_CASE_METHOD(Sites, "a session outlasts the loss of either rail") {
  const std::size_t rail = GENERATE(0, 1);
  const Cable fault = GENERATE(Cable::silent, Cable::unplugged);
  std::optional<rpc::Session> session;
  serve([&](rpc::Request request) { session = request.session(), request.reply(); },
        {.client_patience = 2s});
  must(run({}));
  world.run_for(10s);
  fabric.set_cable(server->nid(rail), fault);
  world.run_for(1min);
  CHECK_FALSE(session->has_ended());
  CHECK(client->session(server->nid(), portal) != 0);
}

}  // namespace
}  // namespace ulnet::sim
