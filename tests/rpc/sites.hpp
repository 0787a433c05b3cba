// A client and a service in the simulator, with two rails between them.
#pragma once

#include <deque>

#include "tests/lnet/scenario.hpp"
#include "tests/support/scattered.hpp"

namespace ulnet::sim {

using namespace std::string_view_literals;
using test::must;

struct Sites : Scenario {
  static constexpr std::uint32_t portal = 9;
  template <class T>
  using Ending = std::optional<Result<T>>;

  ~Sites() {
    kept.clear();
    service.reset();
    client.reset();
    cluster.stop_all();  // The last callbacks run here.
  }

  void serve(rpc::Service::Handler handler, rpc::ServiceOptions options = {}) {
    options.portal = portal;
    service.reset();
    service = must(rpc::Service::create(server->node(), options, std::move(handler)));
  }
  void echo(const rpc::ServiceOptions& options = {}) {
    serve([](rpc::Request request) { request.reply(request.body()); }, options);
  }
  void keep_requests(const rpc::ServiceOptions& options = {}) {
    serve([this](rpc::Request request) { kept.push_back(std::move(request)); }, options);
  }

  Pending<rpc::Reply> send(rpc::Call call, rpc::Client* by = nullptr) {
    call.server = server->nid();
    call.portal = portal;
    return (by != nullptr ? by : client.get())->call(call);
  }
  Ending<rpc::Reply>& watch(Pending<rpc::Reply> pending) {
    auto& ending = endings.emplace_back();
    pending.then([&ending](const Result<rpc::Reply>& result) {
      CHECK_FALSE(ending.has_value());
      ending = result;
    });
    return ending;
  }
  Ending<rpc::Reply>& start(const rpc::Call& call) { return watch(send(call)); }
  template <class T>
  Result<T> finish(const Ending<T>& ending) {
    REQUIRE(world.run_until([&] { return ending.has_value(); }, 10min));
    return *ending;
  }
  Result<rpc::Reply> run(const rpc::Call& call) { return finish(start(call)); }
  rpc::Request& next_request() {
    const std::size_t before = kept.size();
    REQUIRE(world.run_until([&] { return kept.size() > before; }, 1min));
    return kept[before];
  }
  std::uint64_t count(const char* name) const { return service->counters().at(name); }

  Host& caller = add({"10.0.0.1@tcp", "10.0.1.1@o2ib"}, {.nids = {}, .workers = 2});
  Host* server = &add({"10.0.0.2@tcp", "10.0.1.2@o2ib"}, {.nids = {}, .workers = 3});
  std::unique_ptr<rpc::Client> client = must(rpc::Client::create(caller.node()));
  std::unique_ptr<rpc::Service> service;
  std::deque<rpc::Request> kept;
  std::deque<Ending<rpc::Reply>> endings;
};

}  // namespace ulnet::sim
