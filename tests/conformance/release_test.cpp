// Memory comes back within a second of a cancel, although the peer stands still in mid-transfer.
#include <cstring>
#include <optional>

#include "tests/conformance/pair.hpp"

namespace ulnet::conformance {
namespace {

// Turns one worker alone, and returns how long that took. Time for which the thread was kept from
// running is left out, so that a busy machine does not fail the test.
template <class Done>
Duration turn_alone_until(Worker& worker, Done done) {
  Duration attended{};
  while (!done() && attended < 3s) {
    const auto before = std::chrono::steady_clock::now();
    worker.progress(10ms);
    attended += std::min<Duration>(std::chrono::steady_clock::now() - before, 20ms);
  }
  return attended;
}

void turn_until_idle(Worker& worker) {
  while (worker.progress(2ms)) continue;
}

// More than a connection buffers, and than a transfer has under way at once.
constexpr std::size_t stuck_bytes = 12 << 20;

// A call whose transfer has begun. Each node then moves only while the test turns it.
struct StuckTransfer {
  StuckTransfer(const Subject& subject, bool server_reads) : pair(subject) {
    rpc::Call wanted{.server = pair.target_id().nid, .portal = test_portal, .timeout = 5min};
    Bytes& source = server_reads ? at_client : at_server;
    std::fill(source.begin(), source.end(), original);
    wanted.bulk_source = at_client;
    wanted.bulk_sink = at_client;
    call = client->call(wanted);
    pair.run_until([&] { return request.has_value(); });
    // A first, small transfer makes the connections that bulk takes.
    constexpr std::size_t first_bytes = 100'000;
    transfer = server_reads ? request->read_bulk({at_server.data(), first_bytes})
                            : request->write_bulk({at_server.data(), first_bytes});
    pair.run_until([&] { return transfer->has_ended(); });
    must(transfer->get());
    transfer = server_reads ? request->read_bulk(at_server) : request->write_bulk(at_server);
  }

  static constexpr std::byte original{1}, reused{2};
  Bytes at_client = Bytes(stuck_bytes), at_server = Bytes(stuck_bytes);
  Pair pair;
  std::optional<rpc::Request> request;
  std::unique_ptr<rpc::Service> service =
      must(rpc::Service::create(pair.target(), {.portal = test_portal},
                                [this](rpc::Request given) { request = std::move(given); }));
  std::unique_ptr<rpc::Client> client = must(rpc::Client::create(pair.initiator()));
  std::optional<Pending<rpc::Reply>> call;
  std::optional<Pending<>> transfer;
};

TEST_CASE("bulk memory comes back within a second of a cancel, though the peer stands still") {
  FOR_EACH_SUBJECT(subject);
  const bool server_reads = GENERATE(false, true);
  const bool client_gives_up = GENERATE(false, true);
  CAPTURE(server_reads, client_gives_up);
  StuckTransfer stuck{subject, server_reads};
  Pair& pair = stuck.pair;
  if (pair.is_loopback()) return;
  Worker &at_client = pair.initiator().worker(), &at_server = pair.target().worker();
  // Nothing answers it, so it ends only if its connection does.
  const Events& bystander = pair.start_put({.match_bits = 1, .ack = true, .timeout = 5min});

  turn_until_idle(at_server);
  turn_until_idle(at_client);
  if (!client_gives_up) turn_until_idle(at_server);
  REQUIRE_FALSE(stuck.transfer->has_ended());
  const auto has_ended = [&] {
    return client_gives_up ? stuck.call->has_ended() : stuck.transfer->has_ended();
  };
  client_gives_up ? stuck.call->cancel() : stuck.transfer->cancel();
  CHECK(turn_alone_until(client_gives_up ? at_client : at_server, has_ended) < 1s);
  REQUIRE(has_ended());

  // The memory has another use now, which neither reaches the peer nor is written over.
  Bytes& released = client_gives_up ? stuck.at_client : stuck.at_server;
  const Bytes& other = client_gives_up ? stuck.at_server : stuck.at_client;
  std::memset(released.data(), static_cast<int>(StuckTransfer::reused), stuck_bytes);
  pair.run_until([&] { return stuck.transfer->has_ended(); });
  stuck.request->reply();
  pair.run_until([&] { return stuck.call->has_ended(); });
  CHECK(stuck.call->get().code() == Errc::cancelled);
  CHECK(std::memchr(released.data(), static_cast<int>(StuckTransfer::original), stuck_bytes) ==
        nullptr);
  CHECK(std::memchr(other.data(), static_cast<int>(StuckTransfer::reused), stuck_bytes) == nullptr);
  // A byte stream can always let go of the memory and keep its connection.
  if (pair.target_id().nid.net().type == NetType::tcp) CHECK(bystander.size() == 0);
}

}  // namespace
}  // namespace ulnet::conformance
