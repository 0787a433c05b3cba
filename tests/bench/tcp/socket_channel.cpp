// The limit: one send() for each message, and a recv() that spins or blocks. With no
// framing, it cannot carry probes.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "tests/bench/tcp/channel.hpp"

namespace bench {
namespace {

using ulnet::UniqueFd;

UniqueFd without_delay(UniqueFd fd) {
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return fd;
}

UniqueFd accept_one(const std::string& own_address, const SideChannel& side) {
  const UniqueFd listener{check_call(socket(AF_INET, SOCK_STREAM, 0), "socket")};
  sockaddr_in address{AF_INET, 0, {inet_addr(own_address.c_str())}, {}};
  socklen_t size = sizeof address;
  check_call(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), "bind");
  check_call(listen(listener.get(), 1), "listen");
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  side.tell(&address, size);
  return without_delay(UniqueFd{check_call(accept(listener.get(), nullptr, nullptr), "accept")});
}

UniqueFd connect_one(const SideChannel& side) {
  UniqueFd fd{check_call(socket(AF_INET, SOCK_STREAM, 0), "socket")};
  auto address = side.hear();
  check_call(connect(fd.get(), reinterpret_cast<sockaddr*>(address.data()), address.size()),
             "connect");
  return without_delay(std::move(fd));
}

class SocketChannel final : public Channel {
 public:
  explicit SocketChannel(const Setup& setup) : setup_(setup), fd_(connect_sides(setup)) {}

  bool send(std::size_t size_bytes) override {
    check_call(::send(fd_.get(), setup_.outgoing.data(), size_bytes, 0), "send");
    return true;
  }

  Arrivals receive() override {
    const auto rest = setup_.incoming.subspan(received_);
    const auto size = recv(fd_.get(), rest.data(), rest.size(), setup_.sleeping ? 0 : MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return {};
    received_ = (received_ + check_call(size, "recv")) % setup_.incoming.size();
    return {.messages = size != 0 && received_ == 0 ? 1U : 0U};
  }

 private:
  Setup setup_;
  UniqueFd fd_;
  std::size_t received_ = 0;
};

}  // namespace

UniqueFd connect_sides(const Setup& setup) {
  return setup.server ? accept_one(setup.address, setup.side) : connect_one(setup.side);
}

std::unique_ptr<Channel> open_socket_channel(const Setup& setup) {
  return std::make_unique<SocketChannel>(setup);
}

// What socat does: read what has come, and write it to the other side.
void run_socket_relay(const RelaySetup& setup) {
  const UniqueFd server = connect_one(setup.server), client = accept_one("127.0.0.1", setup.client);
  std::array<pollfd, 2> ends{{{client.get(), POLLIN, 0}, {server.get(), POLLIN, 0}}};
  std::vector<std::byte> buffer(setup.buffer_bytes);
  for (;;) {
    check_call(poll(ends.data(), ends.size(), -1), "poll");
    for (std::size_t from = 0; from < ends.size(); ++from) {
      if (ends[from].revents == 0) continue;
      const auto size = check_call(recv(ends[from].fd, buffer.data(), buffer.size(), 0), "recv");
      if (size == 0) throw std::runtime_error{"one side of the relay has gone"};
      check_call(send(ends[1 - from].fd, buffer.data(), size, 0), "send");
    }
  }
}

}  // namespace bench
