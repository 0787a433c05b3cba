// Unix sockets with abstract names, which belong to a network namespace and leave nothing in the
// filesystem. No call blocks.
#pragma once

#include <sys/socket.h>

#include <string>

#include <ulnet/result.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::shm {

struct Caller {
  UniqueFd socket;
  std::string name;  // Empty unless the caller's socket has one of our names.
};

// A name is given without the prefix that all of ours have.
Result<UniqueFd> listen_as(std::string_view name);
// Fails with `busy` if the listener's queue is full.
Result<UniqueFd> connect_as(std::string_view own_name, std::string_view name);
// Fails with `busy` if nobody waits.
Result<Caller> accept_caller(int listener);

// The process at the other end, as it was when it connected or began to listen.
ucred credentials_of(int socket);
// Whether keeping this descriptor would leave the process too few for its own work.
bool is_among_last_descriptors(int fd);
// A number that no other process can guess, for a name that nobody can take beforehand.
Result<std::uint64_t> draw_random();

}  // namespace ulnet::shm
