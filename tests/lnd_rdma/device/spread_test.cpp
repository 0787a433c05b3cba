// One peer's bulk on several workers.
#include "rig.hpp"

namespace verbs_test {
namespace {

constexpr unsigned workers = 3;
constexpr size_t spread_bytes = 64 << 10;

struct ManyWorkers : Rig {
  ManyWorkers() : Rig(Testbed::profiles().front()), client(start(0)), server(start(1)) {}

  Station& start(size_t address_index) {
    Station& station = add_unstarted(bed.address(address_index), workers);
    REQUIRE(station.start({}).code() == Errc::ok);
    turn();
    return station;
  }
  void await_connections(uint64_t count) {
    until("a connection for each worker", [&] {
      move(Verb::put, client, at_client, server, at_server);
      return client.counted("connections_extended") == count &&
             server.counted("connections_extended") == count;
    });
  }
  // Returns the RDMA writes that each of the source's workers posted.
  std::vector<uint64_t> writes_by_worker(Verb verb) {
    Station& source = verb == Verb::put ? client : server;
    constexpr unsigned transfers = 4 * workers;
    const Tracker& buffer = attach(server, ++bits, at_server, transfers);
    std::vector<Tracker*> posted(transfers);
    for (Tracker*& each : posted) {
      each = verb == Verb::put ? &put(client, server.nid(), bits, at_client)
                               : &get(client, server.nid(), bits, at_client);
    }
    std::vector<uint64_t> writes(workers);
    wait_until("the transfers", [&] {
      bed.step();
      for (unsigned worker = 0; worker < workers; ++worker) {
        const uint64_t before = source.counted("rdma_writes");
        client.node().worker(worker).progress();
        server.node().worker(worker).progress();
        writes[worker] += source.counted("rdma_writes") - before;
      }
      return buffer.releases != 0;
    });
    for (Tracker* each : posted) CHECK(finish(*each) == Errc::ok);
    return writes;
  }

  Station& client;
  Station& server;
  const Fragments at_client = whole(client.pool_memory(spread_bytes));
  const Fragments at_server = whole(server.pool_memory(spread_bytes));
  uint64_t bits = 0;
};

TEST_CASE("a peer's bulk uses every worker at both ends, and its small messages one connection") {
  ManyWorkers rig;
  rig.connect(rig.client, rig.server);
  rig.move(Verb::put, rig.client, whole(rig.client.pool_memory(9000)), rig.server,
           whole(rig.server.pool_memory(9000)));
  rig.settle();
  CHECK(rig.client.counted("connections_dialled") == 0);

  rig.await_connections(workers - 1);
  CHECK(rig.server.counted("connections_dialled") == 0);
  CHECK(rig.writes_by_worker(Verb::put) == std::vector<uint64_t>(workers, 4));
  CHECK(rig.writes_by_worker(Verb::get) == std::vector<uint64_t>(workers, 4));
}

TEST_CASE("a client spreads its connections when it is the server that sends the bulk") {
  ManyWorkers rig;
  rig.connect(rig.client, rig.server);
  rig.move(Verb::put, rig.server, rig.at_server, rig.client, rig.at_client);
  rig.until("the dials", [&] { return rig.client.counted("connections_dialled") == workers - 1; });
}

TEST_CASE("after a peer has restarted, its old connections are gone and its new ones are spread") {
  ManyWorkers rig;
  rig.await_connections(workers);
  REQUIRE(rig.server.node().remove_interface(rig.server.nid()).code() == Errc::ok);
  rig.until("the closes", [&] { return rig.client.counted("connections_closed") == workers; });
  REQUIRE(rig.server.start({}).code() == Errc::ok);
  rig.client.mark();
  rig.await_recovery(rig.client, rig.server);
  rig.await_connections(workers);
  CHECK(rig.writes_by_worker(Verb::put) == std::vector<uint64_t>(workers, 4));
}

}  // namespace
}  // namespace verbs_test
