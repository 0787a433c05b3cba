// Clients of the admin socket that stall, trickle or crowd.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <future>

#include <ulnet/support/format.hpp>

#include "lnet/admin/socket.hpp"

namespace ulnet::admin {
namespace {

using namespace std::chrono_literals;

struct ServedSocket {
  explicit ServedSocket(std::chrono::milliseconds patience) {
    const auto echo = [](const Result<std::string>& request, Access /*access*/) {
      if (!request) return request.error().message();
      if (*request == "exhaust") throw std::bad_alloc{};
      return *request == "much" ? std::string(much_bytes, 'x') : *request;
    };
    auto opened = SocketServer::open(path, {}, echo, patience);
    REQUIRE(opened);
    server = *std::move(opened);
  }

  UniqueFd connect() const { return *connect_to_node(path); }

  static constexpr std::size_t much_bytes = 16 << 20;
  std::string path = std::filesystem::temp_directory_path() / fmt::format("ulnet-{}", ::getpid());
  std::unique_ptr<SocketServer> server;
};

bool hangs_up_within(const UniqueFd& socket, int milliseconds) {
  pollfd wait{socket.get(), POLLRDHUP, 0};
  return ::poll(&wait, 1, milliseconds) == 1;
}

TEST_CASE("an admin client that trickles its request runs out of time") {
  const ServedSocket served{200ms};
  const UniqueFd socket = served.connect();
  for (int tries = 0; tries < 6000 && !hangs_up_within(socket, 10); ++tries) {
    ::send(socket.get(), " ", 1, MSG_NOSIGNAL);
  }
  CHECK(*exchange(socket, "") == "the request did not come in time");
}

TEST_CASE("an admin client that does not take its reply is cut off") {
  const ServedSocket served{200ms};
  const UniqueFd socket = served.connect();
  ::send(socket.get(), "much", 4, MSG_NOSIGNAL);
  ::shutdown(socket.get(), SHUT_WR);
  REQUIRE(hangs_up_within(socket, 60'000));
  CHECK(exchange(socket, "")->size() < ServedSocket::much_bytes);
}

TEST_CASE("the 65th admin client is refused, and the others are served") {
  const ServedSocket served{10min};
  std::vector<UniqueFd> waiting(64);
  for (UniqueFd& socket : waiting) socket = served.connect();
  CHECK(*exchange(served.connect(), "hello") == "64 commands are running, the limit");
  for (const UniqueFd& socket : waiting) CHECK(*exchange(socket, "hello") == "hello");
}

TEST_CASE("running out of memory costs only that admin client its answer") {
  const ServedSocket served{10min};
  CHECK(exchange(served.connect(), "exhaust").code() == Errc::network_down);
  CHECK(exchange(served.connect(), "much")->size() == ServedSocket::much_bytes);
}

TEST_CASE("a command may outlast a client's patience with silence, but not its time limit") {
  const std::string path =
      std::filesystem::temp_directory_path() / fmt::format("ulnet-{}", ::getpid());
  std::promise<void> release;
  const auto slow = [released = release.get_future().share()](const Result<std::string>& request,
                                                              Access /*access*/) {
    released.wait_for(*request == "stuck" ? 60s : 1500ms);
    return std::string{"done"};
  };
  const auto server = SocketServer::open(path, {}, slow, 1min, 20ms);
  REQUIRE(server);
  const auto reply = exchange(*connect_to_node(path), "slow", {.silence = 1s});
  const auto stuck = exchange(*connect_to_node(path), "stuck", {.total = 100ms});
  release.set_value();
  REQUIRE(reply);
  CHECK(*reply == "done");
  CHECK_THAT(stuck.error().message(), Catch::Contains("has not finished"));
}

TEST_CASE("a client gives up on a node that neither reads nor answers") {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const UniqueFd client{ends[0]}, frozen{ends[1]};
  const std::string request(GENERATE(1, ServedSocket::much_bytes), 'x');
  CHECK_THAT(exchange(client, request, {.silence = 50ms}).error().message(),
             Catch::Contains("stopped or frozen"));
}

}  // namespace
}  // namespace ulnet::admin
