// tcp_flood NID PORT COUNT: holds COUNT connections to a node on loopback that stall after their
// handshake, a tenth as many that stall within it, and a tenth that send garbage. Those that the
// node closes come back. It prints a line once all have been made, and runs until it is killed.
#include <arpa/inet.h>
#include <sys/socket.h>

#include <cstdio>
#include <random>
#include <thread>

#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

#include "lnd_tcp/protocol/wire.hpp"
#include "lnet/wire/ping_buffer.hpp"

namespace ulnet::tcp {
namespace {

enum class Vice { idle, half_header, trickle, deaf, silent, half_hello, garbage, garbage_frames };

constexpr std::size_t pings_of_the_deaf = 100000;

Vice vice_of(unsigned index, unsigned count) {
  if (index >= count) return Vice{static_cast<int>(Vice::silent) + static_cast<int>(index % 4)};
  return index % 100 == 0 ? Vice::deaf : Vice{static_cast<int>(index % 3)};
}

sockaddr_in socket_address(const Nid& nid, std::uint16_t port) {
  return {AF_INET, htons(port), {htonl(static_cast<std::uint32_t>(nid.nid4()))}, {}};
}

class Nuisance {
 public:
  Nuisance(Vice vice, const Nid& own, const Nid& target, std::uint16_t port)
      : vice_(vice), own_(own), target_(target), port_(port) {}

  Result<void> tend() {
    std::array<std::byte, 256> ignored{};
    const bool reads = fd_ && vice_ != Vice::deaf;
    const auto got = reads ? ::recv(fd_.get(), ignored.data(), ignored.size(), MSG_DONTWAIT) : 1;
    if (!fd_ || got == 0 || (got < 0 && errno != EAGAIN)) return connect();
    if (vice_ == Vice::trickle) send(Bytes(1));
    if (vice_ == Vice::deaf) send_pings();
    return {};
  }

 private:
  Result<void> connect() {
    fd_.reset(::socket(AF_INET, SOCK_STREAM, 0));
    const int small = 4096;
    for (const int buffer : {SO_RCVBUF, SO_SNDBUF}) {
      ::setsockopt(fd_.get(), SOL_SOCKET, buffer, &small, sizeof small);
    }
    const sockaddr_in from = socket_address(own_, 0), to = socket_address(target_, port_);
    if (!fd_ || ::bind(fd_.get(), reinterpret_cast<const sockaddr*>(&from), sizeof from) != 0 ||
        ::connect(fd_.get(), reinterpret_cast<const sockaddr*>(&to), sizeof to) != 0) {
      return fail_errno(errno, "cannot connect from {}", own_);
    }
    send(opening());
    pings_ = 0;
    return {};
  }

  Bytes opening() const {
    Bytes bytes;
    if (vice_ != Vice::silent && vice_ != Vice::garbage) {
      append(bytes, AcceptorRequest{1, target_});
      append(bytes, Hello{3, {own_}, {target_, 0}, 1, 0, ConnectionType::any});
    }
    if (vice_ == Vice::half_header || vice_ == Vice::trickle)
      append_frame(bytes, wire::MessageType::put);
    if (vice_ == Vice::half_header || vice_ == Vice::half_hello) bytes.resize(bytes.size() - 30);
    if (vice_ == Vice::garbage || vice_ == Vice::garbage_frames) {
      std::minstd_rand random{static_cast<std::uint32_t>(own_.nid4())};
      for (int i = 0; i < 1000; ++i) bytes.push_back(static_cast<std::byte>(random()));
    }
    return bytes;
  }

  void append_frame(Bytes& bytes, wire::MessageType type) const {
    const bool ping = type == wire::MessageType::get;
    bytes.resize(bytes.size() + headers_bytes(3));
    encode_frame_header({}, std::span{bytes}.last(headers_bytes(3)));
    wire::encode_header4({.destination = {target_},
                          .source = {own_},
                          .type = type,
                          .payload_bytes = ping ? 0 : 1U << 20,
                          .match_bits = wire::ping_match_bits,
                          .portal = wire::ping_portal,
                          .length_bytes = ping ? 4096U : 0},
                         std::span{bytes}.last<wire::header4_bytes>());
  }

  // More than the sockets and the node will hold answers to, and then a few each time.
  void send_pings() {
    Bytes bytes;
    for (int i = 0; i < 100; ++i) append_frame(bytes, wire::MessageType::get);
    do {
      send(bytes);
    } while (fd_ && (pings_ += 100) < pings_of_the_deaf);
  }

  void send(const Bytes& bytes) {
    if (::send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) fd_.reset();
  }

  Vice vice_;
  Nid own_, target_;
  std::uint16_t port_;
  UniqueFd fd_;
  std::size_t pings_ = 0;
};

Error flood(const Nid& target, std::uint16_t port, unsigned count) {
  constexpr std::uint32_t first_address = 127U << 24 | 64 << 16;
  std::vector<Nuisance> all;
  for (unsigned index = 0; index < count + count / 5; ++index) {
    all.emplace_back(vice_of(index, count), Nid{target.net(), first_address + index}, target, port);
  }
  // Each is tended about once a second, after two rounds at full speed.
  for (unsigned round = 0;; ++round) {
    for (std::size_t index = 0; index < all.size(); ++index) {
      if (const auto tended = all[index].tend(); !tended) return tended.error();
      if (round >= 2 && index % 100 == 0) {
        std::this_thread::sleep_for(std::chrono::microseconds{100'000'000 / all.size()});
      }
    }
    if (round != 1) continue;
    std::puts("flooding");
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace ulnet::tcp

int main(int argc, char** argv) {
  const auto target = ulnet::Nid::parse(argc == 4 ? argv[1] : "");
  if (!target || target->is_any() || target->is_large() || target->address()[0] != 127) {
    std::fputs("Usage: tcp_flood LOOPBACK_NID PORT COUNT\n", stderr);
    return 2;
  }
  const auto error = ulnet::tcp::flood(*target, std::atoi(argv[2]), std::atoi(argv[3]));
  std::fprintf(stderr, "tcp_flood: %s\n", error.message().c_str());
  return 1;
}
