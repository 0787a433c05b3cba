// Whether the CPU may touch all of a payload. Each run of adjacent pieces costs a system call.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <ulnet/lnd/payload.hpp>
#include <ulnet/support/accessible.hpp>

namespace ulnet::lnd {

template <class Check>
bool holds_for_all(Payload payload, Check check) {
  std::span<std::byte> run;
  for (const auto piece : payload) {
    if (piece.data() == run.data() + run.size()) {
      run = {run.data(), run.size() + piece.size()};
      continue;
    }
    if (!check(run)) return false;
    run = piece;
  }
  return check(run);
}

inline bool is_readable(Payload payload) { return holds_for_all(payload, can_read); }
inline bool is_writable(Payload payload) { return holds_for_all(payload, can_write); }

}  // namespace ulnet::lnd
