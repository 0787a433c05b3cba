#include <netinet/in.h>
#include <poll.h>

#include <thread>

#include <ulnet/support/unique_fd.hpp>

#include "tests/selftest/rig.hpp"

namespace ulnet::selftest {
namespace {

// Carries a client's connections to a server at another port, and flips one bit on the way.
class FlippingRelay {
 public:
  FlippingRelay(const Nid& client, const Nid& server, std::uint16_t from_port,
                std::uint16_t to_port, std::size_t flip_at)
      : client_(client), server_(server), to_port_(to_port), flip_at_(flip_at) {
    REQUIRE(use_address(::bind, listener_, server, from_port) == 0);
    REQUIRE(::listen(listener_.get(), 8) == 0);
    threads_.emplace_back([this](const std::stop_token& stop) { accept_all(stop); });
  }

  bool has_flipped() const { return flipped_; }

 private:
  static UniqueFd new_socket() { return UniqueFd{::socket(AF_INET, SOCK_STREAM, 0)}; }

  static int use_address(decltype(::connect) call, const UniqueFd& socket, const Nid& nid,
                         std::uint16_t port) {
    const sockaddr_in address{
        AF_INET, htons(port), {htonl(static_cast<std::uint32_t>(nid.nid4()))}, {}};
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
  }

  static bool await_input(int socket, const std::stop_token& stop) {
    pollfd input{socket, POLLIN, 0};
    while (!stop.stop_requested() && ::poll(&input, 1, 20) <= 0) continue;
    return !stop.stop_requested();
  }

  void accept_all(const std::stop_token& stop) {
    std::vector<UniqueFd> sockets;
    std::vector<std::jthread> pumps;
    while (await_input(listener_.get(), stop)) {
      const int near = sockets.emplace_back(::accept(listener_.get(), nullptr, nullptr)).get();
      const UniqueFd& far = sockets.emplace_back(new_socket());
      use_address(::bind, far, client_, 0);
      use_address(::connect, far, server_, to_port_);
      pumps.emplace_back(&FlippingRelay::pump, this, stop, near, far.get());
      pumps.emplace_back(&FlippingRelay::pump, this, stop, far.get(), near);
    }
  }

  void pump(const std::stop_token& stop, int from, int to) {
    std::vector<char> bytes(65536);
    for (std::size_t passed = 0; await_input(from, stop);) {
      const ssize_t size = ::recv(from, bytes.data(), bytes.size(), 0);
      if (size <= 0) return;
      if (passed + size > flip_at_ && !flipped_.exchange(true)) bytes[flip_at_ - passed] ^= 0x10;
      passed += size;
      if (::send(to, bytes.data(), size, MSG_NOSIGNAL) != size) return;
    }
  }

  Nid client_, server_;
  std::uint16_t to_port_;
  std::size_t flip_at_;
  std::atomic<bool> flipped_{false};
  UniqueFd listener_ = new_socket();
  std::vector<std::jthread> threads_;
};

TEST_CASE("a check finds one bit that flips on the wire") {
  const Test test = GENERATE(Test::put, Test::get, Test::brw_read, Test::brw_write);
  CAPTURE(name_of(test));
  const std::uint16_t port = random_test_port();
  const ServedNode server{port};
  const auto client = start_test_console(port + 1);
  // Far inside the first payload, wherever the handshake and the headers end.
  const FlippingRelay relay{client->id().nid, server.id.nid, static_cast<std::uint16_t>(port + 1),
                            port, 500'000};

  const auto run = run_between(
      *client, client->id(), server.id,
      {.test = test, .size = 1 << 20, .fragments = 5, .check = DataCheck::full, .seconds = 0.1});
  REQUIRE(run);
  CHECK(relay.has_flipped());
  CHECK(run->errors == 1);
  REQUIRE(run->problems.size() == 1);
  CHECK_THAT(run->problems[0], Catch::Contains("bad data"));
}

}  // namespace
}  // namespace ulnet::selftest
