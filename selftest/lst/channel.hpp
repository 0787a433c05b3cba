// The socket between a command and the console that outlives it. Its name is abstract, so it is
// one for each user and network namespace, and a killed console leaves nothing behind.
//
// A command sends one packet: its session key and its words, each ended by a NUL. Each packet that
// it gets back is a PacketKind and text. Packets with no text show that the console lives.
#pragma once

#include <chrono>
#include <string>

#include <ulnet/result.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::selftest {

enum class PacketKind : char { out = 'o', err = 'e', exit_status = 'x' };

inline constexpr std::size_t max_packet_bytes = 128 << 10;
// How long either end waits for the other.
inline constexpr std::chrono::seconds channel_patience{5};

// `name` tells apart several consoles of one user.
Result<UniqueFd> listen_as_console(const std::string& name);
Result<UniqueFd> connect_to_console(const std::string& name);
// Invalid if nobody of our own user is waiting.
UniqueFd accept_command(const UniqueFd& listener);

bool send_packet(const UniqueFd& socket, std::string_view bytes);
// Fails with `timed_out` after `channel_patience`, and with `connection_lost` at the end.
Result<std::string> receive_packet(const UniqueFd& socket);

}  // namespace ulnet::selftest
