// The system calls on TCP sockets, and the two engines whose streams are such sockets.
#pragma once

#include <sys/socket.h>

#include <ulnet/support/unique_fd.hpp>

#include "lnd_tcp/endpoint/transport.hpp"

namespace ulnet::tcp {

Result<std::unique_ptr<Engine>> make_epoll_engine(WorkerCounters& counters);
// The error says why the system does not allow it.
Result<std::unique_ptr<Engine>> make_uring_engine(WorkerCounters& counters);

// It does not block, and has the options of the settings, which accepted sockets inherit. It is
// tied to `device` unless that is empty.
Result<UniqueFd> open_socket(const Nid& nid, const Settings& settings,
                             const std::string& device = {});
// Gives 0 or an errno. `scope` is the index of the device, for a link-local address.
int bind_socket(int fd, const Nid& nid, std::uint16_t port, unsigned scope);
// Holds a free port on every address of the host. Only this user's sockets can share it.
Result<UniqueFd> hold_port();

struct Route {
  Nid from, to;
  std::uint16_t port;
  unsigned scope = 0;
  std::string device{};
};
// Starts to connect: from a port below 1024 if the settings want one and the process may have it,
// and otherwise from `high_port`, or any if that is 0 or taken.
Result<UniqueFd> connect_socket(const Route& route, const Settings& settings,
                                std::uint16_t high_port);

std::uint16_t local_port(int fd);
int socket_error(int fd);
std::string congestion_control(int fd);

inline msghdr message_of(const Engine::Transfer& transfer) {
  return {nullptr, 0, transfer.entries.data(), transfer.entries.size(), nullptr, 0, 0};
}
// Neither blocks nor raises a signal.
void read_socket(Engine::Transfer& transfer);
void write_socket(Engine::Transfer& transfer);

Engine::Health socket_health(int fd);
void close_socket(int fd, bool reset);

}  // namespace ulnet::tcp
