// The system calls on TCP sockets that the engines and the control thread share.
#pragma once

#include "lnd_tcp/endpoint/transport.hpp"
#include "lnd_tcp/settings.hpp"

namespace ulnet::tcp {

// Before connect or listen; accepted sockets inherit it all.
Result<void> configure_socket(int fd, const Settings& settings, bool ipv6);
Result<void> bind_to_device(int fd, const std::string& device);
// Tries the settings on a new socket, and returns the congestion control that it got.
Result<std::string> try_settings(const Settings& settings, bool ipv6);

// Neither blocks nor raises a signal.
void read_socket(Engine::Transfer& transfer);
void write_socket(Engine::Transfer& transfer);

Engine::Health socket_health(int fd);
void close_socket(int fd, bool reset);

}  // namespace ulnet::tcp
