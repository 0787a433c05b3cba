// The limit: one send() for each message, and a recv() that spins or blocks. With no
// framing, it cannot carry probes.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <system_error>

#include "lnet/base/unique_fd.hpp"
#include "tests/bench/tcp/channel.hpp"

namespace bench {
namespace {

template <class Result>
Result check_call(Result result, const char* call) {
  if (result < 0) throw std::system_error{errno, std::generic_category(), call};
  return result;
}

class SocketChannel final : public Channel {
 public:
  explicit SocketChannel(const Setup& setup)
      : setup_(setup), fd_(check_call(socket(AF_INET, SOCK_STREAM, 0), "socket")) {
    if (setup.server) {
      sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
      socklen_t size = sizeof address;
      check_call(bind(fd_.get(), reinterpret_cast<sockaddr*>(&address), size), "bind");
      check_call(listen(fd_.get(), 1), "listen");
      getsockname(fd_.get(), reinterpret_cast<sockaddr*>(&address), &size);
      setup.tell(&address, size);
      fd_.reset(check_call(accept(fd_.get(), nullptr, nullptr), "accept"));
    } else {
      auto address = setup.hear();
      check_call(connect(fd_.get(), reinterpret_cast<sockaddr*>(address.data()), address.size()),
                 "connect");
    }
    const int on = 1;
    setsockopt(fd_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }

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
  ulnet::UniqueFd fd_;
  std::size_t received_ = 0;
};

}  // namespace

std::unique_ptr<Channel> open_socket_channel(const Setup& setup) {
  return std::make_unique<SocketChannel>(setup);
}

}  // namespace bench
